"""The example specs on small files of their layouts, and the specs that `init` drafts."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch
from data.samples import (
    ROOT,
    SHARED,
    accepted,
    drafted,
    load_spec,
    needs_shared,
    noise,
    save_hdf5,
    save_matlab_73,
    tensors,
    values,
)
from iris_sample_data import path as iris


def diffusionpde_darcy(data):
    (data / "darcy").mkdir()
    a, p = np.where(noise(6, 128, 128) > 0, 12.0, 3), noise(6, 128, 128, seed=1)
    for i in range(2):
        save_matlab_73(
            data / f"darcy/darcy_{i + 1}.mat",
            {"thresh_a_data": a[3 * i :][:3], "thresh_p_data": p[3 * i :][:3]},
        )
    return data / "darcy", p[0, ::2, ::2, None]


def diffusionpde_navier_stokes(data):
    (data / "ns-nonbounded").mkdir()
    arrays = {"a": noise(4, 128, 128), "u": noise(4, 128, 128, 10), "t": np.arange(1, 11) / 10}
    scipy.io.savemat(data / "ns-nonbounded/ns-nonbounded_1.mat", arrays)
    return data / "ns-nonbounded", arrays["u"][0, ::2, ::2, 9:]


def pdebench_1d(data):
    arrays = {
        "tensor": noise(5, 11, 1024),
        "x-coordinate": np.arange(1024) / 1024,
        "t-coordinate": np.arange(12.0),
    }
    save_hdf5(path := data / "1D_Burgers_Sols_Nu0.01.hdf5", arrays)
    return path, arrays["tensor"][0, 5, ::4, None]


def pdebench_groups(data):
    u, grid = noise(5, 3, 128, 128, 2), {"x": np.arange(128.0), "y": np.arange(128.0), "t": np.arange(3.0)}
    arrays = {f"{i:04}/grid/{axis}": points for i in range(5) for axis, points in grid.items()}
    save_hdf5(path := data / "2D_diff-react_NA_NA.h5", arrays | {f"{i:04}/data": u[i] for i in range(5)})
    return path, u[0, 1, ::2, ::2]


def the_well(data):
    density, velocity = noise(1, 2, 128, 384), noise(1, 2, 128, 384, 2)
    for name in ("train/tcool_0.03", "train/tcool_0.10", "train/tcool_0.32", "test/tcool_0.03"):
        path = data / f"turbulent_radiative_layer_2D/{name}.hdf5"
        path.parent.mkdir(parents=True, exist_ok=True)
        fields = {
            "t0_fields/density": density,
            "t1_fields/velocity": velocity,
            "scalars/tcool": float(name[-4:]),
        }
        axes = {
            "dimensions/time": np.arange(2.0),
            "dimensions/x": np.arange(128.0),
            "dimensions/y": np.arange(384.0),
        }
        save_hdf5(path, fields | axes | {"boundary_conditions/x_periodic/mask": np.arange(128) % 127 == 0})
    return path.parent.with_name("train"), np.concatenate([density[..., None], velocity], -1)[0, 1, ::2, ::2]


def neuraloperator(data):
    for name, size in (("test_32", 32), ("train_16", 16)):
        y = noise(9, size, size)
        torch.save(tensors({"x": y > 0, "y": y}), data / f"darcy_{name}.pt")
    return data / "darcy_train_16.pt", y[0, ..., None]


@pytest.mark.parametrize("spec", sorted((ROOT / "specs/layouts").glob("*.hsi")), ids=lambda spec: spec.stem)
def test_each_layout_loads_from_its_example_and_from_a_draft(tmp_path, spec):
    (tmp_path / "data").mkdir()
    data, first_target = globals()[spec.stem](tmp_path / "data")
    example = load_spec(Path(shutil.copy(spec, tmp_path)), tmp_path)
    assert np.allclose(values(example, "x1", "train")[0], first_target, atol=1e-5)
    guessed = drafted(data, tmp_path)
    assert guessed.train.grid.ndim == example.train.grid.ndim
    assert [side.names for side in guessed.sides.values()] == [side.names for side in example.sides.values()]


@pytest.mark.parametrize("spec", sorted((ROOT / "specs").glob("*_sparse*.hsi")), ids=lambda spec: spec.stem)
def test_the_sparse_specs_read_500_points(tmp_path, spec):
    problem = "darcy_2d" if "darcy" in spec.name else "navier_stokes"
    side = load_spec(spec, tmp_path, f"coupling.data={problem}(samples = 10)").sides["x0"]
    assert (side.readings, side.grid.shape) == (500, (128, 128))


@needs_shared
def test_the_short_specs_load_as_written(tmp_path):
    finer = SHARED / "data/neuraloperator/darcy_test_32.pt"
    own = load_spec(SHARED / "specs/own_data.hsi", tmp_path)
    other = load_spec(SHARED / "specs/own_data.hsi", tmp_path, f'coupling.test=file("{finer}")')
    assert own.digest == other.digest and len(accepted(finer, own.sides["x0"])) == 50
    assert torch.equal(other.test.take(slice(None), "x1")[:, ::2, ::2], own.test.take(slice(None), "x1"))
    shutil.copy(Path(iris, "A1B_north_america.nc"), tmp_path)
    sensors = load_spec(Path(shutil.copy(SHARED / "specs/sensors.hsi", tmp_path)), tmp_path)
    assert sensors.sides["x0"].readings == 54 and len(sensors.train) == 192


def test_two_phases_and_angles_on_cells_are_averaged_to_the_corners_as_what_they_are(tmp_path):
    xy, cells = np.indices((4, 2)).reshape(2, -1).T * 1.0, np.c_[[0, 2, 4]] + [0, 2, 3, 1]
    stored = {
        "k": np.tile([3.0, 12, 12], (20, 1)),
        "angle": np.tile([350.0, 30, 30], (20, 1)),
        "u": noise(20, 8),
    }
    np.savez(tmp_path / "d.npz", xy=xy, cells=cells, **stored)
    (spec := tmp_path / "a.hsi").write_text(
        """space { D = mesh(2, points = "xy", cells = "cells") }
        k = field("k", axes = [sample, cell], values = [3, 12])
        angle = field("angle", axes = [sample, cell], period = 360)
        coupling { data = file("d.npz"), x0 = [k, angle], x1 = field("u") }"""
    )
    found = values(load_spec(spec, tmp_path), "x0")[0]
    np.testing.assert_allclose(found[[0, 2, 4]], [[3, 350], [7.5, 10], [12, 30]], rtol=1e-5)
