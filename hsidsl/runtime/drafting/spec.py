"""A first spec for a data file, with each guess stated in a comment."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hsidsl.runtime.drafting.axes import Guess
from hsidsl.runtime.drafting.meshes import MeshGuess, find_mesh, propose_on_mesh
from hsidsl.runtime.drafting.proposal import Proposal, propose
from hsidsl.runtime.drafting.sides import Side, is_sphere
from hsidsl.runtime.drafting.survey import Entry, listing, printable, survey
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.layout import SPACE
from hsidsl.runtime.fields.records import find_files
from hsidsl.runtime.progress import stage
from hsidsl.runtime.threads import on_free_cores

BOX_POINTS = "# A box has points at both ends. Add `points = left` if the far end is left out, or `centres`."
MOST_LISTED = 12


@dataclass(frozen=True)
class Draft:
    listing: str  # what the data holds, and what was assumed
    spec: str


@on_free_cores()
@stage("reading the data")
def draft(data: Path, spec: Path) -> Draft:
    """`data` is a file, a folder or a glob. The text's paths are relative to `spec`, which is not written."""
    files = find_files(data)
    found = survey(files)
    mesh = find_mesh(found.entries)
    try:
        proposal = propose_on_mesh(found, mesh) if mesh else propose(found)
    except UserError as error:
        # What could not be read comes first, since it is the likelier cause.
        causes = [*map(printable, _left_out(found.unusable)), f"{data}: {error}"]
        raise UserError(" ".join(causes) + f"\n\n{listing(found.entries)}" * bool(found.entries)) from None
    assumptions = [printable(line) for line in (*_readings(proposal), *_sides(proposal), _task(proposal))]
    left_out = [printable(line) for line in _left_out(proposal.left_out)]
    coupling = [f"data = file({_path(data, spec)})"]
    if len(files) == 1 and (test := _test_file(files[0], found.entries)):
        coupling.append(f"test = file({_path(test, spec)})")
    lines = [
        "# Drafted by `hsidsl init`. Check what it assumed:",
        *(f"#   {line}" for line in assumptions + left_out),
        "",
        *(_mesh(mesh) if mesh else _spaces(proposal)),
        "",
        "coupling {",
        *(f"  {line}" for line in coupling + _ends(proposal)),
        "}",
        "",
        "# For the inverse problem as well:",
        "# bridge forward { given = x0 }",
        "# bridge inverse { given = x1 }",
        "",
        "# To train for longer:",
        "# training { minutes = 10 }",
    ]
    report = [listing(found.entries), "", *(f"Assumed: {line}" for line in assumptions), *left_out]
    return Draft("\n".join(report), "\n".join(lines) + "\n")


def _readings(proposal: Proposal) -> Iterator[str]:
    for key, guess in {guess.entry.key: guess for guess in proposal.sources + proposal.targets}.items():
        entry = guess.entry
        if entry.tabular and len(entry.shape) == 1 and not entry.cautions:
            continue
        yield f"{_quoted(key)} {entry.shape} has the axes [{', '.join(guess.axes)}]."
        yield from (f"{_quoted(key)} {caution}." for caution in entry.cautions)
    main = proposal.targets[0]
    if main.entry.tabular:
        yield f"Each row is {'one time' if main.timed else 'a case'}."
    if main.entry.snapshots and "time" not in main.axes:
        yield f"Each {'group' if main.entry.grouped else 'file'} is one time."


def _sides(proposal: Proposal) -> Iterator[str]:
    if not proposal.spaces:
        yield from _sides_of(proposal.targets[0], proposal.sides, alone=True)
    for grid, sides in proposal.spaces.items():
        main = next(guess for guess in proposal.targets + proposal.sources if guess.grid == grid)
        yield from (f"On {_name(grid)}: {line}" for line in _sides_of(main, sides))


def _sides_of(main: Guess, sides: list[Side], alone: bool = False) -> Iterator[str]:
    dims = dict(zip(main.axes, (not main.entry.tabular and main.entry.dims) or (), strict=False))
    for axis, side in zip(SPACE, sides, strict=False):
        name = axis if dims.get(axis, axis) == axis else f"{axis}, the file's {dims[axis]!r},"
        yield f"{name} is {'not ' * (not side.periodic)}periodic{': ' * bool(side.reason)}{side.reason}."
        if side.repeats:
            yield f"The last point of {axis} repeats the first, so `slice` leaves it out."
        if side.uneven and side.placed and alone:
            yield f"The points of {axis} are unevenly spaced, and each counts by the size of its cell."
        elif side.uneven:
            yield f"The points of {axis} may be unevenly spaced, and the model takes them as even."


def _task(proposal: Proposal) -> str:
    if proposal.lagged:
        return "The task is to forecast one step of time from the step before."
    if not proposal.sources and proposal.spatial:
        return "With one field and no time, the task is to recover it from sparse readings."
    if not proposal.sources:
        return "With nothing to be given, the task is to draw new cases like these."
    given, wanted = (
        ", ".join(_quoted(g.entry.key) for g in end) for end in (proposal.sources, proposal.targets)
    )
    last = " at its last time" if "time" in proposal.targets[0].axes else ""
    return f"The task is to predict {wanted}{last} from {given}."


def _left_out(reasons: dict[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(reasons.values()):
        keys = [f'"{key}"' for key, why in reasons.items() if why == reason]
        listed = ", ".join(keys[:MOST_LISTED]) + f" and {len(keys) - MOST_LISTED} more" * (
            len(keys) > MOST_LISTED
        )
        yield f"Left out: {listed}, {'each of ' * (len(keys) > 1)}which {reason}."


def _name(grid: tuple[int, ...]) -> str:
    return f"{('line', 'plane', 'volume')[len(grid) - 1]}_{'x'.join(map(str, grid))}"


def _spaces(proposal: Proposal) -> list[str]:
    blocks = [_space(sides, f"{_name(grid)} ") for grid, sides in proposal.spaces.items()]
    comments = dict.fromkeys(line for block in blocks for line in block[:-1])
    return [*comments, *(block[-1] for block in blocks)] or _space(proposal.sides)


def _space(sides: list[Side], name: str = "") -> list[str]:
    if not sides:
        return [
            "# These are vectors, so there is no `space`. For values along a line, add one and write `x`."
        ]
    if is_sphere(sides) and not name:
        return [
            "# Sensors and `at` take [latitude, longitude] in degrees. `radius = …` sets the unit of length.",
            f"space {{ D = sphere({sides[0].size}, {sides[1].size}) }}",
        ]
    # A run of sides of one kind is one factor.
    kinds = itertools.groupby(
        sides, lambda side: (side.periodic, side.points if side.points != "nodes" else None)
    )
    factors = [
        f"{'torus' if periodic else 'box'}({', '.join(str(side.size) for side in run)}"
        + (f", points = {points})" if points else ")")
        for (periodic, points), run in kinds
    ]
    return [
        "# Every side has length 1, and sensors are placed in those units. `length = […]` gives your own.",
        *[BOX_POINTS] * any(not (side.periodic or side.points) for side in sides),
        f"space {name}{{ D = {' × '.join(factors)} }}",
    ]


def _mesh(mesh: MeshGuess) -> list[str]:
    named = () if mesh.in_mesh_file else zip(("points", "cells"), (mesh.points, *mesh.cells), strict=False)
    keys = "".join(f", {role} = {_quoted(entry.key)}" for role, entry in named)
    kind = "a mesh" if mesh.cells else "a cloud of points"
    return [
        f"# The fields lie on {kind}, which may be each case's own.",
        f"# To predict from its shape alone, write `x0 = field({_quoted(mesh.points.key)})`.",
        *["# If each file is one time, write `time` for `sample`, `x0 = x1` and `lag = 1`."]
        * mesh.in_mesh_file,
        f"space {{ D = mesh({mesh.dimension}{keys}) }}",
    ]


def _ends(proposal: Proposal) -> list[str]:
    final = not proposal.lagged and "time" in proposal.targets[0].axes
    sparse = "x0 = observe(x1, fraction = 0.05)"
    lines = [f"x1 = {_fields(proposal.targets, proposal, ', time = -1' * final)}"]
    if not proposal.sources:
        other = f"{sparse}    # or `x0 = gaussian`, to draw new fields like these"
        return [*lines, other if proposal.spatial else "x0 = gaussian"]
    lines.insert(0, f"x0 = {_fields(proposal.sources, proposal)}")
    if proposal.lagged:
        lines.append("lag = 1")
    if final:
        lines.append("# To forecast step by step: delete `time = -1`, and write `x0 = x1` and `lag = 1`.")
    lines.append(
        "# If inputs will be noisy, give their field `noise = …`, a standard deviation in its units."
    )
    if proposal.spatial and not proposal.spaces:
        lines.append(
            f"# To recover x1 from sparse readings, write `{sparse}`{' with no `lag`' * proposal.lagged}."
        )
    return lines


def _fields(guesses: list[Guess], proposal: Proposal, options: str = "") -> str:
    def place(grid: tuple[int, ...]) -> str:
        sides = proposal.spaces.get(grid, proposal.sides)
        cut = f", slice = {[[0, side.size] for side in sides]}" * any(side.repeats for side in sides)
        return cut + f", space = {_name(grid)}" * bool(proposal.spaces)

    fields = [
        f"field({_quoted(g.entry.key)}, axes = [{', '.join(g.axes)}]{place(g.grid) * bool(g.grid)}{options})"
        for g in guesses
    ]
    return fields[0] if len(fields) == 1 else "[\n" + "".join(f"    {field},\n" for field in fields) + "  ]"


def _test_file(path: Path, entries: list[Entry]) -> Path | None:
    """`darcy_test.pt` beside `darcy_train.pt`, if its arrays differ only in their number of cases."""
    test = path.with_name(re.sub("train(ing)?", "test", path.name))
    if test == path or not test.is_file():
        return None
    shapes = [{entry.key: entry.shape[1:] for entry in found} for found in (entries, survey((test,)).entries)]
    return test if shapes[0] == shapes[1] else None


def _path(data: Path, spec: Path) -> str:
    folder, data = spec.resolve().parent, data.parent.resolve() / data.name
    related = folder.parts[:2] == data.parts[:2]
    return _quoted(Path(os.path.relpath(data, folder) if related else data).as_posix())


def _quoted(text: str) -> str:
    if not text.isprintable():
        raise UserError(f"a spec cannot name {text!r}, which has a control character: rename it")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
