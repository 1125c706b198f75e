from pathlib import Path

import numpy as np
import pandas
import pytest
import xarray
from data.samples import SHARED, accepted, drafted, needs_shared, noise, save, values, waves
from iris_sample_data import path as iris
from typer.testing import CliRunner

from hsidsl.cli import app
from hsidsl.runtime.drafting import draft
from hsidsl.runtime.errors import UserError


@pytest.mark.parametrize(
    "arrays, shape, names",
    [
        (
            {"u": waves(9, 12, 16), "a": waves(9, 12, 16), "nu": noise(9), "id": np.arange(9)},
            (12, 16),
            ("a", "nu", "u"),
        ),
        ({'say "a\\b"': noise(9, 2, 12, 16)}, (12, 16), ('say "a\\b"[0]', 'say "a\\b"[1]') * 2),
        ({"x": noise(9, 6, 6, 6), "y": noise(9, 6, 6, 6)}, (6, 6, 6), ("x", "y")),
        ({"u": noise(20, 30), "x": np.arange(20.0), "t": np.arange(30.0)}, (20,), ("u", "u")),
    ],
)
def test_drafts_find_the_fields(tmp_path, arrays, shape, names):
    dataset = drafted(save(tmp_path, **arrays), tmp_path)
    assert (dataset.train.grid.shape, dataset.sides["x0"].names + dataset.sides["x1"].names) == (shape, names)


def test_a_draft_lists_the_data_and_says_what_it_assumed(tmp_path):
    u = waves(40, 32, 16)[:, :20].clip(-2, 3)
    u[:, :5] = 1e20
    result = draft(save(tmp_path, "folder", u=u), tmp_path / "a.hsi")
    assert " ".join(result.listing.split("\n")[1].split()) == "u (40, 20, 16) float64 -2 to 3 25% missing"
    assert "box(20) × torus(16)" in result.spec and "has the axes [sample, x, y]" in result.spec
    with pytest.raises(UserError, match=r"(?s)no array here.*\(5\)"):
        draft(save(tmp_path, u=np.arange(5)), tmp_path / "a.hsi")


@pytest.mark.parametrize(
    "path, periodic",
    [
        (Path(iris, "A1B_north_america.nc"), {37: False, 49: False}),
        (Path(iris, "ostia_monthly.nc"), {18: False, 432: True}),
        pytest.param(SHARED / "data/neuraloperator/burgers_train_16.pt", {16: True}, marks=needs_shared),
        pytest.param(SHARED / "data/neuraloperator/darcy_train_16.pt", {16: False}, marks=needs_shared),
        pytest.param(SHARED / "data/geocat/pre.8912.mon.nc", {62: False, 59: False}, marks=needs_shared),
        pytest.param(SHARED / "data/pinns/burgers_shock.mat", {255: True}, marks=needs_shared),
        pytest.param(SHARED / "data/geocat/sstdata_netcdf.nc", {91: False, 180: True}, marks=needs_shared),
        pytest.param(SHARED / "data/geocat/fice.nc", {49: False, 100: True}, marks=needs_shared),
        pytest.param(SHARED / "data/pinns/KS.mat", {512: True}, marks=needs_shared),
        pytest.param(SHARED / "data/pinns/AC.mat", {512: True}, marks=needs_shared),
        pytest.param(SHARED / "data/pinns/NLS.mat", {256: True}, marks=needs_shared),
    ],
)
def test_real_files_draft_load_and_pass_the_guard(tmp_path, path, periodic):
    dataset = drafted(path, tmp_path)
    assert {axis.size: axis.periodic for axis in dataset.train.grid.axes} == periodic
    assert len(accepted(path, dataset.sides["x0"])) > len(dataset.train)


def test_a_draft_says_which_of_the_files_dimensions_each_axis_is(tmp_path):
    xarray.Dataset({"u": (("time", "y", "x"), waves(9, 24, 32))}).to_netcdf(tmp_path / "u.nc")
    spec = draft(tmp_path / "u.nc", tmp_path / "u.hsi").spec
    assert "x, the file's 'y', is periodic" in spec and "length" in spec and "A box" not in spec


def statements(data, folder):
    spec = draft(data, folder / "a.hsi").spec
    lines = [line.split("#")[0].strip() for line in spec.splitlines() if "data =" not in line]
    return " ".join(filter(None, lines))


def globe(longitudes, *leading):
    """Smooth across both pairs of ends, so that only the labels tell which is periodic."""
    sizes = [size for _, size in leading]
    u = waves(np.prod(sizes), 12, len(longitudes)).reshape(*sizes, 12, -1)
    lat = ("row", np.linspace(-55, 55, 12), {"units": "degrees_north", "bounds": "edges"})
    lon = ("column", longitudes, {"units": "degrees_east"})
    dims = (*(dim for dim, _ in leading), "row", "column")
    edges = (("row", "column", "corner"), noise(12, len(longitudes), 4))
    return xarray.Dataset({"u": (dims, u), "phi": lat, "lam": lon, "edges": edges})


@pytest.mark.parametrize(
    "longitudes, space",
    [
        (np.arange(0, 360, 22.5), "sphere(12, 16)"),
        (np.roll(np.arange(-180, 180, 22.5), 3), "sphere(12, 16)"),
        (np.linspace(-180, 180, 17), "sphere(12, 16)"),
        (np.arange(0, 160, 10.0), "box(12, 16)"),
    ],
)
def test_only_a_longitude_round_the_globe_is_periodic(tmp_path, longitudes, space):
    globe(longitudes, ("time", 9)).to_netcdf(tmp_path / "a.nc")
    assert f"D = {space} " in statements(tmp_path / "a.nc", tmp_path)
    dataset = drafted(tmp_path / "a.nc", tmp_path)
    assert dataset.sides["x0"].names == ("u",) and dataset.train.grid.shape == (12, 16)


@pytest.mark.parametrize(
    "leading, axes",
    [
        ([("time", 7), ("number", 10)], "time, sample, x, y"),
        ([("realization", 10), ("time", 7)], "sample, time, x, y"),
        ([("member", 10)], "sample, x, y"),
        ([("time", 7), ("level", 6)], "time, channel, x, y"),
    ],
)
def test_members_are_samples_and_uneven_levels_are_channels(tmp_path, leading, axes):
    data = globe(np.arange(0, 360, 22.5), *leading).assign_coords(level=[1000, 925, 850, 700, 500, 200])
    data.to_netcdf(tmp_path / "a.nc")
    assert f"axes = [{axes}]" in statements(tmp_path / "a.nc", tmp_path)
    assert drafted(tmp_path / "a.nc", tmp_path).train.grid.shape == (12, 16)


def test_fields_stored_in_different_orders_are_matched_by_name(tmp_path):
    u = waves(9, 12, 12)
    data = xarray.Dataset({"a": (("case", "x", "y"), u), "b": (("y", "case", "x"), u.transpose(2, 0, 1))})
    data.to_netcdf(tmp_path / "a.nc")
    dataset = drafted(tmp_path / "a.nc", tmp_path)
    assert np.allclose(values(dataset, "x0"), values(dataset, "x1"), atol=1e-5)


def test_dated_snapshots_are_a_series(tmp_path):
    for i, u in enumerate(waves(9, 12, 16)):
        save(tmp_path, f"{8 - i}.npz", u=u, t=0.1 * i)
    dataset = drafted(tmp_path / "*.npz", tmp_path)
    assert np.allclose(values(dataset, "x1", "train")[0, ..., 0], waves(9, 12, 16)[1], atol=1e-5)


@pytest.mark.parametrize(
    "x, space",
    [
        (np.linspace(0, 1, 16), "box(16)"),
        (np.arange(16) / 16, "box(16, points = left)"),
        ((np.arange(16) + 0.5) / 16, "box(16, points = centres)"),
    ],
)
def test_a_coordinate_places_the_points_and_held_ends_are_no_circle(tmp_path, x, space):
    u = noise(30, 3) @ np.sin(np.pi * np.outer([1, 2, 3], x))
    assert f"D = {space} " in statements(save(tmp_path, u=u, x=x), tmp_path)


def test_every_array_is_used_or_named(tmp_path):
    arrays = {"u": waves(9, 12, 16), "coarse": waves(9, 6, 8), "fewer": waves(7, 12, 16), "Re": 100.0}
    arrays |= {"seed": np.arange(9) ** 2, "none": np.empty(0), "bad\nx0 = 1": noise(9)}
    spec = draft(save(tmp_path, **arrays), tmp_path / "a.hsi").spec
    assert 'x0 = field("coarse"' in spec and '"fewer", which does not have the cases' in spec
    assert all(f'"{key}"' in spec for key in ("Re", "seed", "none", "bad?x0 = 1"))


def test_a_doubtful_flag_is_pointed_out(tmp_path):
    u = np.where(noise(30, 12, 16) > 2, -999, 200 * waves(30, 12, 16))
    assert "`fill = -999` or `fill = none`" in draft(save(tmp_path, u=u), tmp_path / "a.hsi").listing


@pytest.mark.parametrize(
    "arrays, given, wanted",
    [
        ({"theta": noise(40, 3), "x": noise(40, 10, seed=1)}, 10, 3),
        ({"inputs": noise(40, 2), "load": noise(40, seed=1), "y": noise(40, 1, seed=2)}, 3, 1),
        ({"u": noise(40, 6), "t": np.arange(40.0)}, 6, 6),
        ({"theta": noise(40, 3)}, None, 3),
    ],
)
def test_summaries_get_no_space(tmp_path, arrays, given, wanted):
    sides = drafted(path := save(tmp_path, **arrays), tmp_path).sides
    assert "space" not in statements(path, tmp_path)
    assert ("x0" in sides and sides["x0"].channels or None, sides["x1"].channels) == (given, wanted)


def test_a_table_s_columns_are_vectors_unless_they_trace_a_line(tmp_path):
    columns = {
        "id": np.arange(40) + 7,
        "rig": ["a", "b"] * 20,
        "t": noise(40),
        "speed [m/s]": noise(40, seed=1),
    }
    table = pandas.DataFrame(columns | {f"y{i}": noise(40, seed=2 + i) for i in range(3)})
    table.to_csv(path := tmp_path / "a.csv", index=False, sep=";", decimal=",")
    sides = drafted(path, tmp_path).sides
    assert (sides["x0"].names, sides["x1"].channels) == (("t", "speed"), 3)
    assert '"rig", which holds text' in draft(path, tmp_path / "a.hsi").spec
    pandas.DataFrame(columns | {f"u_{i}": u for i, u in enumerate(waves(40, 24).T)}).to_csv(path)
    dataset = drafted(path, tmp_path)
    assert dataset.train.grid.shape == (24,) and dataset.sides["x0"].names == ("t", "speed")


@pytest.mark.parametrize("path", [*sorted(Path(iris).glob("*.nc")), Path(iris, "NEMO")], ids=lambda p: p.stem)
def test_a_real_file_is_drafted_only_if_it_has_many_times(tmp_path, path):
    if path.stem.startswith(("A1B", "E1", "SOI", "ostia", "vlstr")):
        assert statements(path, tmp_path).count("field(") == 2 and "lag = 1" in statements(path, tmp_path)
    else:
        with pytest.raises(UserError, match="too few cases|no array here holds many cases"):
            draft(path, tmp_path / "a.hsi")


def test_a_file_with_nothing_to_draft_is_still_listed(tmp_path):
    result = CliRunner().invoke(app, ["init", str(save(tmp_path, u=np.arange(5), none=np.empty(0)))])
    assert result.exit_code == 1 and result.output.splitlines()[1].split()[:2] == ["u", "(5)"]
    assert 'error[data]: Left out: "none", which is empty.' in result.output
