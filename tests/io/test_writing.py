import errno
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray
from data.samples import ROOT, noise, save
from typer.testing import CliRunner

from hsidsl.atomic import workspace
from hsidsl.cli import app
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import check_output, matlab, open_arrays, write_arrays

X = noise(30, 5, 7)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("name", ["o.npz", "O.NPZ", "o.pt", "o.h5", "o.mat", "big.mat", "o.nc", "o.zarr"])
def test_the_writer_joins_chunks_in_every_format(tmp_path, name, dtype, monkeypatch):
    if name == "big.mat":
        monkeypatch.setattr(matlab, "MATLAB_5_BYTES", 10)
    whole = np.where(X > 2, np.nan, X).astype(dtype)
    chunks = ({"samples": whole[i : i + 8], "mean": whole[i : i + 8, :, 0]} for i in range(0, 30, 8))
    axes = {"samples": ["case", "x", "channel"], "mean": ["case", "x"]}
    write_arrays(tmp_path / name, chunks, axes, {"channel": list("abcdefγ")})
    with open_arrays(tmp_path / name) as arrays:
        read = arrays["samples"].read((slice(None),) * 3)
        assert read.dtype == dtype and np.array_equal(read, whole, equal_nan=True)
        assert arrays["mean"].shape == (30, 5)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_failed_write_loses_nothing(tmp_path):
    def chunks():
        yield {"mean": X}
        raise KeyboardInterrupt

    (tmp_path / "o.npz").write_text("earlier results")
    with pytest.raises(KeyboardInterrupt):
        write_arrays(tmp_path / "o.npz", chunks())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier results"]
    with pytest.raises(UserError, match=r"\.npz"):
        write_arrays(tmp_path / "o.png", chunks())


def test_a_store_replaces_only_a_store_that_is_no_input(tmp_path):
    for values in (X, 0 * X[:4]):
        write_arrays(tmp_path / "o.zarr", [{"mean": values}], {"mean": ["case", "x", "y"]})
        assert np.array_equal(xarray.open_zarr(tmp_path / "o.zarr", chunks=None)["mean"], values)
    for output in ("o.zarr", "o.zarr/inner.npz"):
        with pytest.raises(UserError, match="would overwrite"):
            check_output(tmp_path / output, [tmp_path / "o.zarr"])
    (tmp_path / "mine.zarr").mkdir()
    (tmp_path / "mine.zarr/notes.txt").touch()
    with pytest.raises(UserError, match="other things"):
        check_output(tmp_path / "mine.zarr")


def test_without_zarr_the_command_that_installs_it_is_given(tmp_path, monkeypatch):
    store = save(tmp_path, "a.zarr", y=X)
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(UserError, match="pip install"):
        check_output(tmp_path / "o.zarr")
    with pytest.raises(UserError, match="pip install"), open_arrays(store):
        pass


def test_the_next_write_clears_what_a_killed_one_left_and_spares_a_live_one(tmp_path):
    killed = "import os, pathlib, sys, hsidsl.atomic as a\n"
    killed += "with a.replacing(pathlib.Path(sys.argv[1])): os._exit(9)"
    subprocess.run([sys.executable, "-c", killed, tmp_path / "o[1].npz"], cwd=ROOT)
    assert len(list(tmp_path.iterdir())) == 1
    with workspace(tmp_path / "o[1].npz") as live:
        write_arrays(tmp_path / "o[1].npz", [{"mean": X}])
        assert set(tmp_path.iterdir()) == {live, tmp_path / "o[1].npz"}


@pytest.mark.parametrize("command", ["compile", "init"])
def test_a_full_disk_leaves_a_program_or_a_spec_as_it_was(tmp_path, monkeypatch, command):
    out, spec = tmp_path / "out", str(ROOT / "specs/darcy.hsi")
    CliRunner().invoke(app, ["compile", spec, "--out", str(out)])
    before, write_text = {path: path.read_bytes() for path in out.iterdir()}, Path.write_text

    def fill_up(path, text, **options):
        if path.name in ("model.py", "a.hsi"):
            write_text(path, text[:20], **options)
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_text(path, text, **options)

    monkeypatch.setattr(Path, "write_text", fill_up)
    arguments = {
        "compile": [spec, "--out", str(out), "--set", "training.steps=7"],
        "init": [str(save(tmp_path, x=X, y=X)), "--out", str(out / "a.hsi")],
    }
    assert CliRunner().invoke(app, [command, *arguments[command]]).exception.errno == errno.ENOSPC
    assert before and {path: path.read_bytes() for path in out.iterdir()} == before
