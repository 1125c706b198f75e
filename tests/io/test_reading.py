import tracemalloc
from dataclasses import replace

import h5py
import meshio
import numpy as np
import pytest
import scipy.io
import torch
from data.samples import SAVERS, box, couple, noise, save, save_hdf5, save_matlab_73, values
from hypothesis import given, settings
from hypothesis import strategies as st

from hsidsl.runtime.data import Coupling, Gaussian, load, pairs
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, File, Problem
from hsidsl.runtime.fields.blocks import frames
from hsidsl.runtime.fields.flags import Flags
from hsidsl.runtime.fields.layout import Selection
from hsidsl.runtime.fields.records import Record
from hsidsl.runtime.io import Array, open_arrays, scratch
from hsidsl.runtime.problems import generate

X, Y, GRID = noise(20, 5, 7), noise(20, 5, 7, seed=1), box(5, 7)


def same(first, second):
    return first.digest == second.digest and all(
        torch.equal(
            getattr(first, part).take(slice(None), side), getattr(second, part).take(slice(None), side)
        )
        for part in ("train", "validation", "test")
        for side in first.sides
    )


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_same_tensors_and_digest(tmp_path, name, large, request):
    if large:
        request.getfixturevalue("streaming")
    dataset = couple(save(tmp_path, name, x=X, y=Y), GRID)
    assert np.allclose(values(dataset, "x1")[..., 0], Y, atol=1e-6)
    assert same(dataset, couple(save(tmp_path, "plain.npz", x=X, y=Y), GRID))


def test_streamed_batches_equal_resident_ones(tmp_path, request):
    path, rows = save(tmp_path, x=X, y=Y), torch.tensor([7, 2, 3, 3, 0])
    resident = couple(path, GRID).train.take(rows, "x0")
    request.getfixturevalue("streaming")
    assert torch.allclose(couple(path, GRID).train.take(rows, "x0"), resident, atol=1e-6)


def test_globs_groups_and_nested_keys_read_in_natural_order(tmp_path):
    plain = couple(save(tmp_path, x=X, y=Y), GRID)
    folder = tmp_path / "runs [new]"
    folder.mkdir()
    for i in range(20):
        save(folder, f"case_{i}.npz", x=X[i], y=Y[i])
    (folder / "._case_3.npz").write_text("left by macOS")
    assert same(couple(folder / "case_*.npz", GRID), plain) and same(couple(folder, GRID), plain)
    save_hdf5(tmp_path / "g.h5", {f"{i}/{k}": a[i] for k, a in {"x": X, "y": Y}.items() for i in range(20)})
    assert same(couple(tmp_path / "g.h5", GRID, "*/x", "/*/y"), plain)
    torch.save(
        [{"x": torch.tensor(x), "y": torch.tensor(y)} for x, y in zip(X, Y, strict=True)], tmp_path / "l.pt"
    )
    assert same(couple(tmp_path / "l.pt", GRID, "*/x", "*/y"), plain)
    save_hdf5(tmp_path / "links.h5", {"raw/x": X, "raw/y": Y})
    with h5py.File(tmp_path / "links.h5", "a") as file:
        file.update(x=file["raw/x"], y=h5py.SoftLink("/raw/y"), gone=h5py.SoftLink("/nothing"))
    assert same(couple(tmp_path / "links.h5", GRID), plain)
    scipy.io.savemat(tmp_path / "s.mat", {"run": {"x": X, "out": {"y": Y}, "note": "text"}})
    assert same(couple(tmp_path / "s.mat", GRID, "run/x", "run/out/y"), plain)


@pytest.mark.parametrize("suffix", [".pt", ".pth"])
def test_a_bare_tensor_is_picked_by_its_files_name(tmp_path, suffix):
    for key, array in {"x": X, "y": Y}.items():
        torch.save(torch.tensor(array), tmp_path / f"{key}{suffix}")
    assert np.allclose(values(couple(tmp_path, GRID, Gaussian()), "x1")[..., 0], Y, atol=1e-6)


def test_named_axes_strides_slices_and_times(tmp_path):
    u = noise(9, 4, 2, 12, 10)
    field = Field("u", ("y", "time", "channel", "sample", "x"), stride=(2, 1), slice=((0, 10), (1, -1)))
    dataset = couple(save(tmp_path, u=u), GRID, replace(field, time=(0, 2)), replace(field, time=-1))
    expected = u.transpose(3, 4, 0, 1, 2)[:, ::2, 1:-1]
    assert np.allclose(values(dataset, "x0"), expected[..., :2, :].reshape(12, 5, 7, 4), atol=1e-6)
    assert np.allclose(values(dataset, "x1"), expected[..., -1, :], atol=1e-6)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.permutations(["sample", "time", "x", "channel"]), st.data())
def test_blocks_equal_the_whole_array_however_it_is_stored(axes, data):
    array = noise(*data.draw(st.tuples(*[st.integers(2, 9)] * 4)))
    chunks = tuple(data.draw(st.integers(1, n)) for n in array.shape)
    ranges = tuple(range(data.draw(st.integers(0, 1)), n, data.draw(st.integers(1, 2))) for n in array.shape)
    selection = Selection(tuple(axes), ranges, series=True, ndim=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scratch, "LARGE", 8)
        read = list(frames(Record("a", Array(array.shape, array.__getitem__, chunks)), selection, Flags()))
    expected = array[np.ix_(*ranges)].transpose([axes.index(a) for a in ("sample", "time", "x", "channel")])
    assert np.array_equal(np.concatenate(read), expected.reshape(-1, *expected.shape[2:]))


@pytest.mark.parametrize("chunks", [None, (64, 64, 1), (8, 8, 8)])
def test_no_stored_chunk_is_read_more_than_once(chunks, monkeypatch):
    monkeypatch.setattr(scratch, "LARGE", 4096)
    array, touched = noise(64, 64, 64), np.zeros((64, 64, 64), int)

    def read(index):
        sizes = zip(index, chunks or (1, 64, 64), strict=True)
        touched[tuple(slice(s.start // n * n, -(-s.stop // n) * n) for s, n in sizes)] += 1
        return array[index]

    selection = Selection(("sample", "x", "y"), (range(64),) * 3, series=False, ndim=2)
    blocks = list(frames(Record("a", Array(array.shape, read, chunks)), selection, Flags()))
    assert np.array_equal(np.concatenate(blocks)[..., 0], array) and (touched == 1).all()


@pytest.mark.parametrize("name", ["a.h5", "a.npz", "v73.mat"])
def test_memory_is_bounded_when_streaming(tmp_path, monkeypatch, name):
    monkeypatch.setattr(scratch, "LARGE", 1 << 15)
    monkeypatch.setattr(pairs, "RESIDENT_BYTES", 0)
    y = noise(1000, 64, 64)
    path = save(tmp_path, name, y=y)
    tracemalloc.start()
    batch = couple(path, box(64, 64), Gaussian()).train.take([5, 700], "x1")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 5 and np.allclose(batch[..., 0], y[[5, 700]], atol=0.02)


@pytest.mark.parametrize("shape, order", [((20, 3, 5, 7), (0, 2, 3, 1)), ((20, 5, 7, 3), (0, 1, 2, 3))])
def test_the_space_and_not_the_rank_finds_the_channels(tmp_path, shape, order):
    dataset = couple(save(tmp_path, y=noise(*shape)), GRID, Gaussian())
    assert list(dataset.sides) == ["x1"]
    assert np.allclose(values(dataset, "x1"), noise(*shape).transpose(order), atol=1e-6)


def test_matlab_73_axes_are_not_reversed_on_a_cube(tmp_path):
    cube = noise(6, 6, 6) + 1j * noise(6, 6, 6, seed=1)
    save_matlab_73(tmp_path / "c.mat", {"y": cube})
    read = values(couple(tmp_path / "c.mat", box(6, 6), Gaussian()), "x1")
    assert np.allclose(read[..., 0] + 1j * read[..., 1], cube, atol=1e-6)


def test_parameters_and_static_fields_follow_their_files(tmp_path):
    for i in range(4):
        save_hdf5(tmp_path / f"{i}.h5", {"y": Y[5 * i : 5 * i + 5], "depth": X[i]})
        with h5py.File(tmp_path / f"{i}.h5", "a") as file:
            file.attrs["Nu"] = 10.0**-i
    dataset = couple(tmp_path / "*.h5", GRID, ["depth", "@Nu"], split=(16, 2, 2))
    assert dataset.sides["x0"].scalar == (False, True)
    assert np.allclose(values(dataset, "x0")[..., 0], X[:4].repeat(5, 0), atol=1e-6)
    assert np.allclose(values(dataset, "x0")[:, 2, 3, 1], (10.0 ** -np.arange(4)).repeat(5), atol=1e-6)


def test_unpaired_sets_may_differ_in_size(tmp_path):
    other = Field("x", data=File(save(tmp_path, "other.npz", x=X[:10])))
    dataset = couple(save(tmp_path, y=Y), GRID, other, pairing="independent")
    assert (dataset.train.count("x0"), dataset.train.count("x1")) == (6, 12)
    assert torch.equal(dataset.train.take([7], "x0"), dataset.train.take([1], "x0"))


def test_a_built_in_problem_takes_the_space_s_size():
    coupling = Coupling(Problem("darcy_1d", 150), (Field("forcing"),), (Field("pressure"),))
    assert np.allclose(
        values(load(coupling, box(50)), "x1")[..., 0],
        generate("darcy_1d", 150, size=50)["pressure"],
        atol=1e-6,
    )
    with pytest.raises(UserError, match="another `seed`"):
        load(replace(coupling, test=Problem("darcy_1d", 20, size=99)), box(50))


@pytest.mark.parametrize("kept", [0, 0.05, 0.6, 0.97])
@pytest.mark.parametrize("name", [name for name in SAVERS if name not in ("folder", "a.zarr", "store")])
def test_a_truncated_file_is_named(tmp_path, name, kept):
    path = save(tmp_path, name, x=X, y=Y)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=name):
        couple(path, GRID)


@pytest.mark.parametrize(
    ("suffix", "end"),
    [("off", b"\n"), ("ply", b"element"), ("tec", b"ZONE"), ("inp", b"*NODE"), ("med", b"TREE")],
)
def test_a_mesh_file_that_ends_in_its_header_is_refused_and_not_waited_for(tmp_path, suffix, end):
    path = tmp_path / f"a.{suffix}"
    meshio.Mesh(np.eye(3), [("triangle", np.array([[0, 1, 2]]))], {"u": np.ones(3)}).write(path)
    with open_arrays(path) as contents:
        assert contents["points"].shape[-2:] == (3, 3)
    path.write_bytes(path.read_bytes().partition(end)[0])
    with pytest.raises(UserError, match="truncated"), open_arrays(path):
        pass


@pytest.mark.parametrize("name", ["store", "a.zarr"])
def test_a_truncated_chunk_is_refused_and_not_filled_with_stray_bytes(tmp_path, name):
    (chunk,) = (path for path in save(tmp_path, name, x=X, y=Y).glob("x/**/0*") if path.is_file())
    chunk.write_bytes(chunk.read_bytes()[:-40])
    with pytest.raises(UserError, match="`x` in .* is truncated"):
        couple(tmp_path / name, GRID)


@pytest.mark.parametrize(
    "arrays, x0, message",
    [
        ({"X": X}, "x", r"no numeric array `x`.*`X` \(20, 5, 7\), `y` \(20, 5, 7\)\. Did you mean `X`"),
        ({"x": X[:, :4]}, "x", r"shape \(20, 4, 7\), but the space is declared as 5 × 7"),
        ({"x": X.transpose(0, 2, 1)}, "x", r"axes = \[sample, y, x\]"),
        ({"x": X[:19]}, "x", "gives 20 cases.*gives 19"),
        ({"x": X}, Field("x", ("sample", "x")), "names 2 axes"),
        ({"x": X}, Field("x", time=20), "0 to 19"),
        ({"x": np.where(X > 2, np.inf, X)}, "x", "infinite"),
        ({"x": X * np.nan}, "x", "no values"),
        ({"x": X}, Field("x", values=(3, 12)), "many values"),
        ({"x": X > 0}, Field("x", values=(3, 12)), "the values 0 and 1"),
    ],
)
def test_faults_name_their_cause(tmp_path, arrays, x0, message):
    with pytest.raises(UserError, match=message):
        couple(save(tmp_path, **arrays, y=Y), GRID, x0)


def test_ambiguous_and_missing_files_are_refused(tmp_path):
    path = save(tmp_path, x=noise(9, 6, 6, 6), y=noise(9, 6, 6))
    with pytest.raises(UserError, match="several ways"):
        couple(path, box(6, 6))
    with pytest.raises(UserError, match=r"no data file.*did you mean.*a\.npz"):
        couple(tmp_path / "a.npx", GRID)
    with pytest.raises(UserError, match="cannot open|no data file"):
        couple(tmp_path / ("long" * 100), GRID)
    np.save(tmp_path / "one.npy", X)
    with pytest.raises(UserError, match="cannot be both"):
        couple(tmp_path / "one.npy", GRID)


def test_pickles_are_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"x": Touch()}, tmp_path / "a.pt")
    np.save(tmp_path / "a.npy", np.array([Touch()]))
    np.savez(tmp_path / "a.npz", x=np.array([Touch()]))
    for name in ("a.pt", "a.npy", "a.npz"):
        with pytest.raises(UserError, match=name):
            couple(tmp_path / name, GRID, Gaussian(), "x")
    assert not (tmp_path / "ran").exists()
