"""A process's `Y`: formulas of its state, each number read at one time."""

import math
from dataclasses import dataclass, replace

import sympy
from sympy import Expr

from hsidsl import limits
from hsidsl.diagnostics import Span, fault
from hsidsl.model import arrays
from hsidsl.model.arithmetic import by_differential, substitute
from hsidsl.model.field_state import is_picked, state_field, words
from hsidsl.model.field_words import degree, refuse_steps
from hsidsl.model.formula import Formula, Value, t
from hsidsl.model.lists import leaves
from hsidsl.model.process import MOST_STEPS, Process
from hsidsl.model.space import Space
from hsidsl.model.state import MEAN, MOST_POINTS, numbered_like, shape_of
from hsidsl.model.term import Term


@dataclass(frozen=True)
class Readings(Formula):
    """`expr` is in the state's own symbols, whenever they are read."""

    times: tuple[Expr, ...] = ()  # of each number; `t` stands for any step

    # A formula over a field state, as one array with named constants. Then `expr` only numbers its values.
    over_fields: Expr | None = None
    affine: bool = False  # whether that is

    @property
    def any_time(self) -> bool:
        return t in self.times

    @property
    def linear(self) -> bool:
        if self.over_fields is not None:
            return self.affine
        numbers = leaves(self.expr)
        return all(by_differential(each, frozenset(each.free_symbols)) is not None for each in numbers)


def read_observation(term: Term, process: Process, space: Space | None) -> Readings:
    path = _Path(process)
    if space and (readings := _over_fields(term, path, space)):
        return readings
    formula = _joined(term, {"X": path.at, "T": process.horizon, "t": t, "mean": path.mean})
    numbers = [number.free_symbols for number in leaves(formula.expr)]
    times = _times(term, process, [[path.times.get(symbol) for symbol in symbols] for symbols in numbers])

    def timeless(value: Value) -> Value:
        if isinstance(value, list):
            return [timeless(item) for item in value]
        own = {symbol: path.plain[symbol] for symbol in value.free_symbols if symbol in path.plain}
        return substitute(value, own) if own else value

    obligations = tuple(replace(each, expr=timeless(each.expr)) for each in formula.obligations)
    plain = {"expr": timeless(formula.expr), "named": timeless(formula.named), "obligations": obligations}
    return Readings(**vars(formula) | plain, times=tuple(times))


def _times(term: Term, process: Process, numbers: list[list[Expr | None]]) -> list[Expr]:
    """Each number's one time, from those of its parts. None is that of a `t` which stands alone."""
    times: list[Expr] = []
    for read in map(set, numbers):
        if None in read:
            cure = "for a moving threshold, add a coordinate that follows it"
            raise fault("value", "`t` may appear in `Y` only as X(t)", term.span, cure)
        if not read:
            raise fault("value", "each number in `Y` must depend on X(T), or on X at another time", term.span)
        if len(read) > 1:
            cure = "list the readings, as in [X(0.5), X(T)], or add a coordinate that sums the path"
            raise fault("value", "each number in `Y` must be read at one time", term.span, cure)
        times += read
    if t in times and len(set(times)) > 1:
        raise fault("value", "X(t), at any time, cannot be listed with fixed times", term.span)
    if math.lcm(*((time / process.horizon).q for time in times if time != t)) > MOST_STEPS:
        message = f"no grid of up to {MOST_STEPS:,} even steps holds all these times"
        raise fault("limit", message, term.span, "round them")
    return times


def _over_fields(term: Term, path: "_Path", space: Space) -> Readings | None:
    """None if Y only picks points of the field, or its mean, as it may of any state."""

    def timed(arguments: list[Value], span: Span) -> Expr:
        path.at(arguments, span)
        return state_field(space, arguments[0])

    names, state = words(space) | {"T": path.process.horizon, "t": t}, state_field(space)
    items = leaves(term.formula(names | {"X": timed}).expr)
    times = _times(term, path.process, [_times_in(item) for item in items])
    formula = term.formula(names | {"X": lambda *_: state})
    if all(is_picked(item, space) for item in leaves(formula.expr)):
        return None
    exact, named = (arrays.in_a_row(value, term.span) for value in (formula.expr, formula.named))
    refuse_steps(exact, [state], term.span)
    counts = (math.prod(arrays.extent_of(item).axes) for item in items)
    each = tuple(time for time, count in zip(times, counts, strict=True) for _ in range(count))
    if len(each) > 4 * MOST_POINTS:
        raise limits.exceeded("`Y` has too many numbers", 4 * MOST_POINTS, term.span)
    numbered = numbered_like(arrays.extent_of(exact).axes, "Y")
    plain = vars(formula) | {"expr": numbered, "named": numbered}
    return Readings(**plain, times=each, over_fields=named, affine=degree(exact, state) == 1)


def _times_in(item: Expr) -> list[Expr | None]:
    steps = list(arrays.steps_of(item))
    alone = any(part.has(t) for part in (item, *(operand for step in steps for operand in step.operands)))
    return [*(step.settings[1] for step in steps if step.operation == "end"), *[None] * alone]


def _joined(term: Term, names: dict[str, Value]) -> Formula:
    """A list whose items differ in shape, such as [X(0.5), X(1)[0]], is their numbers in a row."""
    parts = [item.formula(names) for item in term.items()] if term.is_list() else []
    shapes = {shape_of(part.expr) for part in parts}
    if len(shapes) <= 1 and all(len(shape) < 2 for shape in shapes):
        return term.formula(names)
    return replace(
        parts[0],
        span=term.binding.span if term.binding else term.span,
        body=term.span,
        expr=leaves([part.expr for part in parts]),
        named=leaves([part.named for part in parts]),
        obligations=tuple(each for part in parts for each in part.obligations),
        constants={symbol: value for part in parts for symbol, value in part.constants.items()},
        helpers=tuple(dict.fromkeys(span for part in parts for span in part.helpers)),
    )


class _Path:
    """X(time) and its mean, with symbols of their own for each time before the end."""

    def __init__(self, process: Process) -> None:
        self.process, self.state = process, process.state
        self.entries = {process.horizon: self.state.entries}
        self.times = dict.fromkeys([*leaves(self.state.entries), MEAN], process.horizon)
        self.plain: dict[Expr, Expr] = {}

    def at(self, arguments: list[Value], span: Span) -> Value:
        if len(arguments) != 1 or isinstance(time := arguments[0], list):
            raise fault("type", "`X` takes one time", span, "for several, write [X(0.5), X(T)]")
        if time not in self.entries:
            if time != t:
                self._require_on_grid(time, span)
            self.entries[time] = self._timed(self.state.entries, time)
        return self.entries[time]

    def mean(self, arguments: list[Value], span: Span) -> Expr:
        if not arguments:
            raise fault("type", "`mean` takes a list", span)
        for time, entries in self.entries.items():
            if self.state.shape and arguments == [entries]:
                return MEAN if time == self.process.horizon else self._timed(MEAN, time)
        return sympy.Add(*leaves(arguments)) / len(leaves(arguments))

    def _timed(self, value: Value, time: Expr) -> Value:
        if isinstance(value, list):
            return [self._timed(item, time) for item in value]
        symbol = sympy.Symbol(f"{value.name} at {time}", real=True)
        self.times[symbol], self.plain[symbol] = time, value
        return symbol

    def _require_on_grid(self, time: Expr, span: Span) -> None:
        process = self.process
        if not (time.is_number and time.evalf().is_Float and 0 < time.evalf() <= process.horizon.evalf()):
            message = f"a path is observed after 0 and up to T = {float(process.horizon):g}"
            raise fault("value", message, span, "write such a time, or X(t) for an event at any time")
        if not (share := time / process.horizon).is_Rational:
            raise fault("value", "this time is on no grid of even steps", span, "write it as a share of T")
        if process.steps % share.q and not process.refined:
            cure = f"make `steps` a multiple of {share.q}" + ", or leave it out" * (not process.bridge)
            raise fault("value", f"this time falls between two of the {process.steps} steps", span, cure)
