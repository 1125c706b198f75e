"""Bridges on meshes, from a user's files to results and reports."""

import json
from unittest.mock import patch

import meshio
import numpy as np
import pytest
import skfem
import torch
from harness import compiled
from mesh_problems import poisson_on_blobs, poisson_on_one_mesh, spiral

from hsidsl.runtime.domains.meshes.geometry import Geometry
from hsidsl.runtime.drafting import draft
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.prediction import Predictor
from hsidsl.runtime.programs import commands

ARRAYS = 'space { D = mesh(2, points = "xy", cells = "cells") }\ncoupling { data = file("data.npz") }\n'
A_TO_U = 'coupling { x0 = field("a"), x1 = field("u") }\n'
QUICK = "sampler quick { steps = 3 }\n"
QUESTIONS = """
    quantity area { Q = integral(step(x1 + 10)) }
    quantity centre { Q = at(x1, [0, 0]) }
    quantity slope { Q = ∇(x1 + x)[0] - ∇(x1)[0] }
    quantity first { Q = x1[0] }
    condition wells { Y = at(x1, [[0, 0], [0.3, 0.2]]) }
    condition survey { Y = x1, noise = 1e-4 }
"""


class Project:
    def __init__(self, folder, spec, steps, **arrays):
        self.folder = folder
        if arrays:
            np.savez(folder / "data.npz", **arrays)
        (folder / "spec.hsi").write_text(
            f"{spec}\ntraining {{ steps = {steps}, batch = 12 }}\n", encoding="utf-8"
        )
        self.program = compiled(folder / "spec.hsi", folder / "generated")
        self.run("train")

    def run(self, command, *options):
        getattr(commands, command)(self.program, ["--run", *map(str, (self.folder / "run", *options))])

    def load(self, name=None):
        return self.program.load(self.folder / "run", name)

    def scores(self):
        self.run("evaluate", "--bridge", "forward", "--cases", 2, "--draws", 2)
        return json.loads((self.folder / "run/metrics.json").read_text(encoding="utf-8"))["bridges"][
            "forward"
        ]


@pytest.fixture(autouse=True)
def unrendered(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


def without(data, key):
    return {name: x for name, x in data.items() if name != key}


def error(guess, truth):
    return np.sqrt(np.nansum((guess - truth) ** 2) / np.nansum(truth**2))


def shuffled(data):
    """With the points in another order, which is returned too."""
    order = np.random.default_rng(0).permutation(data["a"].shape[1])
    fields = {key: data[key][:, order] for key in ("a", "u")}
    return fields | {"xy": data["xy"][..., order, :], "cells": order.argsort()[data["cells"]][::-1]}, order


def ragged(*parts):
    """Sets of cases on meshes of several sizes, interleaved and padded with NaN."""
    cases = [
        {key: part[key] if key == "cells" else part[key][case] for key in part}
        for case in range(len(parts[0]["a"]))
        for part in parts
    ]

    def padded(x, size):
        return np.pad(x.astype(float), [(0, size - len(x))] + [(0, 0)] * (x.ndim - 1), constant_values=np.nan)

    return {
        key: np.stack([padded(case[key], max(len(c[key]) for c in cases)) for case in cases])
        for key in cases[0]
    }


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    data = ragged(poisson_on_blobs(50, 1, 2), poisson_on_blobs(50, 2, 3))
    return Project(tmp_path_factory.mktemp("blobs"), ARRAYS + A_TO_U + QUICK + QUESTIONS, 120, **data)


@pytest.fixture(scope="module")
def one_mesh(tmp_path_factory):
    data = poisson_on_one_mesh(200, 1, skfem.MeshTri.init_circle(3))
    return Project(tmp_path_factory.mktemp("one"), ARRAYS + A_TO_U + QUICK + QUESTIONS, 120, **data)


def test_each_case_is_answered_on_its_own_mesh_at_any_refinement(blobs):
    data = ragged(poisson_on_blobs(2, 3, 2), poisson_on_blobs(2, 3, 4))
    found = blobs.load().sample(without(data, "u"), draws=8)
    np.testing.assert_array_equal(np.isnan(found.mean), np.isnan(data["u"]))
    for case in range(4):
        assert error(found.mean[case], data["u"][case]) < 0.1
    assert not found.samples[:, :, data["u"][0] == 0][0].any()  # The boundary's value is kept exactly.
    np.testing.assert_allclose(found.quantities["area"], np.pi, rtol=0.06)
    np.testing.assert_allclose(found.quantities["centre"], found.samples[..., 0], rtol=1e-5)
    np.testing.assert_allclose(found.quantities["first"], found.samples[..., 0], rtol=1e-5)
    np.testing.assert_allclose(found.quantities["slope"][1], 1, atol=1e-6)


def test_the_spread_allows_for_another_refinement_or_make_of_mesh(blobs):
    bridge, discs = blobs.load(), (skfem.MeshTri.init_circle(3), skfem.MeshTri.init_circle(4), spiral(145))
    meshes = [bridge.grid.on(Geometry(disc.p.T, disc.t.T)) for disc in discs]
    (_, usual), (finer, _), (alike, other) = (mesh.unlikeness() for mesh in meshes)
    assert (
        not usual and not alike and other and finer == pytest.approx(0.75 * meshes[0].own.coarseness, rel=0.1)
    )
    assert all(bridge.on(mesh).model.inflation > bridge.model.inflation for mesh in meshes[1:])


def test_a_module_is_put_on_one_of_many_meshes(blobs):
    bridge, data = blobs.load(), without(poisson_on_blobs(1, 3, 2), "u")
    with pytest.raises(UserError, match="Name a file that holds it"):
        bridge.module()
    found = bridge.module(mesh=data)(torch.tensor(data["a"]))
    np.testing.assert_allclose(found, bridge.sample(data, draws=1).mean, atol=1e-6)


@pytest.mark.parametrize("name", ["blobs", "one_mesh"])
def test_the_order_of_the_points_never_matters(name, request):
    bridge = request.getfixturevalue(name).load()
    data = (
        poisson_on_blobs(2, 3, 3)
        if name == "blobs"
        else poisson_on_one_mesh(2, 3, skfem.MeshTri.init_circle(3))
    )
    other, order = shuffled(data)
    first, second = (bridge.sample(without(x, "u"), draws=2) for x in (data, other))
    np.testing.assert_allclose(second.mean, first.mean[:, order], atol=1e-5)
    np.testing.assert_allclose(second.samples, first.samples[..., order], atol=1e-4)


@pytest.mark.parametrize("name", ["blobs", "one_mesh"])
def test_draws_meet_new_readings(name, request):
    bridge = request.getfixturevalue(name).load()
    data = poisson_on_one_mesh(2, 3, skfem.MeshTri.init_circle(3))
    data = ragged(poisson_on_blobs(1, 3, 2), poisson_on_blobs(1, 4, 3)) if name == "blobs" else data
    inputs, wells = without(data, "u"), np.c_[data["u"][:, 0], [np.nan] * 2]
    found = bridge.sample(inputs, draws=4, given={"wells": wells})
    np.testing.assert_allclose(found.quantities["centre"], wells[:, :1].repeat(4, 1), rtol=1e-4)
    survey = np.where(np.arange(145) % 3, np.nan, data["u"])
    plain, surveyed = (bridge.sample(inputs, draws=8, given=given) for given in (None, {"survey": survey}))
    assert error(surveyed.mean, data["u"]) < 0.8 * error(plain.mean, data["u"])


def test_one_mesh_need_not_be_given_again_and_a_finer_one_is_interpolated(one_mesh):
    for refine, keys in ((3, ["a"]), (4, ["a", "xy", "cells"])):
        data = poisson_on_one_mesh(4, 3, skfem.MeshTri.init_circle(refine))
        found = one_mesh.load().sample({key: data[key] for key in keys}, draws=2)
        assert error(found.mean, data["u"]) < 0.06
        np.testing.assert_allclose(found.quantities["area"], np.pi, rtol=0.01)


@pytest.mark.parametrize("name", ["blobs", "one_mesh"])
def test_the_report_scores_the_mean_against_baselines(name, request):
    scores = request.getfixturevalue(name).scores()
    own, usual = (
        row["errors"]["u"]["relative_l2_physical"]["value"]
        for row in (scores["mean"], scores["baselines"]["training_mean"])
    )
    assert own < 0.07 and usual > 0.2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d | {"xy": 1000 * d["xy"]}, "the mesh of case 0 is unlike training's: its size"),
        (
            lambda d: d | {"a": d["a"][:, :-1]},
            r"`a` in the given arrays has shape \(2, 144\), but its mesh has 145",
        ),
        (
            lambda d: d | {"cells": np.stack([d["cells"], d["cells"] * 2])},
            "case 1 of `xy` .* is broken: cell",
        ),
        (lambda d: d | {"a": d["a"][:1].repeat(3, 0)}, "3 cases, but there are 2 meshes"),
        (
            lambda d: ragged(d, poisson_on_blobs(2, 3, 2)) | {"a": d["a"].repeat(2, 0)},
            "case 1 of `a` .* has 145 values, but its mesh has 41",
        ),
        (lambda d: without(d, "xy"), "no numeric array `xy`"),
    ],
)
def test_a_faulty_input_is_refused_by_name(blobs, change, message):
    with pytest.raises(UserError, match=message):
        blobs.load().sample(without(change(poisson_on_blobs(2, 3, 3)), "u"), draws=1)


@pytest.mark.parametrize("suffix", [".vtu", ".xdmf", ".msh"])
def test_mesh_files_are_drafted_read_and_written(suffix, tmp_path):
    (tmp_path / "cases").mkdir()
    for case in range(12):
        data = poisson_on_blobs(1, case, 2 + case % 2)
        fields = {"source": data["a"][0], "u": data["u"][0]}
        mesh = meshio.Mesh(np.pad(data["xy"][0], ((0, 0), (0, 1))), [("triangle", data["cells"])], fields)
        mesh.write(tmp_path / f"cases/run_{case}{suffix}", "gmsh22" if suffix == ".msh" else None)
    spec = draft(tmp_path / "cases", tmp_path / "spec.hsi").spec
    assert "space { D = mesh(2) }" in spec and 'x0 = field("source", axes = [sample, point])' in spec
    project = Project(tmp_path, spec + QUICK + "quantity total { Q = integral(x1) }", 2)
    inputs = tmp_path / f"cases/run_1?{suffix}"
    project.run("sample", "--input", inputs, "--output", tmp_path / f"out{suffix}", "--draws", 2)
    written, found = (
        meshio.read(tmp_path / f"out_0001{suffix}", "gmsh" if suffix == ".msh" else None),
        project.load().sample(inputs, draws=2),
    )
    np.testing.assert_allclose(written.points, mesh.points)
    np.testing.assert_array_equal(written.cells[0].data, data["cells"])
    np.testing.assert_allclose(written.point_data["samples_1"], found.samples[1, 1], rtol=1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["total"], found.quantities["total"])


@pytest.mark.parametrize(
    ("sensors", "own"),
    [("count = 20", False), ("sensors = [[0, 0], [0.4, 0], [0, -0.4], [-0.3, 0.3]]", True)],
)
def test_a_field_is_recovered_from_sensors(sensors, own, tmp_path):
    data = poisson_on_blobs(60, 1, 2) if own else poisson_on_one_mesh(60, 1, skfem.MeshTri.init_circle(2))
    project = Project(
        tmp_path, f'{ARRAYS}{QUICK}coupling {{ x1 = field("u"), x0 = observe(x1, {sensors}) }}', 20, **data
    )
    scores = project.scores()
    rows = (scores["mean"], scores["baselines"]["training_mean"])
    found, usual = (row["errors"]["u"]["rmse"]["value"] for row in rows)
    assert found < usual / 2
    if "sensors" in sensors:  # The readings may be a table.
        points = data["xy"][:1] if own else data["xy"]
        places = np.linalg.norm(
            points.reshape(-1, 1, 2) - [[0, 0], [0.4, 0], [0, -0.4], [-0.3, 0.3]], axis=-1
        ).argmin(0)
        given = {"u": data["u"][:1, places], "xy": points, "cells": data["cells"]}
        assert error(project.load().sample(given, draws=2).mean, data["u"][:1]) < 0.3


@pytest.mark.parametrize("own", [False, True])
def test_a_history_on_a_mesh_is_rolled_out(own, tmp_path):
    data = poisson_on_blobs(20, 1, 2) if own else poisson_on_one_mesh(20, 1, skfem.MeshTri.init_circle(2))
    data["u"] = data["u"][:, None] * 0.8 ** np.arange(12)[:, None]
    np.savez(tmp_path / "data.npz", **without(data, "a"))
    spec = draft(tmp_path / "data.npz", tmp_path / "spec.hsi").spec
    assert 'mesh(2, points = "xy", cells = "cells")' in spec and "lag = 1" in spec
    spec = spec.replace("point])", "point], transform = none)")  # The step is then linear.
    project = Project(tmp_path, spec + QUICK + "condition centre { Y = at(x1, [0, 0]), noise = 1e-4 }", 20)
    given = {"u": data["u"][:2, 0], "xy": data["xy"][:2] if own else data["xy"], "cells": data["cells"]}
    assert error(project.load().sample(given, draws=2, rollout=3).mean, data["u"][:2, 1:4]) < 0.02
    filtered = project.load().sample(given, draws=2, rollout=3, given={"centre": data["u"][:2, 1:4, 0]})
    np.testing.assert_allclose(filtered.mean[..., 0], data["u"][:2, 1:4, 0], atol=1e-3)
    assert project.scores()["rollout"]["steps"]


@pytest.mark.parametrize("kind", ["solid", "surface", "cloud"])
def test_parameters_and_fields_give_each_other_in_space(kind, tmp_path):
    solid, theta = skfem.MeshTet().refined(2), np.random.default_rng(0).uniform(1, 2, (60, 2))
    data = {"xy": solid.p.T, "cells": solid.t.T}
    if kind == "surface":
        disc = skfem.MeshTri.init_circle(3)
        data = {"xy": np.c_[disc.p.T, disc.p[0] ** 2], "cells": disc.t.T}
    data = without(data, "cells") if kind == "cloud" else data
    np.savez(tmp_path / "data.npz", **data, theta=theta, u=theta @ np.sin(2 * data["xy"].T[:2]))
    spec = draft(tmp_path / "data.npz", tmp_path / "spec.hsi").spec
    spec = spec.replace("# bridge", "bridge") if kind == "solid" else spec
    assert "mesh(3" in spec and ('cells = "cells"' in spec) == (kind != "cloud")
    project = Project(tmp_path, spec + QUICK, 30)
    u = theta[:4] @ np.sin(2 * data["xy"].T[:2])
    assert error(project.load().sample({"theta": theta[:4]}, draws=2).mean, u) < 1e-3
    if kind == "solid":
        assert error(project.load("inverse").sample({"u": u}, draws=2).mean, theta[:4]) < 1e-3
    assert kind == "surface" or project.scores()["mean"]


def test_fields_are_drawn_from_noise_on_a_mesh_in_a_file_of_its_own(tmp_path):
    data = poisson_on_one_mesh(100, 1, skfem.MeshTri.init_circle(2))
    meshio.Mesh(data["xy"], [("triangle", data["cells"])]).write(tmp_path / "disc.xdmf")
    spec = """space { D = mesh(2, data = file("disc.xdmf")) }
        coupling { data = file("data.npz"), x0 = gaussian, x1 = field("u") }"""
    project = Project(tmp_path, spec, 10, u=data["u"])
    draws = project.load().sample(draws=200).samples[0]
    assert draws[:, 0].std() == pytest.approx(data["u"][:, 0].std(), rel=0.3)
    assert project.scores()["samplers"]


def test_values_on_cells_and_a_scalar_come_back_by_name(tmp_path):
    (tmp_path / "cases").mkdir()
    for case in range(12):
        data = poisson_on_blobs(1, case, 2 + case % 2)
        cells, u = data["cells"], data["u"][0][data["cells"]].mean(1)
        blocks = [("line", cells[:2, :2]), ("triangle", cells)]
        fields = {"a": data["a"][0]}, {"u": [np.zeros(2), u]}
        meshio.Mesh(np.pad(data["xy"][0], ((0, 0), (0, 1))), blocks, *fields).write(
            tmp_path / f"cases/{case}.vtu"
        )
    assert 'field("u", axes = [sample, cell])' in draft(tmp_path / "cases", tmp_path / "spec.hsi").spec
    spec = """space { D = mesh(2) }
        u = field("u")
        drag = field("drag", axes = [sample], data = file("data.npz"))
        coupling { data = file("cases"), x0 = field("a"), x1 = [u, drag] }
        quantity area { Q = integral(step(u + 10)) }"""
    project = Project(tmp_path, spec + "\n" + QUICK, 2, drag=np.linspace(1, 2, 12))
    project.run(
        "sample", "--input", tmp_path / "cases/1?.vtu", "--output", tmp_path / "out.vtu", "--draws", 2
    )
    written, rest = meshio.read(tmp_path / "out_0001.vtu"), np.load(tmp_path / "out.npz")
    np.testing.assert_array_equal(written.cells[0].data, cells)
    assert written.cell_data["u_mean"][0].shape == u.shape and rest["drag_samples"].shape == (2, 2)
    np.testing.assert_allclose(rest["area"][1], Geometry(data["xy"][0], cells).weights.sum(), rtol=1e-5)


@pytest.mark.parametrize("shape", [(12,), (10, 9)])
def test_a_grid_gives_a_field_on_a_mesh_whichever_is_larger(shape, tmp_path, capsys):
    disc, random = skfem.MeshTri.init_circle(2), np.random.default_rng(0)
    amounts = random.standard_normal((60, 3))
    g, u = (
        np.tensordot(amounts, random.standard_normal((3, *shape)), 1),
        amounts @ np.r_[disc.p, disc.p[:1] ** 2],
    )
    spec = f"""space body {{ D = mesh(2, points = "xy", cells = "cells") }}
        space around {{ D = box({", ".join(map(str, shape))}) }}
        g = field("g", space = around)
        coupling {{ data = file("data.npz"), x0 = g, x1 = field("u", space = body) }}
        quantity moment {{ Q = integral(x*x1) }}
        quantity twice {{ Q = 2*g }}"""
    project = Project(tmp_path, spec + "\n" + QUICK, 2, g=g, u=u, xy=disc.p.T, cells=disc.t.T)
    found, weights = project.load().sample(g[-2:], draws=1), Geometry(disc.p.T, disc.t.T).weights
    assert error(found.mean, u[-2:]) < 1e-3
    np.testing.assert_allclose(found.quantities["moment"][:, 0], u[-2:] @ (disc.p[0] * weights), atol=1e-2)
    np.savez(new := tmp_path / "new.npz", g=g[-1:])
    project.run("sample", "--input", new, "--output", tmp_path / "out.vtu", "--draws", 1)
    assert error(meshio.read(tmp_path / "out.vtu").point_data["mean"], u[-1]) < 1e-3
    with pytest.raises(SystemExit), patch.object(Predictor, "write") as write:
        project.run("sample", "--input", new, "--output", tmp_path / "out.csv")
    assert "too many different axes for one table" in capsys.readouterr().err and not write.called


def test_unpaired_fields_on_one_mesh_are_matched_by_transport(tmp_path):
    data = poisson_on_one_mesh(60, 1, skfem.MeshTri.init_circle(2))
    more = "bridge { type = marginal }\nspace { H = L2(D) }\ncoupling { pairing = optimal_transport }\n"
    draws = Project(tmp_path, ARRAYS + A_TO_U + more, 2, **data).load().sample(data["a"], draws=1).samples
    assert draws[..., 0].std() == pytest.approx(data["u"][:, 0].std(), rel=0.4)
