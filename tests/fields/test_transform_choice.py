"""Which bounds and warps a channel's data are given."""

import numpy as np
import pytest
import torch
import xarray
from bounds import gaussian_fields
from data.labelled import LON, channels_last, trained_on, wind
from data.samples import SHARED, needs_shared

from hsidsl.runtime import data
from hsidsl.runtime.data.transforming import find_transforms, transformed
from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, File
from hsidsl.runtime.fields.channels import Channel
from hsidsl.runtime.fields.survey import Survey
from hsidsl.runtime.fields.transform_choice import choose, describe
from hsidsl.runtime.fields.transforms import Standardise
from hsidsl.runtime.randomness import Draws

X = np.linspace(0, 1, 32)
MASS = " (with values on it)"


def chosen(values, noise=0.0, drawn=True, **keys):
    values = np.asarray(values, float).reshape(len(values), -1)
    channel = Channel("u", "u", False, Standardise(values.mean(), values.std()))
    return choose(channel, Field("u", **keys), Survey.of(values), None, noise, drawn)


def found(values, **keys):
    return describe(transforms[0]) if (transforms := chosen(values, **keys)) else ""


def smooth(random, cases):
    return gaussian_fields(random.integers(10**6), cases, (32,))


def plume(random, cases):
    height = np.exp(0.2 * random.standard_normal((cases, 1)))
    return np.float32(height * np.exp(-((X - random.random((cases, 1))) ** 2) / 0.002))


LAWS = {
    "a Gaussian number": (lambda r, n: r.standard_normal(n), ""),
    "one that happens to be positive": (lambda r, n: 5 + r.standard_normal(n), ""),
    "one that is rounded": (lambda r, n: (2 * r.standard_normal(n)).round(), ""),
    "one that is repeated": (lambda r, n: r.standard_normal(n // 50).repeat(50), ""),
    "a trend": (lambda r, n: np.linspace(0, 5, n) + 0.1 * r.standard_normal(n), ""),
    "a Gaussian field": (smooth, ""),
    "a signed field with walls": (lambda r, n: smooth(r, n) * X * (1 - X), ""),
    "a uniform number": (lambda r, n: r.uniform(-3, 3, n), "lower = -3, upper = 3"),
    "counts": (lambda r, n: r.poisson(2, n), "lower = 0" + MASS),
    "rain": (lambda r, n: (smooth(r, n) + 0.3).clip(0), "lower = 0" + MASS),
    "a sea that freezes": (lambda r, n: (3 * smooth(r, n)).clip(-1.8), "lower = -1.8" + MASS),
    "a positive field with walls": (lambda r, n: (6 + smooth(r, n)) * X * (1 - X), "lower = 0"),
    "a plume": (plume, "lower = 0"),
    "a phase field": (lambda r, n: np.float32(np.tanh(6 * smooth(r, n))), "lower = -1, upper = 1"),
    "a lognormal field": (lambda r, n: np.exp(smooth(r, n)), "transform = log"),
    "a log-uniform number": (
        lambda r, n: 10 ** r.uniform(-4, -1, n),
        "transform = log, lower = 0.0001, upper = 0.1",
    ),
    "Cauchy's number": (lambda r, n: r.standard_cauchy(n), "transform = asinh"),
    "signed spikes": (lambda r, n: np.sinh(2.5 * smooth(r, n)), "transform = asinh"),
    "cases of many sizes": (lambda r, n: smooth(r, n) * r.lognormal(0, 1.2, (n, 1)), ""),
    "and over many decades": (lambda r, n: smooth(r, n) * r.lognormal(0, 3, (n, 1)), "transform = asinh"),
}


@pytest.mark.parametrize("cases", [300, 2000])
@pytest.mark.parametrize("name", LAWS)
def test_each_law_gets_what_it_has(name, cases):
    law, expected = LAWS[name]
    assert {found(law(np.random.default_rng(seed), cases)) for seed in range(5)} == {expected}


def test_an_edge_cuts_off_no_more_than_chance_explains():
    for seed in range(20):
        (transform,) = chosen(np.random.default_rng(seed).uniform(0.137, 2.718, 1000))
        assert transform.lower.value == pytest.approx(0.137, abs=0.025)
        assert transform.upper.value == pytest.approx(2.718, abs=0.025)


def test_keys_override_the_data():
    random = np.random.default_rng(0)
    rain, positive = smooth(random, 300).clip(0), np.exp(smooth(random, 300))
    assert found(rain, lower="none") == found(positive, transform="none", lower="none") == ""
    assert found(rain, upper=50.0) == f"lower = 0{MASS}, upper = 50"
    assert found(rain, drawn=False) == ""
    assert found(5 + random.standard_normal(300), transform="log") == "transform = log"
    assert found(positive, noise=0.1, drawn=False) == "transform = asinh"  # readings may be negative


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"lower": 0.0}, "lower = 0, but runs from -1 to 2, and passes that bound in 1 of 30"),
        ({"upper": 1.5}, "upper = 1.5"),
        ({"transform": "log"}, "goes down to -1, which has no logarithm"),
    ],
)
def test_data_that_break_a_declaration_are_refused_even_in_a_test_case(tmp_path, keys, message):
    np.savez(tmp_path / "data.npz", u=np.r_[np.random.default_rng(0).uniform(0.5, 1, (29, 2)), [[-1, 2]]])
    coupling = data.Coupling(File(tmp_path / "data.npz"), data.Gaussian(), (Field("u", **keys),))
    with pytest.raises(UserError, match=message):
        find_transforms(data.load(coupling, Grid((Axis(2),))), [], ["x1"])


def test_an_angle_is_interpolated_the_short_way_round(tmp_path):
    def direction(field):
        return ((10 * field - 100) % 360).assign_attrs(units="degree", standard_name="wind_from_direction")

    loaded = trained_on(tmp_path, direction(wind()))
    side = transformed(loaded, find_transforms(loaded, ["x0"], ["x1"])).sides["x0"]
    inputs = data.read_inputs(direction(wind(3, lon=LON + 9, seed=1)), side)
    errors = side.physical(inputs.take(slice(None))).numpy() - channels_last(direction(wind(3, seed=1)))
    assert abs((errors + 180) % 360 - 180).max() < 10


@pytest.mark.parametrize("low, start", [(0, 0), (-180, -180), (90, 90)])
def test_angles_come_back_in_the_files_own_turn(low, start):
    cosine, _ = chosen(np.linspace(low, low + 360, 50), period=360.0)
    assert cosine.start == pytest.approx(start)


def test_declared_noise_is_in_physical_units_under_any_transform(tmp_path):
    a = gaussian_fields(0, 400, (16,))
    direction = xarray.DataArray(
        (40 * a) % 360, dims=("case", "x"), attrs={"units": "degree", "standard_name": "wind_from_direction"}
    )
    xarray.Dataset({"k": (("case", "x"), np.exp(2 * a)), "d": direction}).to_netcdf(tmp_path / "data.nc")
    fields = (Field("d", noise=3.0), Field("k", noise=0.2))
    loaded = data.load(data.Coupling(File(tmp_path / "data.nc"), fields, (Field("k"),)), Grid((Axis(16),)))
    dataset = transformed(loaded, find_transforms(loaded, ["x0"], ["x1"]))
    side, clean = dataset.sides["x0"], dataset.train.take(slice(300), "x0")
    assert [c.transform.kind for c in side.scales] == ["angle", "angle", "shaped"]
    errors = side.physical(side.measure(clean, Draws([(0,)], 300))) - side.physical(clean)
    errors[..., 0] = (errors[..., 0] + 180) % 360 - 180
    assert errors.std((0, 1)).tolist() == pytest.approx([3.0, 0.2], rel=0.05)


@needs_shared
def test_real_files_get_their_bounds_and_smooth_ones_no_warp():
    def variable(name, key):
        return xarray.open_dataset(SHARED / "data" / "geocat" / name, decode_times=False)[key].values

    assert found(variable("fice.nc", "fice")) == f"lower = 0{MASS}, upper = 1"
    assert f"lower = 0{MASS}" in found(variable("pre.8912.mon.nc", "pre"))
    for name in ("darcy_train_16.pt", "burgers_train_16.pt"):
        assert "transform" not in found(torch.load(SHARED / "data" / "neuraloperator" / name)["y"])
