import json

import numpy as np
import pytest
import torch
from data.samples import box, couple, noise, save, values

from hsidsl.runtime.data import Gaussian, read_inputs
from hsidsl.runtime.fields import Field, FieldSet, Observe
from hsidsl.runtime.fields.export import export

X, GRID = noise(30, 5, 7), box(5, 7)


def alone(folder, y, field="y", name="a.npz"):
    dataset = couple(save(folder, name, y=y), GRID, Gaussian(), field)
    return dataset, dataset.sides["x1"]


def test_scales_come_from_training_and_apply_to_every_part(tmp_path):
    y = X + np.arange(30)[:, None, None]
    dataset, side = alone(tmp_path, y)
    train = y[: len(dataset.train)]
    assert side.mean == pytest.approx([train.mean()]) and side.std == pytest.approx([train.std()])
    expected = (y[len(train) :][: len(dataset.validation)] - train.mean()) / train.std()
    assert np.allclose(dataset.validation.take(slice(None), "x1")[..., 0], expected, atol=1e-5)


@pytest.mark.parametrize("offset, scale", [(1e9, 1), (0, 1e-60), (3e19, 1e19)])
def test_offsets_and_scales_survive_float32(tmp_path, offset, scale):
    y = offset + scale * X.astype(float)
    dataset, side = alone(tmp_path, y)
    assert (
        abs(export(torch.from_numpy(values(dataset, "x1")), side.layouts, side.scales) - y).max()
        < 1e-5 * scale
    )


@pytest.mark.parametrize("constant", [0, 0.1, 1e5])
def test_a_constant_channel_is_finite_and_comes_back_exactly(tmp_path, constant):
    dataset, side = alone(tmp_path, np.stack([X, np.full(X.shape, constant)], -1))
    standardised = dataset.train.take(slice(None), "x1")
    assert side.constant == (False, True) and (standardised[..., 1] == 0).all()
    assert (side.physical(standardised + 0.3)[..., 1] == constant).all()


@pytest.mark.parametrize(
    "y, field", [(X > 0, "y"), (np.where(X > 0, 12, 3).astype(">i2"), Field("y", values=(12, 3)))]
)
def test_two_valued_fields_are_found(tmp_path, y, field):
    dataset, side = alone(tmp_path, y, field)
    assert dataset.train.take(slice(None), "x1").unique().tolist() == pytest.approx(side.levels[0])
    assert alone(tmp_path, X.round())[1].levels == (None,)


@pytest.mark.parametrize("name", ["a.npz", "a.pt", "a.h5", "v5.mat", "v73.mat"])
def test_complex_values_are_two_channels_and_back(tmp_path, name):
    y = X + 1j * noise(30, 5, 7, seed=1)
    dataset, side = alone(tmp_path, y, name=name)
    assert side.names == ("y.real", "y.imag")
    assert np.allclose(
        export(torch.from_numpy(values(dataset, "x1")), side.layouts, side.scales), y, atol=1e-5
    )
    assert export(torch.tensor([[3.0, 4.0]]), side.layouts, side.scales, spread=True).tolist() == [5]


@pytest.mark.parametrize(
    "mark, fill", [(np.nan, None), (1e20, None), (-9999, None), (-1.5e3, -1.5e3), (0, 0)]
)
def test_fill_values_become_a_mask(tmp_path, mark, fill):
    y = X.copy()
    y[:, :2, 0] = y[4, 4, 4] = mark
    dataset, side = alone(tmp_path, y, Field("y", fill=fill))
    assert side.gappy and side.mask.nonzero().tolist() == [[0, 0, 0], [1, 0, 0]]
    assert np.isnan(values(dataset, "x1")).sum() == 61 and side.std == pytest.approx([1], abs=0.1)
    assert torch.equal(side.mask_on(box(9, 13))[::2, ::2], side.mask)


def test_fields_that_share_a_key_are_named_apart(tmp_path):
    _, side = alone(tmp_path, noise(30, 2, 5, 7), [Field("y", time=0), Field("y", time=1)])
    assert side.names == ("y#0", "y#1")


def test_a_wholly_missing_case_is_left_out(tmp_path):
    y = X.copy()
    y[3] = np.nan
    dataset, side = alone(tmp_path, y)
    assert not side.gappy and np.allclose(values(dataset, "x1")[..., 0], np.delete(X, 3, 0), atol=1e-6)


def test_netcdf_packing_and_the_order_of_named_axes(tmp_path):
    import xarray

    y = np.where(X > 2, np.nan, X)[:, :, :5]
    data = xarray.Dataset({"y": (("time", "lat", "lon"), y)})
    packing = {"y": {"dtype": "int16", "scale_factor": 1e-3, "_FillValue": -5000}}
    data.to_netcdf(tmp_path / "1.nc", engine="h5netcdf", encoding=packing)
    data.transpose("lon", "time", "lat").to_netcdf(tmp_path / "2.nc", engine="h5netcdf")
    read = values(couple(tmp_path / "*.nc", box(5, 5), Gaussian()), "x1")[..., 0]
    assert np.allclose(read, np.concatenate([y, y]), atol=1e-3, equal_nan=True)


def test_a_side_survives_json_and_then_needs_no_training_data(tmp_path):
    y = np.where(np.arange(7) == 3, np.nan, noise(30, 10, 7))
    path, field = save(tmp_path, y=y), Field("y", stride=(2, 1), noise=0.1)
    dataset = couple(path, GRID, Observe((field,), stride=2), field)
    assert str(tmp_path) not in (
        text := json.dumps([s.to_json() for s in dataset.sides.values()], allow_nan=False)
    )
    path.unlink()
    assert [FieldSet.from_json(stored) for stored in json.loads(text)] == list(dataset.sides.values())
    read = read_inputs(y[:2], FieldSet.from_json(json.loads(text)[1])).take(slice(None))
    assert torch.equal(read.nan_to_num(9), dataset.train.take([0, 1], "x1").nan_to_num(9))
