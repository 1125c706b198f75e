"""The conditions on the noise's covariance C: positive definite, and trace class."""

from collections.abc import Callable, Iterator
from functools import partial

import sympy
from sympy import Expr, S

from hsidsl.checks import globe, kernels, periodic_kernels
from hsidsl.checks.analysis import Function, Undecided, Witness, first
from hsidsl.checks.analysis.scales import BARELY_DIVERGENT, X, product, raised
from hsidsl.checks.analysis.series import steady_sign
from hsidsl.checks.findings import Failure, Finding, Rule, decide, defined, passes
from hsidsl.checks.gram import counterexample
from hsidsl.checks.lattice import Lattice
from hsidsl.model import Axis, Covariance, Formula, Program, Space, k, r
from hsidsl.model.covariance import Part
from hsidsl.model.named_spaces import spaces_in_use

RULES = (
    Rule(
        "trace_class",
        "The eigenvalues of C have a finite sum over every mode of the space.",
        "Otherwise the noise is not a function: its variance grows without limit as the grid is refined "
        "(Definition 1). For a kernel, k(0) must be finite, and so must its sum over a torus's periodic "
        "images, unless it has the torus's period.",
        "In d dimensions let the spectrum fall faster than k^-d, and keep it finite at k = 0 unless an axis "
        "has `basis = dirichlet`.",
    ),
    Rule(
        "positive_definite",
        "Every eigenvalue of C is positive, and no term of a sum has a negative one.",
        "A negative eigenvalue is no variance, and a zero one leaves a direction without noise "
        "(Definition 1). A spectrum is judged at every mode of the space. A kernel is proved by its exact "
        "Fourier transform, by complete monotonicity in r², by Askey's criterion, or as a sum, product or "
        "exponential of such kernels, and a periodic one as such a function of the chord. It is refuted by "
        "points whose Gram matrix has a certified negative eigenvalue. On a sphere r is the chord, so a "
        "kernel is proved in three dimensions, and the modes have k² = l(l + 1)/radius².",
        "Use `rbf(…)`, `matern(…)`, `exp(-(r/ℓ)^p)` with p ≤ 2, or a positive spectrum.",
    ),
)
Test = Callable[[Formula, Lattice], Failure | None]


def judge(program: Program) -> Iterator[Finding]:
    if (covariance := program.one(Covariance)) is None:
        return
    spaces = spaces_in_use(program)
    for part in covariance.parts:
        if lengths := periodic_kernels.periods(part, spaces):
            yield from _judge_periodic(covariance, part.formula, lengths)
        else:
            yield from _judge_part(covariance, part, spaces)


def _judge_periodic(covariance: Covariance, formula: Formula, lengths: list[Expr]) -> Iterator[Finding]:
    def test(question: Callable[[Expr, Expr], Witness | None], claim: str) -> Failure | None:
        witness = first(partial(question, formula.expr, length) for length in lengths)
        return Failure(f"{claim} {witness}") if witness else None

    yield defined(covariance, formula, high=lengths[0])
    for rule, question, claim in (
        ("trace_class", periodic_kernels.unbounded, "the kernel is not finite: it"),
        ("positive_definite", periodic_kernels.flaw, "the kernel is not positive definite:"),
    ):
        yield decide(rule, covariance, formula.span, partial(test, question, claim))


def _judge_part(covariance: Covariance, part: Part, spaces: list[Space]) -> Iterator[Finding]:
    formula = part.formula
    any_box = [Lattice((Axis(2, "neumann", "nodes", S.One),) * dimension) for dimension in (1, 2, 3)]
    ordered = sorted(spaces, key=lambda space: space.dimension)
    lattices = [globe.lattice_of(space, part.measured(space.axes)) for space in ordered] or any_box
    definite = _not_definite if len(covariance.parts) == 1 else partial(_no_term, covariance.parts)
    if part.form == "kernel":
        widest = [2 * space.sphere.radius for space in spaces if space.sphere and len(spaces) == 1]
        yield defined(covariance, formula, high=widest[0] if widest else S.Infinity)
    else:
        for lattice in lattices if spaces else lattices[-1:]:
            yield defined(covariance, formula, high=S.Infinity, search=partial(_outside_domain, lattice))
    for rule, test in (("trace_class", _infinite_trace), ("positive_definite", definite)):
        for some in [[lattice] for lattice in lattices] if spaces else [lattices]:
            yield decide(rule, covariance, formula.span, partial(_in_each, test, formula, some))


def _in_each(test: Test, formula: Formula, lattices: list[Lattice]) -> Failure | None:
    failures = [test(formula, lattice) for lattice in lattices]
    if any(failures) and not all(failures):
        raise Undecided("it depends on the dimension, so the spec needs a `space`")
    return failures[0]


def _outside_domain(lattice: Lattice, operand: Function, kind: str) -> Witness | None:
    negative = lattice.not_positive(operand, strict=False) if kind != "denominator" else None
    return negative or (lattice.vanishing(operand) if kind != "radicand" else None)


def heavy_tail(function: Function, dimension: int) -> Witness | None:
    """Its decay, if too slow to sum over a lattice, whose shell at distance 1/x holds x^(1 - d) points."""
    germ = function.end(1)
    if germ.below(product(BARELY_DIVERGENT, raised(X, dimension + 1))):
        return None
    steady_sign(germ.lead()[1])  # else the lattice might meet only its zeros
    return f"behaves {function.growth(germ)}"


def _infinite_trace(formula: Formula, lattice: Lattice) -> Failure | None:
    if formula.variable == r and isinstance(lattice, globe.Degrees):
        witness = periodic_kernels.unbounded(formula.expr, 2 * lattice.radius)
        return Failure(f"the kernel is not finite: it {witness}") if witness else None
    function, dimension = Function(formula.expr, formula.variable, 0, S.Infinity), len(lattice.axes)
    if formula.variable == r:
        periodic = sum(axis.basis == "fourier" for axis in lattice.axes)
        if not function.end(0).bounded():
            return Failure(
                f"the noise's variance k(0) is infinite: k grows {function.growth(function.end(0))}"
            )
        if periodic and (witness := heavy_tail(function, periodic)):
            cure = (
                f"on a torus it must fall faster than r^-{periodic}, or repeat with the length L of every "
                "axis, as functions of sin(pi*r/L)^2 do; or give a `spectrum(k)`"
            )
            return Failure(f"the kernel's sum over periodic images is infinite: it {witness}", help=cure)
        return None
    witness = first([partial(lattice.pole, function), partial(heavy_tail, function, dimension)])
    if not witness:
        return None
    message = f"the eigenvalues of C have no finite sum in {dimension}D: the spectrum {witness}"
    return Failure(message, help=_usual_spectrum(lattice))


def _not_definite(formula: Formula, lattice: Lattice) -> Failure | None:
    if formula.variable == k:
        witness = lattice.not_positive(Function(formula.expr, k, 0, S.Infinity))
        message = f"C is not positive definite: its eigenvalue {witness}"
        return Failure(message, help=_usual_spectrum(lattice)) if witness else None
    if witness := _kernel_flaw(formula.expr, lattice):
        gaussian = sympy.exp(-50 * r**2)
        cure = "write C = rbf(length = 0.1)" if passes(partial(_kernel_flaw, gaussian, lattice)) else ""
        return Failure(f"the kernel is not positive definite: {witness}", help=cure)
    return None


def _no_term(parts: tuple[Part, ...], formula: Formula, lattice: Lattice) -> Failure | None:
    """Each term of a sum is drawn by itself. One may leave a mode without noise if another does not."""
    if formula.variable == k:
        witness = lattice.not_positive(Function(formula.expr, k, 0, S.Infinity), strict=False)
        witness = witness and f"its eigenvalue {witness}"
    else:
        witness = _kernel_flaw(formula.expr, lattice, strict=False)
    if witness:
        cure = "give each kernel a positive multiple"
        return Failure(f"a term of C is no covariance by itself: {witness}", help=cure)
    if not any(passes(partial(_has_gap, part.formula, lattice)) for part in parts):
        raise Undecided("none of its terms is positive at every wave number")
    return None


def _has_gap(formula: Formula, lattice: Lattice) -> bool:
    """Whether it may be zero or less at some wave number, of whichever space."""
    if formula.variable == r:
        dimension = len(lattice.axes) + isinstance(lattice, globe.Degrees)  # A chord is a distance in space.
        return not kernels.is_definite(formula.expr, dimension, periodic=True)
    spectrum = Function(formula.expr, k, 0, S.Infinity)
    return bool(spectrum.not_positive() or spectrum.end(0).below(()))


def _kernel_flaw(kernel: Expr, lattice: Lattice, strict: bool = True) -> Witness | None:
    if isinstance(lattice, globe.Degrees):
        return globe.kernel_flaw(kernel, lattice.radius, strict)
    dimension, periodic = len(lattice.axes), [axis.basis == "fourier" for axis in lattice.axes]
    if kernels.is_definite(kernel, dimension, any(periodic)):
        return None
    if all(periodic) and (spectrum := kernels.transform(kernel, dimension)) is not None:
        witness = lattice.not_positive(Function(spectrum, k, 0, S.Infinity), strict)
        return f"its eigenvalue {witness}" if witness else None
    if witness := counterexample(kernel, lattice.axes):
        return witness
    if not kernels.in_cosines(kernel).replace(sympy.cos, lambda _: sympy.Dummy()).has(r):
        raise Undecided(
            "a periodic kernel needs a torus as long as its period, or a factor such as exp(-r^2)"
        )
    raise Undecided(
        "it belongs to no family that the checker knows. Numerical evidence, not a proof: "
        "no grid of points that was tried has a negative Gram matrix"
    )


def _usual_spectrum(lattice: Lattice) -> str:
    exponent = len(lattice.axes) // 2 + 1
    function = Function((9 + k**2) ** -exponent, k, 0, S.Infinity)
    tests = partial(lattice.not_positive, function), partial(heavy_tail, function, len(lattice.axes))
    return f"write C ∝ (9 - Δ)^(-{exponent})" if passes(*tests) else ""
