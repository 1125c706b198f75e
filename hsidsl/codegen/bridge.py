"""A bridge program: the schedule and its derivatives, each sampler's drift, and the noise."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import sympy

from hsidsl.checks.analysis import Undecided, budget, is_zero
from hsidsl.checks.limits import derivative, drift_coefficient, drift_limits
from hsidsl.codegen import data, learning
from hsidsl.codegen.functions import define
from hsidsl.codegen.literals import Call, Code
from hsidsl.codegen.module import Module, quote
from hsidsl.model import Bridge, Coupling, Covariance, Formula, Network, Program, Sampler, Schedule, Space, t
from hsidsl.model.integrals import polynomial
from hsidsl.model.learning import ARCHITECTURES

_LETTERS = {"alpha": "α", "beta": "β", "gamma": "γ"}
_OPPOSITE = {"alpha": "β", "beta": "α", "gamma": "γ"}

_SUMMARY = """The interpolant, and the SDE that carries its law, are

    x_t = α(t) x0 + β(t) x1 + γ(t) z,        z ~ N(0, C)
    dX = (φ + c(t) η) dt + √(2ε) dW,         c = γ' - ε/γ

where W has covariance C, and the network gives φ and η, the conditional means of α' x0 + β' x1 and of z.
A sampler may run the SDE on a clock θ(t), which keeps c(θ)θ' bounded."""


def write(program: Program, module: Module) -> None:
    space, coupling, *_ = program.require(Space, Coupling, Bridge, Sampler)
    covariance, schedule, network = program.require(Covariance, Schedule, Network)
    module.summary = _SUMMARY

    module.section("The data")
    grid, pairs = data.grid(module, space), data.coupling(module, program, coupling)

    module.section("The noise")
    noise = {
        covariance.form: define(module, covariance.form, covariance.formula, _covariance_doc(covariance))
    }
    unit_variance = covariance.formula.proportional
    noise_name = module.assign(
        "COVARIANCE", module.call("space.Covariance", **noise, unit_variance=unit_variance)
    )

    reverse = schedule.reversed()
    if all(_same(getattr(schedule, key), getattr(reverse, key)) for key in _LETTERS):
        reverse = schedule
    bridges = {}
    for bridge in program.all(Bridge):
        oriented = reverse if bridge.given == "x1" else schedule
        prefix = "" if oriented is schedule else "reverse_"
        interpolant = _interpolant(module, oriented, prefix)
        if _same(oriented.gamma, schedule.gamma):
            oriented, prefix = schedule, ""
        module.section("The samplers, the default first")
        samplers = {
            each.name: _sampler(module, each, oriented.gamma, prefix) for each in program.all(Sampler)
        }
        bridges[bridge.name] = module.call(
            "bridges.Bridge",
            given=bridge.given,
            type=bridge.type,
            interpolant=interpolant,
            samplers=module.assign(f"{prefix}samplers".upper(), samplers),
        )

    training = learning.training(module, program)
    module.section("The program")
    whole = module.call(
        "bridges.BridgeProgram",
        name=program.name,
        folder=Code("HERE"),
        spec_folder=None if network.type in ARCHITECTURES else module.path(_folder_of(network, program)),
        grid=grid,
        space="shared" if space.shared else "product",
        coupling=pairs,
        covariance=noise_name,
        bridges=bridges,
        network=learning.network(module, program),
        training=training,
    )
    module.assign("PROGRAM", whole)


def _same(one: Formula, other: Formula) -> bool:
    with suppress(Undecided), budget():
        return is_zero(one.expr - other.expr)
    return False


def _folder_of(network: Network, program: Program) -> Path:
    """A user's module sits beside the spec that names it."""
    path = network.span_of("type").source.path
    return path.parent.resolve() if path else program.folder


def _covariance_doc(covariance: Covariance) -> str:
    if covariance.form == "kernel":
        return f"{quote(covariance.formula)}: the covariance of two points a distance r apart."
    return f"{quote(covariance.formula)}: C's eigenvalue at angular wave number k, where -Δ is k²."


def _interpolant(module: Module, schedule: Schedule, prefix: str) -> Code:
    module.section("The schedule, from x1 back to x0" if prefix else "The schedule")
    functions, derivatives = {}, {}
    for key in _LETTERS:
        formula = getattr(schedule, key)
        doc = f"{_OPPOSITE[key]}(1 - t), where {quote(formula)}" if prefix else None
        functions[key] = define(module, prefix + key, formula, doc, role=key)
    for key, letter in _LETTERS.items():
        name, doc = f"{key}_dot", f"{letter}'(t)" + (" of the reversed schedule" if prefix else "")
        # γ' is also c(t) for ε = 0.
        slope, role = (partial(drift_coefficient, epsilon=0), "c") if key == "gamma" else (_slope, name)
        derivatives[name] = define(module, prefix + name, getattr(schedule, key), doc, slope, role)
    call = module.call("bridges.Interpolant", **functions, **derivatives)
    return module.assign(f"{prefix}interpolant".upper(), call)


def _slope(expr: sympy.Expr) -> sympy.Expr:
    return derivative(expr, t)


def _sampler(module: Module, sampler: Sampler, gamma: Formula, prefix: str) -> Call:
    epsilon, rate, exact = sampler.epsilon, sampler.time_change, sampler.solver == "exponential"
    both = replace(gamma, constants={**gamma.constants, **epsilon.constants})
    coefficient = partial(drift_coefficient, epsilon=epsilon.named)
    time_change = limits = c = None
    if isinstance(rate, Formula):
        time_change = _time_change(module, sampler.name, rate)
    elif rate == "auto":
        doc = f"1 + |c(θ)| for {quote(epsilon)}. The automatic time change has θ' ∝ 1/slowness(θ)."
        name = f"{prefix}{sampler.name}_slowness"
        slowness = define(
            module, name, both, doc, lambda g: 1 + sympy.Abs(coefficient(g), evaluate=False), "slowness"
        )
        time_change = module.call("bridges.TimeChange", slowness=slowness)
    if not exact:
        doc = f"c(t) = γ' - ε/γ for {quote(epsilon)}"
        c = define(module, f"{prefix}{sampler.name}_c", both, doc, coefficient, role="c")
        if isinstance(rate, Formula):
            # Rounded, so that the text does not depend on a library's last digit.
            limits = tuple(
                float(f"{end:.12g}") + 0.0 for end in drift_limits(gamma.expr, epsilon.expr, rate.expr)
            )
    return module.call(
        "bridges.Sampler",
        solver=sampler.solver,
        epsilon=module.scalar(epsilon.named, epsilon.constants),
        steps=sampler.steps,
        start=sampler.start or ("noise" if exact else "zero"),
        time_change=time_change,
        c=c,
        limits=limits,
    )


def _time_change(module: Module, name: str, rate: Formula) -> Call:
    functions = {"rate": define(module, f"{name}_rate", rate, role="rate")}
    if (
        shape := polynomial(rate.expr, t)
    ) is not None and shape.degree() <= 8:  # beyond, the terms cancel badly
        area = shape.integrate()
        if area.eval(1) > 0:
            (order,), rest = area.terms_gcd()
            theta = sympy.Mul(t**order, rest.as_expr() / area.eval(1))
            doc = f"θ(t), from {quote(rate)} with θ(1) = 1"
            functions["theta"] = module.function(f"{name}_theta", theta, doc, {t: "t"}, role="theta")
    return module.call("bridges.TimeChange", **functions)
