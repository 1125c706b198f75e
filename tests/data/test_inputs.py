import numpy as np
import pytest
import torch
from data.samples import accepted, box, couple, noise, save, waves

from hsidsl.runtime.data import Coupling, load
from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, Observe, Problem
from hsidsl.runtime.inference.resolution import onto_training_grid
from hsidsl.runtime.problems import generate
from hsidsl.runtime.randomness import Draws

TORUS = Grid((Axis(21, "fourier"), Axis(33, "fourier")))
KELVIN, NEW = 280 + waves(200, 21, 33), 280 + waves(100, 21, 33, seed=1)
LAND = np.arange(33) < 11


def source(folder, x0="y", y=KELVIN):
    dataset = couple(save(folder, y=y), TORUS, x0)
    return dataset.sides["x0"], dataset.train.take(slice(100), "x0")


def observed(folder, y=KELVIN, **how):
    return source(folder, Observe((Field("y"),), **how), y)


def readings(x):
    return (~x.isnan()).flatten(1).sum(1)


def darcy_pressure(noise=0.0):
    pressure = (Field("pressure", noise=noise),)
    return load(Coupling(Problem("darcy_1d", 1000), pressure, pressure), box(128)).sides["x0"]


def test_a_tenth_of_a_percent_of_noise_is_refused_until_it_is_declared():
    clean = generate("darcy_1d", 1000, seed=1)["pressure"]
    noisy, side = clean + 1.47e-4 * noise(1000, 128), darcy_pressure()
    assert len(accepted(clean, side)) == 1000
    for case in range(20):
        with pytest.raises(UserError, match=r'field\("pressure", noise = (0\.000[012]|\d\.?\d?e-05)'):
            accepted(noisy[case], side)
    with pytest.raises(UserError, match="case 700 has"):
        accepted(np.concatenate([clean[:700], noisy[:1]]), side)
    assert len(accepted(np.concatenate([clean, noisy]), darcy_pressure(1.47e-4))) == 2000


@pytest.mark.parametrize("size", [33, 64, 100, 127, 200, 512])
def test_other_resolutions_pass_and_are_still_guarded(size):
    clean, side = generate("darcy_1d", 200, seed=1, size=size)["pressure"], darcy_pressure()
    assert accepted(clean, side).grid == box(size)
    with pytest.raises(UserError, match="noise"):
        accepted(clean + 1e-2 * noise(200, size), side)


@pytest.mark.parametrize("count", [10, 200])
@pytest.mark.parametrize(
    "shape", [lambda u: u, lambda u: np.exp(u / 3), lambda u: np.maximum(u, 0), np.sign, np.round]
)
def test_ordinary_inputs_pass_together_alone_and_at_other_sizes(tmp_path, shape, count):
    side, _ = source(tmp_path, y=shape(waves(count, 21, 33)))
    cases = 100 if count > 10 else 5
    for sizes in [(21, 33), (45, 64), (12, 16)]:
        assert accepted(shape(waves(cases, *sizes, seed=1)), side).grid.shape == sizes
    assert all(len(accepted(shape(case), side)) == 1 for case in waves(5, 21, 33, seed=2))


@pytest.mark.parametrize(
    "inputs, message",
    [
        (NEW - 273.15, "far outside the training data's range.*units"),
        (280 + (NEW - 280) / 100, "varies by only"),
        (np.where(LAND, np.nan, NEW), "missing.*`observe`"),
        (NEW.transpose(0, 2, 1), "swapped"),
        (np.stack([NEW, NEW], -1), r"has shape \(100, 21, 33, 2\)\. Expected \(case, 21, 33\)"),
        (NEW + 0j, "complex"),
        (NEW[:0], "keeps nothing"),
        ({"u": NEW}, "no numeric array `y`.*`u`"),
    ],
)
def test_unfamiliar_inputs_are_refused(tmp_path, inputs, message):
    with pytest.raises(UserError, match=message):
        accepted(inputs, source(tmp_path)[0])


def test_a_faint_case_passes_where_amplitudes_vary_widely(tmp_path):
    side, _ = source(tmp_path, y=waves(40, 21, 33) * noise(40, 1, 1))
    assert len(accepted(waves(1, 21, 33) / 1000, side)) == 1
    with pytest.raises(UserError, match="varies by only"):
        accepted(waves(50, 21, 33) / 1000, side)


def test_other_codes_for_a_two_valued_field_are_refused(tmp_path):
    side, _ = source(tmp_path, y=np.where(KELVIN > 280, 12, 3))
    with pytest.raises(UserError, match="two values, 3 and 12"):
        accepted(np.where(NEW > 280, 10, 4), side)


def test_inputs_may_be_laid_out_as_the_training_file_or_plainly(tmp_path):
    stored = np.stack([waves(50, 42, 66)] * 3, -1)
    dataset = couple(save(tmp_path, u=stored), TORUS, *[Field("u", time=2, stride=2)] * 2)
    side, expected = dataset.sides["x0"], dataset.train.take([0, 1], "x0")
    plain = stored[:2, ::2, ::2, 2]
    np.save(tmp_path / "new.npy", plain)
    for inputs in (
        stored[:2],
        stored[:2, ..., 2],
        {"u": torch.tensor(plain)},
        plain[..., None],
        plain.tolist(),
        tmp_path / "new.npy",
    ):
        assert torch.equal(accepted(inputs, side).take(slice(None)), expected)


def test_random_sensors_are_fresh_exact_in_number_and_off_the_land(tmp_path):
    side, clean = observed(tmp_path, np.where(LAND, np.nan, KELVIN), fraction=0.1, noise=0.5)
    first, again, second = (side.measure(clean, Draws([(step,)], 100)) for step in (0, 0, 1))
    assert side.readings == 46 and (readings(first) == 46).all()
    assert torch.equal(first.isnan(), again.isnan()) and not torch.equal(first.isnan(), second.isnan())
    errors = side.physical(first) - side.physical(clean)
    assert errors[~errors.isnan()].std() == pytest.approx(0.5, rel=0.05)


def test_ranks_share_one_batch_of_layouts(tmp_path):
    side, clean = observed(tmp_path, count=60, noise=0.1)
    whole = side.measure(clean, Draws([(0,)], 100), vary=True)
    half = side.measure(clean[50:], Draws([(0,)], 100, rows=slice(50, 100)), vary=True)
    assert torch.equal(whole[50:].nan_to_num(), half.nan_to_num())
    counts = readings(whole)
    assert counts.min() < 30 and counts.max() > 120 and 50 < counts.median() < 70


def test_training_sees_layouts_with_empty_regions_and_tracks(tmp_path):
    side, _ = observed(tmp_path, count=60)
    read = ~side.measure(torch.ones(400, 21, 33, 1), Draws([(0,)], 400), vary=True)[..., 0].isnan()
    many = read.sum((1, 2)) > 40
    assert (many & (read[:, :, :14].sum((1, 2)) < 3)).any() and (many & (read.any(1).sum(1) < 8)).any()
    assert read.flatten(1).any(1).all()


def test_any_layout_of_about_the_trained_density_is_served(tmp_path, capsys):
    side, _ = observed(tmp_path, count=60)
    chance = np.random.default_rng(0).permutation(693).reshape(21, 33)
    for count in (25, 60, 150):
        assert (
            readings(accepted(np.where(chance < count, NEW, np.nan), side).take(slice(None))) == count
        ).all()
    with pytest.raises(UserError, match="5 readings that the model can use, far fewer than the 60 sensors"):
        accepted(np.where(chance < 5, NEW, np.nan), side)
    assert not capsys.readouterr().err
    assert (
        readings(accepted(NEW, side).take(slice(None))) == 180
    ).all() and "unused" in capsys.readouterr().err


def test_fixed_sensors_keep_their_places_at_every_resolution(tmp_path):
    side, clean = observed(tmp_path, sensors=((0, 1 / 3), (2 / 3, 0.999)))
    draws = Draws([(0,)], 1)
    assert (~side.measure(clean[:1], draws).isnan())[0, ..., 0].nonzero().tolist() == [[0, 11], [14, 0]]
    assert (~side.measure(torch.ones(1, 42, 66, 1), draws).isnan())[0, ..., 0].nonzero().tolist() == [
        [0, 22],
        [28, 0],
    ]
    with pytest.raises(UserError, match="0 readings that the model can use"):
        accepted(np.where(np.arange(33) == 5, NEW, np.nan), side)
    with pytest.raises(UserError, match=r"sensor at \[3, 7\] is outside"):
        observed(tmp_path, sensors=((3, 7),))


def test_a_coarse_grid_may_be_given_as_it_is(tmp_path):
    side, clean = observed(tmp_path, stride=4)
    inputs = accepted(KELVIN[:100, ::4, ::4], side)
    expected = side.measure(clean, Draws([(0,)], 100))
    assert inputs.grid == TORUS and torch.equal(
        inputs.take(slice(None)).nan_to_num(9), expected.nan_to_num(9)
    )


PLACES = ((0.5, 0.5), (0.11, 0.74), (0.83, 0.2), (0.3, 0.045), (0.69, 0.9))  # the first is between points


def at_places(folder, places=PLACES):
    """A side with fixed sensors, what it measures, and the readings in the order of `places`."""
    side, clean = observed(folder, sensors=places)
    i, j = np.round(np.multiply(places, (21, 33))).astype(int).T
    return side, side.measure(clean, Draws([(0,)], 100)).nan_to_num(9), KELVIN[:100, i, j]


def test_fixed_sensors_readings_may_be_a_table(tmp_path, capsys):
    side, expected, table = at_places(tmp_path)
    for given, cases in ((table, 100), (save(tmp_path, y=table), 100), (table[0], 1)):
        inputs = accepted(getattr(given, "path", given), side)
        assert inputs.grid == TORUS and torch.equal(inputs.take(slice(None)).nan_to_num(9), expected[:cases])
    table[:, 1] = np.nan
    assert (readings(accepted(table, side).take(slice(None))) == 4).all() and not capsys.readouterr().err


@pytest.mark.parametrize("sizes", [(33,), (21, 33)])
def test_a_table_of_one_channel_may_have_the_axis_for_it(tmp_path, sizes):
    y, observe = (
        waves(50, *sizes),
        Observe((Field("y"),), sensors=tuple((x,) * len(sizes) for x in (0, 0.5, 1))),
    )
    side = couple(save(tmp_path, y=y), box(*sizes), observe).sides["x0"]
    table = y[:, *([0, size // 2, -1] for size in sizes)]
    for given, whole in ((table[..., None], y), (table, y), (table[0, :, None], y[:1])):
        found, expected = (accepted(own, side).take(slice(None)) for own in (given, whole))
        assert torch.equal(found.nan_to_num(9), expected.nan_to_num(9))


def test_arrays_that_the_model_does_not_use_get_a_note(tmp_path, capsys):
    import xarray

    side, _ = source(tmp_path)
    data = xarray.Dataset(dict.fromkeys(("y", "salt"), (("time", "lat", "lon"), NEW)), {"time": range(100)})
    for given in (data, save(tmp_path, "new.npz", y=NEW, salt=NEW)):
        accepted(given, side)
        assert capsys.readouterr().err == "note: the model takes `y`, and does not use `salt`\n"
    accepted(data[["y"]], side)
    assert not capsys.readouterr().err


def test_a_table_may_have_channels_and_come_with_a_parameter(tmp_path):
    u, nu = np.stack([KELVIN, 2 * KELVIN], -1), noise(200)
    observe = Observe(
        (Field("u"), Field("nu", axes=("sample",))), sensors=((0, 0), (1 / 3, 2 / 3), (0, 1 / 3))
    )
    side = couple(save(tmp_path, y=KELVIN, u=u, nu=nu), TORUS, observe).sides["x0"]
    table, whole = (
        accepted({"u": given, "nu": nu}, side).take(slice(None))
        for given in (u[:, [0, 7, 0], [0, 22, 11]], u)
    )
    assert torch.equal(table.nan_to_num(9), whole.nan_to_num(9)) and (readings(table) == 6 + 693).all()


def test_a_table_is_not_taken_for_a_field_where_sensors_are_random(tmp_path):
    with pytest.raises(UserError, match=r"not where they were taken.*\(case, 21, 33\)"):
        accepted(NEW[:20, 0, :30], observed(tmp_path, count=30)[0])


@pytest.mark.parametrize("rounded", [np.floor, np.round, np.ceil])
@pytest.mark.parametrize("shape", [(21, 33), (42, 66), (25, 40)])
def test_readings_reach_their_sensors_on_any_grid_however_places_were_rounded(tmp_path, shape, rounded):
    side, expected, table = at_places(tmp_path)
    given = np.full((100, *shape), np.nan)
    given[:, *rounded(np.multiply(PLACES, shape)).astype(int).T] = table
    inputs = accepted(given, side)
    assert torch.equal(
        onto_training_grid(inputs.take(slice(None)), inputs.grid, side).nan_to_num(9), expected
    )


def test_test_cases_on_another_grid_are_read_by_the_trained_sensors(tmp_path):
    side, expected, _ = at_places(tmp_path)
    measured = side.measure(torch.ones(1, 25, 40, 1), Draws([(0,)], 1))
    assert torch.equal(onto_training_grid(measured, TORUS.resized((25, 40)), side).isnan(), expected[:1] == 9)
    with pytest.raises(UserError, match="12 × 16 is too coarse"):
        accepted(280 + waves(3, 12, 16), side)


def test_a_gap_in_a_whole_field_is_not_filled_from_beside_it(tmp_path):
    side, _, _ = at_places(tmp_path)
    cloudy = np.where(np.arange(33) == 24, np.nan, NEW)
    assert (readings(accepted(cloudy, side).take(slice(None))) == 4).all()


def test_messages_name_a_file_by_its_plain_path(tmp_path):
    side, _ = source(tmp_path)
    (tmp_path / "generated").mkdir()
    np.savez(tmp_path / "new.npz", u=NEW)
    with pytest.raises(UserError) as raised:
        accepted(tmp_path / "generated/../new.npz", side)
    assert f"in {tmp_path.resolve() / 'new.npz'}." in str(raised.value)


def test_named_axes_are_followed_in_memory_and_whatever_the_other_axes(tmp_path):
    import xarray

    data = xarray.Dataset({"y": (("run", "lat", "lon"), waves(50, 12, 12))})
    data.to_netcdf(tmp_path / "train.nc")
    dataset = couple(tmp_path / "train.nc", box(12, 12), "y")
    swapped = data.isel(run=[0]).transpose("run", "lon", "lat")
    swapped.rename(run="case").to_netcdf(tmp_path / "new.nc")
    for inputs in (swapped, swapped["y"], swapped.isel(run=0), tmp_path / "new.nc"):
        read = accepted(inputs, dataset.sides["x0"]).take([0])
        assert torch.equal(read, dataset.train.take([0], "x0"))
