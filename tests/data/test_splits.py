import numpy as np
import pytest
import torch
from data.samples import box, couple, noise, save, save_hdf5, values
from hypothesis import given, settings
from hypothesis import strategies as st

from hsidsl.runtime.data import Coupling, Gaussian, load_as_trained, read_inputs
from hsidsl.runtime.data.splits import pair_starts, split_pairs
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, File
from hsidsl.runtime.fields.feedback import advance

PARTS, LINE = ("train", "validation", "test"), box(4)
U = Field("u", ("sample", "time", "x"))


def numbered(*shape):
    """Each frame holds its own number."""
    return np.arange(np.prod(shape), dtype=float).reshape(*shape, 1).repeat(4, -1)


def numbers(dataset, side, part):
    return values(dataset, side, part)[:, 0, 0].round().astype(int).tolist()


@pytest.mark.parametrize(
    "total, split, sizes",
    [
        (3, None, [1, 1, 1]),
        (54, None, [34, 10, 10]),
        (1000, None, [800, 100, 100]),
        (30_000, None, [28_000, 1000, 1000]),
        (100, (70, 10, 5), [70, 10, 5]),
        (100, (70, 10), [70, 10, 20]),
        (101, (0.7, 0.2, 0.1), [71, 20, 10]),
        (100, (0.9, 0.1), [70, 20, 10]),
        (100, (90, 10, 0), [90, 10, 0]),
    ],
)
def test_sizes(total, split, sizes):
    cases = np.arange(total)
    parts = split_pairs(cases, cases, 0, split, tested=False, mix=False).parts
    assert list(map(len, parts)) == sizes and np.array_equal(np.concatenate(parts), cases[: sum(sizes)])


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.integers(20, 60), min_size=1, max_size=6), st.integers(1, 5), st.booleans(), st.booleans())
def test_no_frame_is_in_two_parts(lengths, lag, tested, mix):
    sample = np.repeat(np.arange(len(lengths)), lengths)
    parts = split_pairs(pair_starts(sample, lag), sample, lag, None, tested, mix).parts
    frames = [{*part, *part + lag} for part in parts]
    assert all(map(len, parts[: 3 - tested])) and sum(map(len, frames)) == len(set.union(*frames))
    assert all((sample[part] == sample[part + lag]).all() for part in parts)


def test_trajectories_stay_whole_and_know_their_horizons(tmp_path):
    dataset = couple(save(tmp_path, u=numbered(10, 7)), LINE, U, U, lag=2)
    assert [sorted({n // 7 for n in numbers(dataset, "x0", part)}) for part in PARTS] == [
        [*range(6)],
        [6, 7],
        [8, 9],
    ]
    assert numbers(dataset, "x1", "test") == [n + 2 for n in numbers(dataset, "x0", "test")]
    assert dataset.test.horizons.tolist() == [3, 2, 2, 1, 1] * 2
    assert dataset.sides["x1"].physical(dataset.test.take([0], "x1", step=3)).mean() == pytest.approx(62)


@pytest.mark.parametrize("stored", ["one array", "a file for each time"])
def test_one_history_is_split_by_time(tmp_path, stored):
    field = Field("u") if stored == "one array" else Field("u", ("time", "x"))
    for i, part in enumerate(np.split(numbered(30), 1 if stored == "one array" else 30)):
        save(tmp_path, f"{i}.npz", u=part)
    dataset = couple(tmp_path, LINE, field, field, lag=3)
    spans = [(numbers(dataset, "x0", part)[0], numbers(dataset, "x1", part)[-1]) for part in PARTS]
    assert spans == [(0, 15), (16, 22), (23, 29)]


def test_groups_may_be_trajectories_of_different_lengths(tmp_path):
    save_hdf5(tmp_path / "g.h5", {f"{i}/u": numbered(5 + i) for i in range(3)})
    dataset = couple(tmp_path / "g.h5", LINE, "*/u", "*/u", lag=1)
    assert [len(getattr(dataset, part)) for part in PARTS] == [4, 5, 6]


def test_a_set_sorted_by_a_parameter_trains_on_its_whole_range(tmp_path):
    path = save(tmp_path, "v5.mat", nu=np.arange(100.0), y=numbered(100))
    dataset = couple(path, LINE, Field("nu", ("sample",)))
    assert max(numbers(dataset, "x0", "train")) > 95
    assert all(numbers(dataset, "x0", part) == numbers(dataset, "x1", part) for part in PARTS)


def test_a_test_file_can_be_added_to_a_trained_run(tmp_path):
    train, test = save(tmp_path, "train.npz", y=noise(40, 4)), save(tmp_path, "test.npz", y=9 + noise(5, 4))
    trained = couple(train, LINE, Gaussian())
    coupling = Coupling(File(train), Gaussian(), (Field("y"),), test=File(test))
    later = load_as_trained(coupling, LINE, torch.device("cpu"), trained.digest)
    assert later.digest == trained.digest and np.allclose(
        values(later, "x1", "test")[..., 0], 9 + noise(5, 4)
    )


def test_test_data_never_reaches_training(tmp_path):
    train, test = save(tmp_path, "train.npz", y=noise(20, 4)), save(tmp_path, "test.npz", y=9 + noise(5, 8))
    globbed = couple(tmp_path / "*.npz", LINE, Gaussian(), test=File(test))
    assert globbed.test.grid.shape == (8,) and np.allclose(
        values(globbed, "x1", "test")[..., 0], 9 + noise(5, 8)
    )
    other = couple(train, LINE, Gaussian(), test=File(save(tmp_path, "other.npz", y=noise(7, 4, seed=1))))
    assert (other.digest, other.sides) == (
        globbed.digest,
        globbed.sides,
    ) and other.test.digest != globbed.test.digest
    with pytest.raises(UserError, match="both `data` and `test`"):
        couple(train, LINE, Gaussian(), test=File(train))


@pytest.mark.parametrize(
    "count, options, message",
    [
        (2, {}, "none to train on"),
        (9, {"split": (8, 1, 1)}, "asks for 10"),
        (9, {"lag": 9}, "needs over 9 times"),
    ],
)
def test_too_little_data_is_refused(tmp_path, count, options, message):
    with pytest.raises(UserError, match=message):
        couple(save(tmp_path, y=numbered(count)), LINE, "y", **options)


def test_a_rollout_replaces_the_state_and_keeps_the_parameter(tmp_path):
    path = save(tmp_path, u=numbered(10, 7), nu=noise(10))
    dataset = couple(path, LINE, ["nu", U], U, lag=1)
    x0, x1 = (dataset.test.take([0, 1], side) for side in ("x0", "x1"))
    assert torch.allclose(advance(x0[:1], x1[:1], *dataset.sides.values()), x0[1:], atol=1e-6)
    starts = read_inputs(path, dataset.sides["x0"]).take(slice(None))
    assert np.allclose(dataset.sides["x0"].physical(starts)[:, 0, 1], np.arange(0, 70, 7), atol=1e-4)


def test_a_rollout_slides_a_window_of_times(tmp_path):
    dataset = couple(save(tmp_path, u=numbered(10, 7)), LINE, Field("u", time=(0, 3)), Field("u", time=3))
    source, target = dataset.sides.values()
    following = advance(dataset.train.take([0], "x0"), dataset.train.take([0], "x1"), source, target)
    assert source.physical(following)[0, 0].tolist() == pytest.approx([1, 2, 3], abs=1e-4)
