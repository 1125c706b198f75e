"""A bridge program: the schedule and its derivatives, each sampler's drift, and the noise."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import sympy

from hsidsl.checks.analysis import Undecided, budget, is_zero
from hsidsl.checks.calculus import derivative, drift_coefficient, drift_limits
from hsidsl.codegen import data, formulas, method
from hsidsl.codegen.functions import define
from hsidsl.codegen.literals import Call, Code
from hsidsl.codegen.module import Module, quote
from hsidsl.model import (
    Bridge,
    Coupling,
    Formula,
    Network,
    Program,
    Sampler,
    Schedule,
    Space,
    Training,
    t,
)
from hsidsl.model.integrals import polynomial
from hsidsl.model.learning import ARCHITECTURES
from hsidsl.model.named_spaces import is_named

_LETTERS = {"alpha": "α", "beta": "β", "gamma": "γ"}
_OPPOSITE = {"alpha": "β", "beta": "α", "gamma": "γ"}

_SUMMARY = """The interpolant, and the SDE that carries its law, are

    x_t = α(t) x0 + β(t) x1 + γ(t) z,        z ~ N(0, C)
    dX = (φ + c(t) η) dt + √(2ε) dW,         c = γ' - ε/γ

where W has covariance C. φ and η are the means of α' x0 + β' x1 and of z, given x_t and, on a conditional
bridge, x0."""
_OBJECTIVES = {
    "target": "The network learns the mean of each unknown end by least squares, and φ and η follow.",
    "velocity_denoiser": "The network learns φ and η by least squares.",
}
_EDITING = """Training and sampling call the functions below, so editing one changes the method. A run
remembers the loss that it was trained with. The checker's proofs hold only for what the compiler wrote."""
_CLOCKS = """Every solver but `exponential` runs the SDE on a clock θ(t), which keeps c(θ)θ' bounded. Where a
sampler has `limits`, they are those of c(θ)θ' at t = 0 and t = 1."""


def write(program: Program, module: Module) -> None:
    coupling, schedule, network, *_ = program.require(Coupling, Schedule, Network, Bridge, Sampler)
    space = program.one(Space)
    module.summary = _summary(program)

    module.section("The data")
    grid = data.host(module, program) if is_named(program) else data.grid(module, space)
    pairs = data.coupling(module, program, coupling)

    module.section("The noise")
    covariance = data.covariance(module, program) if space else data.white_noise(module)
    noise = module.assign("COVARIANCE", covariance)

    (training,) = program.require(Training)
    interpolants = _interpolants(module, program, schedule)
    weights = method.weights(module, program)
    bridges = _bridges(module, program, schedule, interpolants, method.losses(module, program, weights))
    questions = formulas.questions(module, program)
    module.program(
        "programs.BridgeProgram",
        program.name,
        spec_folder=None if network.type in ARCHITECTURES else module.path(_folder_of(network, program)),
        grid=grid,
        space="shared" if space and space.shared else "product",
        coupling=pairs,
        covariance=noise,
        bridges=bridges,
        network=module.settings("networks.Network", network),
        training=module.settings(
            "training.Training", training, **{"weight": None, "denoiser_weight": None} | weights
        ),
        **questions,
    )


def _summary(program: Program) -> str:
    (training,) = program.require(Training)
    paragraphs = [f"{_SUMMARY} {_OBJECTIVES[training.objective]}"]
    paragraphs.append(_EDITING)
    if any(bridge.given == "x1" for bridge in program.all(Bridge)):
        paragraphs.append("A bridge given x1 follows the same path backwards, so x0 and x1 change places.")
    if any(sampler.solver != "exponential" for sampler in program.all(Sampler)):
        paragraphs.append(_CLOCKS)
    return "\n\n".join(paragraphs)


def _interpolants(module: Module, program: Program, schedule: Schedule) -> dict[str, Code]:
    """A bridge given x1 runs the reversed schedule, which needs code of its own only where it differs."""
    reverse = schedule.reversed()
    same = {key: _same(getattr(schedule, key), getattr(reverse, key)) for key in _LETTERS}
    schedules = {"x0": (schedule, ""), "x1": (schedule, "") if all(same.values()) else (reverse, "reverse_")}
    (training,) = program.require(Training)
    sloped = training.objective != "target" or any(
        each.solver != "exponential" for each in program.all(Sampler)
    )
    ends = sorted({bridge.given for bridge in program.all(Bridge)})
    return {end: _interpolant(module, *schedules[end], sloped) for end in ends}


def _bridges(
    module: Module,
    program: Program,
    schedule: Schedule,
    interpolants: dict[str, Code],
    losses: dict[str, Code],
) -> dict[str, Call]:
    steps, reverse = method.steps(module, program), schedule.reversed().gamma
    module.section("The samplers, the default first")
    samplers = {}
    for end in interpolants:
        gamma, prefix = (
            (schedule.gamma, "") if end == "x0" or _same(schedule.gamma, reverse) else (reverse, "reverse_")
        )
        each = {
            s.name: _sampler(module, s, steps[s.solver], gamma, s.epsilon_from(end), prefix)
            for s in program.all(Sampler)
        }
        samplers[end] = module.assign(f"{prefix}samplers".upper(), each)
    return {
        bridge.name: module.call(
            "bridges.Bridge",
            given=bridge.given,
            type=bridge.type,
            interpolant=interpolants[bridge.given],
            loss=losses[bridge.name],
            samplers=samplers[bridge.given],
            calibration_step=steps["exponential"] if method.is_calibrated(program, bridge) else None,
        )
        for bridge in program.all(Bridge)
    }


def _same(one: Formula, other: Formula) -> bool:
    with suppress(Undecided), budget():
        return is_zero(one.expr - other.expr)
    return False


def _folder_of(network: Network, program: Program) -> Path:
    """A user's module sits beside the spec that names it."""
    path = network.span_of("type").source.path
    return path.parent.resolve() if path else program.folder


def _interpolant(module: Module, schedule: Schedule, prefix: str, sloped: bool) -> Code:
    module.section("The schedule, from x1 back to x0" if prefix else "The schedule")
    functions, derivatives = {}, {}
    for key in _LETTERS:
        formula = getattr(schedule, key)
        doc = quote(formula, _OPPOSITE[key] + "(1 - t), for {}") if prefix else None
        functions[key] = define(module, prefix + key, formula, doc, role=key)
    for key, letter in _LETTERS.items() if sloped else ():
        name, doc = f"{key}_dot", f"{letter}'(t)" + (" of the reversed schedule" if prefix else "")
        # γ' is also c(t) for ε = 0.
        slope, role = (partial(drift_coefficient, epsilon=0), "c") if key == "gamma" else (_slope, name)
        derivatives[name] = define(module, prefix + name, getattr(schedule, key), doc, slope, role)
    call = module.call("bridges.Interpolant", **functions, **derivatives)
    return module.assign(f"{prefix}interpolant".upper(), call)


def _slope(expr: sympy.Expr) -> sympy.Expr:
    return derivative(expr, t)


def _sampler(
    module: Module, sampler: Sampler, step: Code, gamma: Formula, epsilon: Formula, prefix: str
) -> Call:
    exponential, varies = sampler.solver == "exponential", epsilon.expr.has(t)
    if varies:
        coefficient = define(module, f"{prefix}{sampler.name}_epsilon", epsilon, role="epsilon")
    else:
        coefficient = module.scalar(
            epsilon.expr if epsilon.named.has(t) else epsilon.named, epsilon.constants
        )
    return module.call(
        "bridges.Sampler",
        step=step,
        solver=sampler.solver,
        epsilon=coefficient,
        steps=sampler.steps,
        # An ε(t) that starts from 0 might never make the noise that a start from zero lacks.
        start=sampler.start or ("noise" if exponential or varies else None),
        chooses_epsilon=sampler.chooses_epsilon or None,
        **({} if exponential else _drift(module, sampler, gamma, epsilon, prefix)),
    )


def _drift(module: Module, sampler: Sampler, gamma: Formula, epsilon: Formula, prefix: str) -> dict[str, Any]:
    """What the solvers that form c(t) need: c, the clock, and the limits of c(θ)θ'."""
    rate, name = sampler.time_change, prefix + sampler.name
    both = replace(gamma, constants={**gamma.constants, **epsilon.constants})
    coefficient = partial(drift_coefficient, epsilon=epsilon.named)
    c = define(module, f"{name}_c", both, quote(epsilon, "c(t) = γ' - ε/γ for {}"), coefficient, role="c")
    if isinstance(rate, Formula):
        # Rounded, so that the text does not depend on a library's last digit.
        limits = tuple(float(f"{end:z.12g}") for end in drift_limits(gamma.expr, epsilon.expr, rate.expr))
        return {"time_change": _time_change(module, sampler.name, rate), "c": c, "limits": limits}
    doc, symbol = "θ' = auto: the clock runs at a rate θ' ∝ 1/slowness(θ).", sympy.Symbol("c")
    slowness = module.function(
        f"{name}_slowness", 1 + sympy.Abs(symbol), doc, {symbol: f"{c}(t)"}, parameters=["t"], role="slowness"
    )
    return {"time_change": module.call("bridges.TimeChange", slowness=slowness), "c": c}


def _time_change(module: Module, name: str, rate: Formula) -> Call:
    functions = {"rate": define(module, f"{name}_rate", rate, role="rate")}
    shape = polynomial(rate.expr, t)
    if shape is not None and shape.degree() <= 8:  # beyond, the terms cancel badly
        area = shape.integrate()
        if area.eval(1) > 0:
            (order,), rest = area.terms_gcd()
            theta = sympy.Mul(t**order, rest.as_expr() / area.eval(1))
            doc = quote(rate, "θ(t), from {} and θ(1) = 1")
            functions["theta"] = module.function(f"{name}_theta", theta, doc, {t: "t"}, role="theta")
    return module.call("bridges.TimeChange", **functions)
