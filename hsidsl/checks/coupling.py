"""Whether the coupling agrees with itself and with the other blocks, as far as the spec alone tells."""

import math
from collections.abc import Iterator
from functools import partial

from hsidsl.checks.findings import Failure, Finding, Rule, refutations
from hsidsl.checks.spaces import channels_of
from hsidsl.model import Bridge, Coupling, Field, Observe, Problem, Program, Space
from hsidsl.model.named_spaces import space_of

RULES = (
    Rule(
        "coupling_consistent",
        "The coupling's keys do not contradict each other, the space, a bridge, or the sizes of a built-in "
        "problem.",
        "Some faults show whatever the files hold: more readings than points, a `slice` that leaves too few, "
        "a `lag` with no axis of time, or a `split` of more cases than a problem has. No file is opened, so "
        "this rule is reported only when it fails.",
        "The message names the key to change.",
    ),
)
# The side on which each built-in problem in 2D is solved. Every other size is a stride of that.
SOLVED_SIZES = {"darcy_2d": 128, "navier_stokes": 128, "kolmogorov": 64}
FEWEST_POINTS, FEWEST_SAMPLES = 4, 3


def judge(program: Program) -> Iterator[Finding]:
    for coupling in program.all(Coupling):
        tests = [partial(_unusable_bridge, coupling, bridge) for bridge in program.all(Bridge)]
        tests.append(partial(_lone_angle, coupling, program.one(Space)))
        tests += [partial(_too_many_readings, coupling, program), partial(_too_few_cases, coupling)]
        for field in (*coupling.source_fields, *coupling.x1):
            problem, space = field.data or coupling.data, space_of(field, program)
            tests.append(partial(_misplaced, field, space))
            if isinstance(problem, Problem) and space:
                tests.append(partial(_unsolved, problem, field, space, coupling))
        tests.append(partial(_timeless, coupling))
        for test in tests:
            yield from refutations("coupling_consistent", coupling, coupling.span, test)


def _unusable_bridge(coupling: Coupling, bridge: Bridge) -> Failure | None:
    if coupling.x0 == "gaussian" and bridge.given == "x1":
        message = "with x0 = gaussian there is nothing to infer from x1"
        return Failure(message, help="use given = x0", span=bridge.span_of("given"))
    if isinstance(coupling.x0, Observe) and bridge.type == "marginal":
        message = "a marginal bridge ignores which readings it was given"
        return Failure(message, help="use type = conditional", span=bridge.span_of("type"))
    return None


def _lone_angle(coupling: Coupling, space: Space | None) -> Failure | None:
    """The model holds an angle as two channels."""
    transported, sides = coupling.pairing == "optimal_transport", (coupling.source_fields, coupling.x1)
    if not (transported or (space and space.shared)) or len(sides[0]) != len(sides[1]):
        return None
    angles = [[field for field in side if isinstance(field.period, float)] for side in sides]
    are_single = all(channels_of(field, coupling) for side in sides for field in side)
    if len(angles[0]) == len(angles[1]) or not are_single:
        return None
    need = "optimal transport" if transported else "`H = L2(D)`"
    message = f"{need} compares x0 with x1 channel by channel, but only one of them has this angle"
    cure = "give both a `period`, or neither"
    return Failure(message, help=cure, span=max(angles, key=len)[0].span_of("period"))


def _too_many_readings(coupling: Coupling, program: Program) -> Failure | None:
    if not (isinstance(readings := coupling.x0, Observe) and readings.count):
        return None
    spaces = [space for field in readings.of if (space := space_of(field, program)) and not space.mesh]
    points = max((math.prod(axis.size for axis in space.axes) for space in spaces), default=math.inf)
    if readings.count <= points:
        return None
    message = f"`observe` asks for {readings.count:,} points, but the space has {points:,}"
    return Failure(message, help="`fraction = 1` reads every point", span=readings.span_of("count"))


def _too_few_cases(coupling: Coupling) -> Failure | None:
    data, test = coupling.data, coupling.test
    if not isinstance(data, Problem):
        return None
    if isinstance(test, Problem) and (data.name, data.seed) == (test.name, test.seed):
        return Failure(
            "the test cases would be training cases", help="give `test` another `seed`", span=test.span
        )
    if not data.samples or coupling.lag:
        return None
    if (wanted := sum(coupling.split or ())) > max(data.samples, 1 + 1e-6):
        message = f"`split` asks for {int(wanted):,} cases, but the problem has {data.samples:,}"
        return Failure(message, help="raise `samples`, or write fractions", span=coupling.span_of("split"))
    if data.samples < FEWEST_SAMPLES - bool(test) and not coupling.split:
        message = "so few `samples` leave no case to train on, once some are held out"
        return Failure(message, help="ask for hundreds or thousands", span=data.span_of("samples"))
    return None


def _misplaced(field: Field, space: Space | None) -> Failure | None:
    if field.time is not None and field.axes and "time" not in field.axes:
        message = "`time` picks from an axis of time, and this field's `axes` name none"
        return Failure(message, help="name `time` in its `axes`", span=field.span_of("time"))
    if not (space and field.slice) or space.mesh:
        return None
    strides = field.stride if isinstance(field.stride, tuple) else (field.stride or 1,) * space.dimension
    for (start, stop), stride, axis in zip(field.slice, strides, space.axes, strict=False):
        # A slice that runs past the array's end leaves fewer.
        if min(start, stop) >= 0 and (kept := len(range(start, stop, stride))) < axis.size:
            message = f"this slice leaves {kept} points along an axis, and the space has {axis.size}"
            return Failure(message, help="a slice ends before its `stop`", span=field.span_of("slice"))
    return None


def _timeless(coupling: Coupling) -> Failure | None:
    """A field with no axis of samples either may have one time in each of its files."""
    named = [field.axes or () for field in (*coupling.source_fields, *coupling.x1)]
    if coupling.lag and all("sample" in axes and "time" not in axes for axes in named):
        return Failure(
            "`lag` needs a field with an axis of time",
            help="name `time` in its `axes`",
            span=coupling.span_of("lag"),
        )
    return None


def _unsolved(problem: Problem, field: Field, space: Space, coupling: Coupling) -> Failure | None:
    if problem.name != "kolmogorov" and (coupling.lag or field.time is not None) and not field.axes:
        span = coupling.span_of("lag") if coupling.lag else field.span_of("time")
        return Failure(f"`{problem.name}` has no axis of time", help="leave this out", span=span)
    if field.stride or field.slice:
        return None
    size, solved = problem.size or space.axes[0].size, SOLVED_SIZES.get(problem.name)
    span = problem.span_of("size") if problem.size else space.span_of("D")
    if size < FEWEST_POINTS or (solved and solved % size):
        sizes = f"a power of two from {FEWEST_POINTS} to {solved}" if solved else f"{FEWEST_POINTS} or more"
        return Failure(
            f"`{problem.name}` does not come with {size} points a side", help=f"use {sizes}", span=span
        )
    if any(axis.size != size for axis in space.axes):
        message = f"`{problem.name}` has {size} points along every axis here, and the space does not"
        return Failure(message, help="give both the same size, or give the fields a `stride`", span=span)
    return None
