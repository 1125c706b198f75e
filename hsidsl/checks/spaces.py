"""Whether the coupling's fields fit the space, as far as the spec tells without opening any data."""

from collections.abc import Iterator
from functools import partial

from hsidsl.checks.findings import Failure, Finding, Rule, decide
from hsidsl.checks.named_spaces import couplings_by_space, needs_one_space
from hsidsl.diagnostics import Label, Span
from hsidsl.model import (
    Coupling,
    Covariance,
    Field,
    Network,
    Observe,
    Problem,
    Process,
    Program,
    Space,
)
from hsidsl.model.named_spaces import LISTED, is_named, space_of

RULES = (
    Rule(
        "spaces_agree",
        "Whatever the spec says of its fields' axes and channels fits the space.",
        "With `H = L2(D)` the path adds x0 to x1, so they need the same channels. A spec with no `space` is "
        "about vectors, which have no points. What only the data can tell is checked when it is read.",
        "Give `D` as many axes as the fields have, and use `H = L2(D) × L2(D)` for different quantities.",
    ),
)
PROBLEM_DIMENSIONS = {"darcy_1d": 1, "darcy_2d": 2, "navier_stokes": 2, "kolmogorov": 2}


def judge(program: Program) -> Iterator[Finding]:
    space, coupling = program.one(Space), program.one(Coupling)
    if space and any(one.mesh for one in program.all(Space)):
        yield decide("spaces_agree", space, space.span, partial(_needs_grid, program))
    if space and is_named(program):
        yield decide("spaces_agree", space, space.span, partial(needs_one_space, program))
        for own, part in couplings_by_space(program, coupling) if coupling else ():
            for test in (_other_dimension, _stray_sensor):
                yield decide("spaces_agree", part, part.span, partial(test, own, part))
        return
    if space and space.sphere:
        yield decide("spaces_agree", space, space.span, partial(_needs_flat_space, program))
    if space and coupling:
        for test in (_other_dimension, _stray_sensor, _other_channels):
            yield decide("spaces_agree", coupling, coupling.span, partial(test, space, coupling))
    elif coupling and Space.kind not in program.declared:
        yield decide("spaces_agree", coupling, coupling.span, partial(_needs_space, program, coupling))


def _needs_grid(program: Program) -> Failure | None:
    """The first thing in a spec on a mesh that only a grid has."""
    coupling, network = program.one(Coupling), program.one(Network)
    found = [("a process", "use `box` or `torus`", process.span) for process in program.all(Process)]
    if coupling:
        fields = (*coupling.source_fields, *coupling.x1)
        sources = (coupling.data, coupling.test, *(field.data for field in fields))
        found += [(f"`{s.name}`", "give data of your own", s.span) for s in sources if isinstance(s, Problem)]
        fields = tuple(field for field in fields if (own := space_of(field, program)) and own.mesh)
        parts = (*fields, *[coupling.x0] * any(field in fields for field in coupling.source_fields))
        for part, key in ((part, key) for part in parts for key in ("stride", "slice")):
            if isinstance(part, Field | Observe) and getattr(part, key, None):
                found.append((f"`{key}`", "a mesh's points have no order", part.span_of(key)))
        placed = [field for field in fields if set(field.axes or ()) & set("xyz")]
        found += [("an axis `x`, `y` or `z`", "call the axis `point`", f.span_of("axes")) for f in placed]
    if network and (network.type in ("fno", "uno", "unet") or network.multipliers):
        key = "multipliers" if network.type == "spectral" else "type"
        found.append((f"this `{key}`", "leave it out: a mesh has a network of its own", network.span_of(key)))
    for what, cure, span in found:
        return Failure(f"{what} needs a grid, but the space is a mesh", help=cure, span=span)
    return None


def _needs_flat_space(program: Program) -> Failure | None:
    for process in program.all(Process):
        cure = "for a point that moves on a sphere, leave out `space` and write `manifold = sphere`"
        return Failure("a process's field cannot live on `sphere(…)`", help=cure, span=process.span)
    for coupling in program.all(Coupling):
        fields = (*coupling.source_fields, *coupling.x1)
        for source in (coupling.data, coupling.test, *(field.data for field in fields)):
            if isinstance(source, Problem):
                return Failure(
                    f"`{source.name}` is not on a sphere", help="give data of your own", span=source.span
                )
    return None


def _needs_space(program: Program, coupling: Coupling) -> Failure | None:
    add = "add one, as in space { D = box(64, 64) }"
    for dimension, span in _claims(coupling):
        if dimension:
            return Failure(
                f"this is for {dimension}D fields, but the spec has no `space`", help=add, span=span
            )
    if isinstance(coupling.x0, Observe):
        cure = f"{add}; or, for noisy vectors, write x0 = field(…, noise = …)"
        return Failure(
            "`observe` reads points, but the spec has no `space`", help=cure, span=coupling.x0.span
        )
    for field in (*coupling.source_fields, *coupling.x1):
        if LISTED & set(field.axes or ()):
            cure = "add one, as in space { D = mesh(2) }"
            return Failure(
                "this is for fields on a mesh, but the spec has no `space`",
                help=cure,
                span=field.span_of("axes"),
            )
        if field.stride:
            message = "`stride` skips points, but the spec has no `space`"
            return Failure(message, help=add, span=field.span_of("stride"))
    if (covariance := program.one(Covariance)) and covariance.declared:
        cure = f"{add}; or remove the `covariance`, since the noise on vectors is white"
        message = "a `covariance` relates points, but the spec has no `space`"
        return Failure(message, help=cure, span=covariance.span)
    return None


def _claims(coupling: Coupling) -> list[tuple[int | None, Span]]:
    """Each place where the coupling says how many axes of space it has."""
    fields = (*coupling.source_fields, *coupling.x1)
    sources = (coupling.data, coupling.test, *(field.data for field in fields))
    claims = [(PROBLEM_DIMENSIONS.get(s.name), s.span) for s in sources if isinstance(s, Problem)]
    for field in fields:
        claims.append((sum(axis in "xyz" for axis in field.axes or ()), field.span_of("axes")))
        claims.append((len(field.slice or ()), field.span_of("slice")))
    for strided in (*fields, coupling.x0):
        if isinstance(strided, Field | Observe) and isinstance(strided.stride, tuple):
            claims.append((len(strided.stride), strided.span_of("stride")))
    if isinstance(coupling.x0, Observe):
        claims += [(len(sensor), coupling.x0.span_of("sensors")) for sensor in coupling.x0.sensors or ()]
    return claims


def _other_dimension(space: Space, coupling: Coupling) -> Failure | None:
    for field in () if space.mesh else (*coupling.source_fields, *coupling.x1):
        if LISTED & set(field.axes or ()):
            return Failure(
                "only a mesh has an axis `point` or `cell`",
                help="write `x`, `y` or `z`",
                span=field.span_of("axes"),
            )
    for dimension, span in _claims(coupling):
        if dimension and dimension != space.dimension:
            message = f"this is for {dimension}D fields, but the space is {space.dimension}D"
            related = (Label(space.span_of("D"), f"{space.dimension}D"),)
            return Failure(message, help="give both the same number of axes", related=related, span=span)
    return None


def _stray_sensor(space: Space, coupling: Coupling) -> Failure | None:
    if space.mesh or not isinstance(coupling.x0, Observe):
        return None
    cure = "give coordinates in the order of the space's axes, and give the space its `length`"
    for sensor in coupling.x0.sensors or ():
        if not space.holds(sensor):
            return Failure(
                f"the sensor at [{', '.join(f'{x:g}' for x in sensor)}] is outside the space",
                help="give [latitude, longitude] in degrees" if space.sphere else cure,
                related=(Label(space.span_of("D"), space.region),),
                span=coupling.x0.span_of("sensors"),
            )
    return None


def channels_of(field: Field, coupling: Coupling) -> int | None:
    if isinstance(field.time, tuple):
        return None
    if isinstance(field.data or coupling.data, Problem):
        return 1
    if not field.axes or "channel" in field.axes or ("time" in field.axes and field.time is None):
        return None
    return 1


def _other_channels(space: Space, coupling: Coupling) -> Failure | None:
    sides = [
        [channels_of(field, coupling) for field in side] for side in (coupling.source_fields, coupling.x1)
    ]
    if not space.shared or not sides[0]:
        return None
    # Every field has at least one channel.
    if not any(all(side) and len(side) < len(other) for side, other in (sides, sides[::-1])):
        return None
    message = f"x0 has {len(sides[0])} field(s) and x1 has {len(sides[1])}, so they cannot share channels"
    related = (Label(space.span_of("H"), "this makes them share channels"),)
    return Failure(message, help="write H = L2(D) × L2(D)", related=related, span=coupling.span_of("x1"))
