"""A process is an Itô equation whose noise reaches what is observed, and each weight can be normalised."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import sympy
from flint import arb, arb_mat
from sympy import Expr, Rational

from hsidsl.checks.analysis import Function, Undecided, Witness, first, is_zero, number, sign
from hsidsl.checks.analysis.balls import ball, evaluate, excludes_zero
from hsidsl.checks.findings import OPERANDS, Failure, Finding, Rule, decide, defined, name_of
from hsidsl.checks.ranges import Ranges, landmarks, ranges_of, throughout
from hsidsl.checks.reach import unreached
from hsidsl.model import Block, Condition, Formula, Obligation, Process, Program, Score, Space, t
from hsidsl.model.arithmetic import substitute
from hsidsl.model.condition import s
from hsidsl.model.lists import leaves
from hsidsl.model.process import Coefficients
from hsidsl.model.state import COORDINATES, DISTANCE, IDENTITY, X

RULES = (
    Rule(
        "process_linear",
        "`dX` is a drift times `dt` plus a diffusion times `dB`.",
        "That is what an Itô equation is, and the compiler reads b and σ off it.",
        "Multiply each term by exactly one of `dt` and `dB`. `dB` already has variance dt.",
    ),
    Rule(
        "diffusion_nondegenerate",
        "σσᵀ is invertible at the start, and at every time before `T` if σ depends on time alone. Where σ "
        "leaves directions out altogether, the drift carries the noise to all that is observed.",
        "A bridge needs noise to steer by. Hörmander's brackets at the start prove that it arrives, and for "
        "a linear equation Kalman's rank decides. A `score` and `method = reference` divide each step by σ, "
        "so they need noise in every direction. σ may vanish in states that paths do not reach, as it does "
        "at 0 for geometric Brownian motion.",
        "Give each observed coordinate noise of its own, or couple it to one that has some.",
    ),
    Rule(
        "weight_normalisable",
        "β is nonnegative, and its integral over each [t, T] is finite and above 0.",
        "The score is an average of the future noise, so β is rescaled to integrate to 1 over [t, T].",
        "Keep β positive up to `T`, and let it grow more slowly than 1/s and 1/(T - s).",
    ),
)
LARGEST_EXPANDED = 4  # rows of a determinant that is written out
Values = dict[Expr, Expr]  # of symbols


def judge(program: Program) -> Iterator[Finding]:
    if not (process := program.one(Process)):
        return
    space = program.one(Space)
    if profile := process.state.profile:
        yield from unreal(process, profile, [{}], space)
    if equation := process.equation:
        starts = [start | values for start in _starts(process) for values in landmarks(ranges_of(process))]
        at_start = list(unreal(process, equation, starts, space, " at the start"))
        yield from at_start or _defined_over_time(process, equation)
        yield decide("process_linear", process, equation.span, partial(_linear, process, equation))
        if parts := process.coefficients():
            test = partial(_nondegenerate, program, process, parts)
            finding = decide("diffusion_nondegenerate", process, equation.span, test)
            yield replace(finding, unreal=bool(at_start) and finding.verdict == "undecided")
    for condition in program.all(Condition):
        for formula in (condition.observation, condition.given):
            if isinstance(formula, Formula):
                yield from unreal(condition, formula, [{}], space)
        if beta := condition.beta:
            yield defined(condition, beta, high=process.horizon)
            tests = [partial(_normalisable, beta, each, process.horizon) for each in leaves(beta.expr)]
            yield decide("weight_normalisable", condition, beta.span, partial(first, tests))


def _starts(process: Process) -> list[Values]:
    """The symbols' values at t = 0: once for a vector or a field, and for each number of a shape."""
    state = process.state
    if state.layout == "vector":
        return [{t: sympy.S.Zero, **dict(zip(leaves(state.entries), leaves(state.start), strict=True))}]
    return [{t: sympy.S.Zero, X: value} for value in dict.fromkeys(leaves(state.start))]


def _grid_points(space: Space) -> Iterator[Values]:
    lines = []
    for axis in space.axes:
        cells = max(axis.size - (axis.points == "nodes"), 1)
        offset = Rational(axis.points == "centres", 2)
        lines.append([axis.length * (i + offset) / cells for i in range(axis.size)])
    return (dict(zip(COORDINATES, point, strict=False)) for point in itertools.product(*lines))


def unreal(
    block: Block, formula: Formula, states: list[Values], space: Space | None, when: str = ""
) -> Iterator[Finding]:
    """Where paths go is not known, so a formula can be refuted at the states that are, but not proved."""

    def test(obligation: Obligation, state: Values) -> Failure | None:
        if not (witness := _outside_domain(substitute(obligation.expr, state), obligation.kind, space)):
            return None
        message = f"{name_of(formula)} has no real value{when}: {OPERANDS[obligation.kind]} {witness}"
        return Failure(
            message, help="start inside the equation's domain" if when else "", span=obligation.span
        )

    tests = (partial(test, *pair) for pair in itertools.product(formula.obligations, states))
    if (finding := decide("defined", block, formula.span, partial(first, tests))).verdict == "refuted":
        yield finding


def _outside_domain(operand: Expr, kind: str, space: Space | None) -> Witness | None:
    if not operand.free_symbols:
        allowed = {"radicand": (0, 1), "logarithm": (1,), "denominator": (-1, 1)}[kind]
        return None if sign(operand) in allowed else f"is {number(operand)}"
    # A zero at a grid point may do no harm, as in exp(-1/x).
    if space and kind != "denominator" and operand.free_symbols <= set(COORDINATES):
        for point in _grid_points(space):
            if (value := evaluate(operand, {axis: ball(at) for axis, at in point.items()})) < 0:
                place = ", ".join(f"{axis} = {number(at)}" for axis, at in point.items())
                return f"is {number(value, 3)} at {place}"
    return None


def _defined_over_time(process: Process, equation: Formula) -> Iterator[Finding]:
    """A proof only if no operation depends on the state."""
    timed = tuple(each for each in equation.obligations if each.expr.free_symbols <= {t})
    finding = defined(process, replace(equation, obligations=timed), high=process.horizon)
    if finding.failure or timed == equation.obligations:
        yield finding


def _linear(process: Process, equation: Formula) -> Failure | None:
    if process.coefficients():
        return None
    differentials = set(process.differentials)
    for line, offset in itertools.product(leaves(equation.expr), range(3)):
        symbols = sorted(line.free_symbols, key=str)
        point = {symbol: Rational(2 * i + 3 + 10 * offset**2, 2 * i + 11) for i, symbol in enumerate(symbols)}
        for factor in (0, 4, -2):
            scaled = point | {symbol: factor * point[symbol] for symbol in differentials & point.keys()}
            with contextlib.suppress(Undecided):
                if sign(substitute(line, scaled) - factor * substitute(line, point)):
                    claim = "is not linear in dt and dB" if factor else "has a term with neither dt nor dB"
                    hidden = any(symbol.name == "dt" for symbol in equation.constants)
                    cure = (
                        "your own `dt` hides the differential: remove it, and set `steps`" if hidden else ""
                    )
                    return Failure(f"dX {claim}", help=cure)
    raise Undecided("it is not written as a sum of terms that each have one factor dt or dB")


def _nondegenerate(program: Program, process: Process, parts: Coefficients) -> Failure | None:
    space, rows, ranges = program.one(Space), parts.diffusion, ranges_of(process)
    varied = {symbol: ends for symbol, ends in ranges.items() if any(e.has(symbol) for e in leaves(rows))}
    if not parts.pairwise and (gap := partial_noise(parts)):
        conditions = program.all(Condition)
        if len(rows) == 1 or process.manifold != "flat":
            return Failure(gap)
        if program.all(Score) or any(each.method == "reference" for each in conditions):
            return Failure(gap, help="a `score` and `method = reference` need noise in every direction")
        return unreached(process, parts, conditions)
    for values in landmarks(varied):
        fixed = [[substitute(entry, values) for entry in row] for row in rows] if values else rows
        failure = (
            _pairwise(process, fixed[0][0]) if parts.pairwise else _singular_somewhere(process, fixed, space)
        )
        if failure:
            where = ", ".join(f"{process.parameters[a].spelling} = {number(at)}" for a, at in values.items())
            return replace(failure, message=f"with {where}, {failure.message}") if values else failure
    if varied:
        _require_regular_throughout(process, rows, varied)
    return None


def partial_noise(parts: Coefficients) -> str | None:
    """Why σ leaves some direction out in every state, if it does."""
    rows = parts.diffusion
    if silent := [i for i, row in enumerate(rows) if all(entry == 0 for entry in row)]:
        return f"{f'X[{silent[0]}]' if len(rows) > 1 else 'the process'} has no noise"
    if len(rows[0]) < len(rows):
        return f"{len(rows)} coordinates cannot all be steered by {len(rows[0])} noises"
    if sum(any(entry != 0 for entry in column) for column in zip(*rows, strict=True)) < len(rows):
        return "some direction has no noise"
    with contextlib.suppress(Undecided):
        if len(rows) > 1 and any(map(is_zero, _determinant_factors(rows))):
            return "some direction has no noise"
    return None


def _singular_somewhere(process: Process, rows: list[list[Expr]], space: Space | None) -> Failure | None:
    starts = _starts(process)
    if space:
        start = substitute(rows[0][0], starts[0])
        points = _grid_points(space) if start.free_symbols else [{}]
        matrices = ([[substitute(start, point)]] for point in points)
    else:
        matrices = ([[substitute(entry, start) for entry in row] for row in rows] for start in starts)
    if any(map(_singular, matrices)):
        return Failure("the diffusion is singular at the start, so some direction has no noise")
    if set().union(*(entry.free_symbols for entry in leaves(rows))) == {t}:
        return _singular_later(_determinant_factors(rows), process)
    return None


def _require_regular_throughout(process: Process, rows: list[list[Expr]], ranges: Ranges) -> None:
    """The factors that hold no parameter have been judged already."""
    timed = sympy.Tuple(*leaves(rows)).free_symbols <= {t, *ranges}
    factors = [part for factor in _determinant_factors(rows) for part in sympy.Mul.make_args(factor)]
    for factor, start in itertools.product(factors, [{}] if timed else _starts(process)):
        if not factor.has(*ranges):
            continue
        factor = substitute(factor, start)
        box = {a: ends for a, ends in {**ranges, t: (sympy.S.Zero, process.horizon)}.items() if factor.has(a)}
        if factor.free_symbols - box.keys() or not throughout(box, partial(_never_zero, factor)):
            raise Undecided("its determinant cannot be told from 0 for some values of the parameters")


def _never_zero(expr: Expr, values: dict[Expr, arb]) -> bool:
    return excludes_zero(evaluate(expr, values))


def _singular_later(factors: list[Expr], process: Process) -> Failure | None:
    for factor in factors:
        function = Function(factor, t, 0, process.horizon)
        witness = function.vanishing() or next((f"is 0 at t = {number(z)}" for z in function.zeros()), None)
        if witness:
            return Failure(f"the diffusion is singular: its determinant {witness}")
    return None


def _determinant_factors(rows: list[list[Expr]]) -> list[Expr]:
    """Expressions of which one vanishes exactly where σσᵀ is singular."""
    matrix = sympy.Matrix(rows)
    if matrix.is_square and not all(any(rows[i][j] != 0 for i, j in half) for half in _triangles(len(rows))):
        return list(dict.fromkeys(matrix.diagonal()))
    if all(entry.is_Rational for entry in matrix):
        return [(matrix * matrix.T).to_DM().to_field().det() * sympy.S.One]
    if len(rows) > LARGEST_EXPANDED:
        raise Undecided(f"its determinant has more than {LARGEST_EXPANDED} rows")
    return [(matrix if matrix.is_square else matrix * matrix.T).det(method="laplace")]


def _triangles(size: int) -> tuple[list[tuple[int, int]], ...]:
    above = list(itertools.combinations(range(size), 2))
    return above, [(j, i) for i, j in above]


def _singular(rows: list[list[Expr]]) -> bool:
    matrix = arb_mat([[ball(entry) for entry in row] for row in rows])
    if excludes_zero((matrix * matrix.transpose()).det()):
        return False
    return not all(map(sign, _determinant_factors(rows)))


def _pairwise(process: Process, entry: Expr) -> Failure | None:
    points = process.state.start
    if not entry.has(IDENTITY) and len({tuple(point) for point in points}) < len(points):
        return Failure(
            "two landmarks coincide, so they share all their noise", help="add a multiple of `identity`"
        )
    size, start = len(points), substitute(entry, {t: sympy.S.Zero})
    balls, matrix = [[ball(x) for x in point] for point in points], arb_mat(size, size)
    for i, j in itertools.combinations_with_replacement(range(size), 2):
        squares = ((a - b) * (a - b) for a, b in zip(balls[i], balls[j], strict=True))
        distance = sum(squares, arb(0)).sqrt() if points[i] != points[j] else arb(0)
        matrix[i, j] = matrix[j, i] = evaluate(start, {DISTANCE: distance, IDENTITY: arb(int(i == j))})
    if not excludes_zero(matrix.det()):
        raise Undecided("its determinant at the start cannot be told from 0; add a multiple of `identity`")
    if entry.has(t) and not entry.has(DISTANCE):
        own, shared = (substitute(entry, {IDENTITY: value}) for value in (sympy.S.One, sympy.S.Zero))
        eigenvalues = [own + (size - 1) * shared] + [own - shared] * (size > 1)
        return _singular_later(eigenvalues, process)
    return None


def _normalisable(beta: Formula, weight: Expr, horizon: Expr) -> Failure | None:
    function, name = Function(weight, s, 0, horizon), name_of(beta)

    def negative() -> Failure | None:
        witness = function.not_positive(strict=False)
        return Failure(f"{name} is negative: it {witness}") if witness else None

    def infinite() -> Failure | None:
        witness = function.not_integrable()
        return Failure(f"{name} has an infinite integral: it {witness}") if witness else None

    def ends_early() -> Failure | None:
        witness = function.vanishing_on(function.pieces[-1])
        return Failure(f"{name} leaves no weight for the last steps: it {witness}") if witness else None

    return first([negative, infinite, ends_early])
