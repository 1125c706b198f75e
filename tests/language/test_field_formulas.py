"""Formulas over fields, compiled and run on data, against NumPy and against calculus."""

import numpy as np
import pytest
import torch
from language.reading import DATA, faults, model, program
from scipy import special

from hsidsl import compiler
from hsidsl.checks.explain import explain_program
from hsidsl.diagnostics import Source
from hsidsl.runtime import data
from hsidsl.runtime.data.transforming import find_transforms, transformed
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.questions import Questions

PLANE = """
k = field("k")
p = field("p")
u = field("u")
a = field("a")
space { D = box(9, length = 2) × torus(8) }
coupling { data = file("d.npz"), x0 = [k, a], x1 = [p, u] }
"""
X, Y = np.meshgrid(np.linspace(0, 2, 9), np.arange(8) / 8, indexing="ij")
WEIGHTS = np.where((X == 0) | (X == 2), 0.5, 1) / 32


def asked(folder, text, **arrays):
    """The spec's quantities and conditions, joined to these training data."""
    np.savez(folder / "d.npz", **arrays)
    found = model(text.replace("d.npz", (folder / "d.npz").as_posix()), folder)["PROGRAM"]
    dataset = data.load(found.coupling, found.grid)
    sides = transformed(dataset, find_transforms(dataset, [], ["x1"])).sides
    return Questions.about(sides, found.quantities, found.conditions)


def evaluated(folder, text, formulas, **arrays):
    blocks = "".join(f"quantity q{i} {{ Q = {formula} }}\n" for i, formula in enumerate(formulas))
    quantities = asked(folder, text + blocks, **arrays).quantities.values()

    def values(x0, x1):
        ends = [None if end is None else torch.as_tensor(end) for end in (x0, x1)]
        return {formula: each.value(*ends) for formula, each in zip(formulas, quantities, strict=True)}

    return values


def plane_data(count=12):
    random = np.random.default_rng(0)
    k, p = random.normal(size=(2, count, 9, 8))
    return {"k": k, "p": p, "u": random.normal(size=(count, 9, 8, 2)), "a": random.normal(size=count)}


def ends(k, p, u, a):
    return np.stack([k, a[:, None, None] + 0 * k], -1), np.concatenate([p[..., None], u], -1)


def test_each_word_gives_what_numpy_does(tmp_path):
    k, p, u, a = (arrays := plane_data()).values()
    total = (p * WEIGHTS).sum((1, 2))
    blocks = (p * WEIGHTS)[:, :, :].reshape(-1, 3, 3, 2, 4).sum((2, 4)) / WEIGHTS.reshape(3, 3, 2, 4).sum(
        (1, 3)
    )
    expected = {
        "p[3, -1] + x1[0, 0, 2]": p[:, 3, -1] + u[:, 0, 0, 1],
        "p[0:4, :]": p[:, :4],
        "integral(p)": total,
        "mean(p)": total / 2,
        "integral(p[0, :])": p[:, 0].mean(1),
        "integral(p[:, 1])": np.trapezoid(p[:, :, 1], X[:, 0]),
        "[sum(p), min(p), max(abs(p))]": np.stack([p.sum((1, 2)), p.min((1, 2)), abs(p).max((1, 2))], 1),
        "blocks(p, [3, 4])": blocks,
        "mean(blocks(p, 4))": total / 2,
        "at(p, [[0.25, 0.5], [0.125, 15/16]])": np.stack([p[:, 1, 4], p[:, :2, ::7].mean((1, 2))], 1),
        "at(u, [2, 0]) - [1, 2]": u[:, 8, 0] - [1, 2],
        "max(u)": u.max((1, 2)),
        "max(max(u)) * a": u.max((1, 2, 3)) * a,
        "max(p, k, 0)": np.maximum(np.maximum(p, k), 0),
        "integral(x*y*p)": (X * Y * p * WEIGHTS).sum((1, 2)),
        "mean(step(p - 1))": ((p > 1) * WEIGHTS).sum((1, 2)) / 2,
        "sum(p/p) + p[0, 0]": 72 + p[:, 0, 0],
        "V'(p) + V(mean(k))": 3 * p**2 + ((k * WEIGHTS).sum((1, 2), keepdims=True) / 2) ** 3,
        "[[1, 2, 3], [0, 1, 0]] * p[0:3, 0]": p[:, :3, 0] @ np.array([[1, 2, 3], [0, 1, 0]]).T,
        "sqrt(sum([u[:, :, 0], u[:, :, 1]]^2))": np.hypot(u[..., 0], u[..., 1]),
        "∇(p)[0]": np.gradient(p, 0.25, axis=1, edge_order=2),
        "∇p[1, 2, 3]": (p[:, 2, 4] - p[:, 2, 2]) * 4,
        "sum(u*[2, 3]) + sum([1, 2]*p)": u @ [2, 3] + 3 * p,
        "div(u) - div(u*[1, 0]) - sum([0, 1]*∇(u[:, :, 1])) + p": p,
        "([[0, 2], [0, 0]]*a*∇(p))[0]": (np.roll(p, -1, 2) - np.roll(p, 1, 2)) * 8 * a[:, None, None],
        "a[2, 3] + integral(a)": 3 * a,
    }
    found = evaluated(tmp_path, PLANE + "V(s) = s^3\n", expected, **arrays)(*ends(**arrays))
    for formula, values in expected.items():
        np.testing.assert_allclose(found[formula], values, atol=1e-12, err_msg=formula)


def test_a_formula_means_the_same_at_any_resolution(tmp_path):
    formulas = ["p[4, 2]", "sum(p)", "blocks(p, 3)", "p[0:2] * x[0:2]", "max(abs(Δ(p) - k))"]
    formulas.append("max(abs(div(∇(p)) - k)[2:7])")
    values = evaluated(tmp_path, PLANE, formulas, **plane_data())

    def on(refinement):
        x, y = np.meshgrid(np.linspace(0, 2, 8 * refinement + 1), np.arange(8 * refinement) / 8 / refinement)
        p = (np.exp(x) * (2 + np.cos(2 * np.pi * y))).T[None]
        k = p - (np.exp(x) * 4 * np.pi**2 * np.cos(2 * np.pi * y)).T
        return values(*ends(k, p, np.stack([p, p], -1), np.ones(1)))

    coarse, fine, finer = on(1), on(4), on(8)
    for formula in formulas[:4]:
        torch.testing.assert_close(fine[formula], coarse[formula])
    for formula in formulas[4:]:
        assert fine[formula] / finer[formula] == pytest.approx(4, abs=0.2), formula


def test_gaps_are_skipped_but_undefined_values_are_not(tmp_path):
    arrays = plane_data()
    arrays["p"][:, 3:5, :3] = np.nan
    formulas = ["mean((p - mean(p))^2) + integral(sum(∇(p)^2))", "∇(p)[0]", "at(p, [[0.75, 0], [0.6, 0]])"]
    values = evaluated(tmp_path, PLANE, [*formulas, "mean(log(p))"], **arrays)
    arrays["p"][:] = X**2 - 1  # the mask comes from training, whatever a draw holds there
    x0, x1 = map(torch.tensor, ends(**arrays))
    energy, slope, readings, undefined = values(x0, x1.requires_grad_()).values()
    land = (X >= 0.75) & (X <= 1) & (Y < 0.3)
    np.testing.assert_allclose(slope[0].detach(), np.where(land, np.nan, 2 * X), atol=1e-12)
    np.testing.assert_allclose(readings[0].detach(), [np.nan, -0.75])
    (gradient,) = torch.autograd.grad(energy.sum(), x1)
    assert undefined.isnan().all() and gradient.isfinite().all() and gradient[0, ~land, 0].all()


def test_vectors_lines_cubes_and_angles(tmp_path):
    random = np.random.default_rng(0)
    pairs = 'coupling { data = file("d.npz"), x0 = gaussian, x1 = field("u") }\n'
    v, line, cube = (random.normal(size=(12, *shape)) for shape in [(3,), (3,), (3, 4, 5)])
    cases = [
        ("", v, v[:, None], "sum([1, 2, 3]*x1) + mean(x1[0:2]) + max(x1)", v @ [1.5, 2.5, 3] + v.max(1)),
        ("", v, v[:, None], "[[1, 0, 1], [0, 2, 0]]*x1", v @ np.array([[1, 0, 1], [0, 2, 0]]).T),
        ("torus(3)", line, line[..., None], "[1, 2, 3]*x1 + at(x1, 1)", [1, 2, 3] * line + line[:, :1]),
        ("torus(3)", line, line[..., None], "∇(x1)[0]", 1.5 * (line[:, 1] - line[:, 2])),
        (
            "torus(3, 4, 5)",
            cube,
            cube[..., None],
            "mean(z*x1[:, :, :])",
            (cube * np.arange(5) / 5).mean((1, 2, 3)),
        ),
    ]
    for domain, stored, x1, formula, expected in cases:
        space = f"space {{ D = {domain} }}\n" if domain else ""
        found = evaluated(tmp_path, space + pairs, [formula], u=stored)(None, x1)[formula]
        np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=formula)

    text = (
        "space { D = box(3) }\n"
        + pairs.replace('"u"', '"u", period = 360')
        + "condition c { Y = at(x1, 0.25) }"
    )
    condition = asked(tmp_path, text, u=random.uniform(0, 360, (12, 3))).conditions["c"]
    assert condition.observe(None, torch.tensor([[[340.0], [10], [0]]])) == pytest.approx(355)
    assert not condition.affine


def test_what_only_the_data_can_refute_is_named(tmp_path):
    arrays = plane_data()
    for formula, cause in [
        ("p[0, 0, 1]", "channel 1"),
        ("x1*u", "2 channels with 3"),
        ("[p, u]", "differ"),
        ("div(x1)", "needs 2 channels"),
        ("[[1, 2], [3, 4]]*mean(p)", "give 1"),
    ]:
        with pytest.raises(UserError, match=f"quantity `q0` does not fit the data.*{cause}"):
            evaluated(tmp_path, PLANE, [formula], **arrays)(*ends(**arrays))


def test_y_is_affine_exactly_where_its_second_differences_vanish(tmp_path):
    formulas = ["mean(k*p)", "at(Δ(p), [1, 0])/exp(a)", "blocks(p, 2)^2 + k[0, 0]", "max(p) - 2*mean(k)"]
    formulas += ["div(k*∇(p)) + 1", "[p[0, 0], sum(x*u[:, :, 1])*p[1, 1]]", "abs(p)*k", "p/mean(p)", "k^p"]
    blocks = "".join(f"condition c{i} {{ Y = {formula} }}\n" for i, formula in enumerate(formulas))
    arrays = plane_data()
    arrays["k"] = abs(arrays["k"])
    x0, x1 = map(torch.tensor, ends(**arrays))
    for formula, condition in zip(
        formulas, asked(tmp_path, PLANE + blocks, **arrays).conditions.values(), strict=True
    ):
        for end in condition.observe.reads:
            x = (x0 if end == "x0" else x1)[:2]
            line, held = torch.stack([x[0], x.mean(0), x[1]]), (x1 if end == "x0" else x0)[[0, 0, 0]]
            y = condition.observe(*((line, held) if end == "x0" else (held, line)))
            assert (end in condition.affine) == torch.allclose(y[0] + y[2], 2 * y[1]), (formula, end)


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ("quantity q { Q = p[9, 0] }", "from 0 to 8"),
        ("quantity q { Q = p[0, 0, 0, 0] }", "4 indices"),
        ("quantity q { Q = p[0:4] + p }", "4 × 8 values"),
        ("quantity q { Q = at(p, [[3, 0]]) }", "outside the space"),
        ("quantity q { Q = at(p, [0.1, 0.2, 0.3]) }", "positions in a 2D space"),
        ("quantity q { Q = at(p, [mean(p), 0]) }", "fixed numbers"),
        ("quantity q { Q = ∇(p[0:4]) }", "takes a whole field"),
        ("quantity q { Q = div([p, p, p]) }", "a field for each"),
        ("quantity q { Q = ∇·∇(p) }", "is a function"),
        ("quantity q { Q = integral(at(p, [[0, 0], [1, 0]])) }", "a slice or blocks"),
        ("quantity q { Q = blocks(p, 10) }", "a block's side"),
        ("quantity q { Q = [p, mean(p)] }", "holds both"),
        ("quantity q { Q = mean(x) }", "must depend on x0, x1"),
        ("quantity q { Q = z*p }", "`z` is not defined"),
        ('quantity q { Q = mean(field("w")) }', "neither x0 nor x1"),
        ("V(s) = max(s)\nquantity q { Q = V'(p) }", "number by number"),
        ("quantity mean { Q = p }", "already use the name"),
        ("quantity q { Q = max(p), above = 2, below = 1 }", "both above and below"),
        ("condition c { Y = mean(k) }", "does not depend on x1"),
        ("condition c { Y = mean(step(p)) }", "no slope"),
        ("condition c { Y = p[0:3, 0], noise = [1, 2] }", "`Y` has 3 values"),
        ("condition c { Y = p[0, 0], noise = -1 }", "0 or more"),
        ("condition c { Y = p[0, 0], weight = first }", "no key `weight`"),
        ("condition c { }", "needs `Y`"),
        ("coupling { x0 = gaussian }\nquantity q { Q = x0 + x1 }", "Gaussian noise"),
    ],
)
def test_a_bad_formula_is_refused_with_its_cause(block, cause):
    (error,) = [each for each in faults(PLANE + block) if each.severity == "error"]
    assert cause in error.message


def test_an_unreal_constant_is_refuted_and_explain_tells_each_direction():
    findings = compiler.check(Source("a.hsi", PLANE + "quantity q { Q = mean(p/0) }"))[1]
    assert [each.rule for each in findings.diagnostics] == ["defined"]
    both = "bridge forward { }\nbridge inverse { given = x1 }\ncondition c { Y = mean(p*exp(k)) }"
    page = explain_program(program(PLANE + both))
    assert "is affine in x1, which bridge `forward`" in page and "not known to be affine in x0" in page


def test_a_processes_drift_takes_the_same_words():
    text = "c = 3\nspace { D = box(9, length = 2) × torus(8) }\ncondition { }\nprocess { X0 = 0, dX = %s }"
    drift = "(Δ(X) - X*∇(X)[0] + t*integral(c*x*X^2) - mean(X) + X[1, 2] + 0*y)*dt + dB"
    names, p = model(text % drift), plane_data(3)["p"]
    lone = 0.5 * (3 * X * p**2 * WEIGHTS).sum((1, 2)) - p.mean((1, 2)) + p[:, 1, 2]
    expected = lone[:, None, None] - p * np.gradient(p, 0.25, axis=1, edge_order=2)
    fields = torch.tensor(p)
    found = names["drift"](torch.tensor(0.5), fields) - names["laplacian"](fields, names["GRID"])
    np.testing.assert_allclose(found, expected, atol=1e-10)
    assert "derivative(X, 0)" in explain_program(program(text % drift))
    for equation, cause in [
        ("dB - mean(dB)", "stays outside"),
        ("max(X)*dB", "drift"),
        ("X[0]*dt", "whole field"),
    ]:
        assert cause in faults(text % equation)[0].message


def test_a_processes_y_takes_the_same_words_at_any_times():
    text = "c = 3\nspace { D = box(9, length = 2) × torus(8) }\nprocess { X0 = 0, dX = dB, steps = 4 }\n"
    p = plane_data(3)["p"]
    wells, total = np.stack([p[:, 1, 4], p[:, 8, 0]], 1), (X * p * WEIGHTS).sum((1, 2))
    for formula, expected, linear, times in [
        ("max(X(T)^2)", (p**2).max((1, 2)), False, None),
        ("∇(X(0.5))[0]", np.gradient(p, 0.25, axis=1, edge_order=2), True, 0.5),
        (
            "[at(X(0.5), [[0.25, 0.5], [2, 0]]), integral(c*x*X(T))]",
            np.c_[wells, 3 * total],
            True,
            (0.5, 0.5, 1),
        ),
    ]:
        (condition,) = model(spec := f"{text}condition {{ Y = {formula}, noise = 0.1 }}")[
            "CONDITIONS"
        ].values()
        np.testing.assert_allclose(condition.observe(torch.tensor(p)), expected, atol=1e-12)
        assert (bool(condition.linear), condition.times) == (linear, times)
    assert "integral(" in explain_program(program(spec))
    for formula, cause in [
        ("max(X(T) - X(0.5))", "one time"),
        ("mean(t*X(t))", "only as X(t)"),
        ("sum(step(X(T)))", "slope"),
    ]:
        assert cause in faults(f"{text}condition {{ Y = {formula} }}")[0].message


def test_the_hyperbolic_and_other_functions_go_element_by_element(tmp_path):
    exact = {"sinh": np.sinh, "cosh": np.cosh, "asinh": np.arcsinh, "atan": np.arctan, "erf": special.erf}
    a, u = np.random.default_rng(0).normal(size=(2, 12, 8))
    found = evaluated(tmp_path, DATA, [f"{f}(x1)/{f}(0.7)" for f in exact], a=a, u=u)(None, u[..., None])
    for values, function in zip(found.values(), exact.values(), strict=True):
        np.testing.assert_allclose(values, function(u) / function(0.7), rtol=1e-5)
