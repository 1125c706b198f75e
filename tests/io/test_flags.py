import json

import numpy as np
import pytest
import xarray
from data.samples import SHARED, box, couple, load_spec, needs_shared, noise, save, values

from hsidsl.runtime.data import Gaussian
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, FieldSet
from hsidsl.runtime.fields.reading import read_first, read_new

X = noise(40, 6, 8)
GAPS = np.random.default_rng(1).random(X.shape) < 0.03


def rows(column):
    return column.read(np.arange(len(column)))[..., 0]


def read(y, fill=None, **attrs):
    source = y if isinstance(y, tuple) else {"y": xarray.DataArray(y, attrs=attrs)}
    return read_first(source, Field("y", fill=fill), box(*X.shape[1:]), lagged=False)


PACKED = np.clip(np.rint(100 + 25 * X), 0, 200)
SCALE = {"scale_factor": np.float32(0.04), "add_offset": np.float32(-4)}


@pytest.mark.parametrize("name", ["4.nc", "4.h5", "3.nc", "3.h5", "decoded"])
@pytest.mark.parametrize(
    "dtype, attrs",
    [
        ("f4", {"valid_range": np.float32([0, 200])}),
        ("f8", {"valid_max": 200.0}),
        ("i2", {"valid_min": np.int16(0), "valid_max": np.int16(200), **SCALE}),
        ("i2", {"valid_range": np.float32([-4, 4]), **SCALE}),
        ("i2", {"valid_range": np.int16([0, 200]), "scale_factor": -0.04}),
        ("i1", {"valid_range": np.int8([0, -56]), "_Unsigned": "true", **SCALE}),
    ],
)
def test_values_outside_the_valid_range_are_missing(tmp_path, capsys, name, dtype, attrs):
    stored = np.where(GAPS, 254, PACKED).astype("i2").astype(dtype)
    data = xarray.Dataset({"y": (("case", "a", "b"), stored, attrs)})
    if name == "decoded":
        column = read_first(xarray.decode_cf(data), Field("y"), box(*X.shape[1:]), lagged=False)
    else:
        data.to_netcdf(tmp_path / name, engine="scipy" if name[0] == "3" else "h5netcdf")
        column = read((tmp_path / name,))
    expected = np.where(GAPS, np.nan, PACKED * attrs.get("scale_factor", 1) + attrs.get("add_offset", 0))
    assert np.allclose(rows(column), expected, atol=1e-5, equal_nan=True)
    assert f"note: {GAPS.sum()} values of `y`" in capsys.readouterr().err


def test_a_value_on_a_limit_of_another_precision_is_valid():
    y = np.maximum(X.astype(float), -1.8)
    assert np.array_equal(rows(read(y, valid_range=np.float32([-1.8, 35]))), y)


@needs_shared
def test_real_rain_beyond_its_stated_range_is_dropped_unless_the_spec_keeps_it(tmp_path, capsys):
    path = SHARED / "data/geocat/pre.8912.mon.nc"
    assert np.isnan(rows(read_first((path,), Field("pre"), box(62, 59), False))).sum() == 53
    assert "`fill = none` keeps them" in capsys.readouterr().err
    assert rows(read_first((path,), Field("pre", fill=()), box(62, 59), False)).max() > 1300


@pytest.mark.parametrize(
    "flags", [[-999], [1e20], [-999, -9999], [-2147483647], [-999.9, -1e30], [9.969209968386869e36]]
)
def test_a_usual_flag_far_from_all_values_is_missing(flags):
    y = np.where(GAPS, np.resize(flags, X.shape), X)
    assert np.array_equal(rows(read(y)), np.where(GAPS, np.nan, X), equal_nan=True)


def wells():
    """Each case has one well, and one of the wells happens to draw 999."""
    y = np.zeros(X.shape)
    y[:, 2, 3] = np.linspace(-999, -10, len(y))
    return y


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    "y, flag",
    [
        (np.where(GAPS, -999, 300 * X), -999),
        (np.where(GAPS, -999, np.rint(500 * X)), -999),
        (wells(), -999),
        (np.where(GAPS, -999, 0.0), -999),
        (np.where(GAPS, 1e20, 1e19 * abs(X.astype(float))), 1e20),
    ],
)
def test_a_doubtful_flag_is_asked_about_and_then_read_as_told(y, flag, large, request):
    if large:
        request.getfixturevalue("streaming")
    with pytest.raises(UserError, match="`fill = .*`fill = none`"):
        read(y)
    gappy = np.where(y == flag, np.nan, y)
    assert np.array_equal(rows(read(y, fill=())), y)
    assert np.array_equal(rows(read(y, fill=flag)), gappy, equal_nan=True)
    assert np.array_equal(rows(read(y, missing_value=flag)), gappy, equal_nan=True)


def test_the_files_of_a_field_are_judged_together(tmp_path):
    with pytest.raises(UserError, match=r"0\.npz holds -999"):
        read(tuple(save(tmp_path, f"{i}.npz", y=y) for i, y in enumerate(wells())))


def test_attributes_decide_that_a_usual_flag_is_real():
    y = np.where(GAPS, -999, 300 * X)
    for options in ({"_FillValue": 1e20}, {"valid_min": -5000.0}, {"fill": -1}):
        assert np.array_equal(rows(read(y, **options)), y)
    with pytest.raises(UserError, match="holds -999"):
        read(np.where(GAPS, -999, X), _FillValue=1e20)


def test_new_inputs_are_read_as_the_training_data_was(tmp_path):
    depths, new = np.rint(-1000 + 100 * X), np.where(GAPS, -999, 300 * X)[:2]
    assert (depths == -999).any() and np.array_equal(rows(read(depths)), depths)
    for y, gaps in ((depths, 0), (np.where(GAPS, -999, X), GAPS[:2].sum())):
        side = couple(save(tmp_path, y=y), box(6, 8), Gaussian()).sides["x1"]
        layout = FieldSet.from_json(json.loads(json.dumps(side.to_json()))).layouts[0]
        assert np.isnan(rows(read_new([{"y": new}], [layout], box(6, 8))[0])).sum() == gaps


@pytest.mark.parametrize("fill, gaps", [("none", 0), ("[-999, 7]", GAPS.sum() + 1), ("-999", GAPS.sum())])
def test_a_spec_says_which_flags_there_are(tmp_path, fill, gaps):
    y = np.where(GAPS, -999, 300 * X)
    y[0, 0, 0] = 7
    save(tmp_path, y=y)
    coupling = f'coupling {{ data = file("a.npz"), x0 = gaussian, x1 = field("y", fill = {fill}) }}'
    (tmp_path / "a.hsi").write_text(f"space {{ D = box(6, 8) }}\n{coupling}\n")
    assert np.isnan(values(load_spec(tmp_path / "a.hsi", tmp_path), "x1")).sum() == gaps
