"""A first spec for a data file, with each guess stated in a comment."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from hsidsl.runtime.drafting.proposal import Guess, Proposal, propose
from hsidsl.runtime.drafting.survey import Entry, listing, survey
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.layout import SPACE
from hsidsl.runtime.fields.records import find_files

BOX_POINTS = "# A box has points at both ends. Add `points = left` if the far end is left out, or `centres`."


@dataclass(frozen=True)
class Draft:
    listing: str  # what the data holds, and what was assumed
    spec: str


def draft(data: Path, spec: Path) -> Draft:
    """`data` is a file, a folder or a glob. The text's paths are relative to `spec`, which is not written."""
    files = find_files(data)
    entries = survey(files)
    try:
        proposal = propose(entries)
    except UserError as error:
        raise UserError(f"{data}: {error}\n\n{listing(entries)}") from None
    assumptions = _assumptions(proposal)
    coupling = [f"data = file({_path(data, spec)})"]
    if len(files) == 1 and (test := _test_file(files[0], entries)):
        coupling.append(f"test = file({_path(test, spec)})")
    lines = [
        "# Drafted by `hsidsl init`. Check what it assumed:",
        *(f"#   {assumption}" for assumption in assumptions),
        "",
        "# Every side has length 1, and sensors are placed in those units. `length = […]` gives your own.",
        *[BOX_POINTS] * (not all(proposal.periodic)),
        f"space {{ D = {_domain(proposal)} }}",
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
    report = [listing(entries), "", *(f"Assumed: {assumption}" for assumption in assumptions)]
    return Draft("\n".join(report), "\n".join(lines) + "\n")


def _assumptions(proposal: Proposal) -> list[str]:
    guesses = {guess.entry.key: guess for guess in proposal.sources + proposal.targets}
    lines = [
        f"{_quoted(key)} {g.entry.shape} has the axes [{', '.join(g.axes)}]." for key, g in guesses.items()
    ]
    dims = dict(zip(proposal.targets[0].axes, proposal.targets[0].entry.dims or (), strict=False))
    for axis, periodic in zip(SPACE, proposal.periodic, strict=False):
        name = axis if dims.get(axis, axis) == axis else f"{axis}, the file's {dims[axis]!r},"
        lines.append(
            f"{name} is periodic: its ends join smoothly." if periodic else f"{name} is not periodic."
        )
    if proposal.lagged:
        return [*lines, "The task is to forecast one step of time from the step before."]
    if not proposal.sources:
        return [*lines, "With one field and no time, the task is to recover it from sparse readings."]
    given, wanted = (
        ", ".join(_quoted(g.entry.key) for g in end) for end in (proposal.sources, proposal.targets)
    )
    last = " at its last time" if "time" in proposal.targets[0].axes else ""
    return [*lines, f"The task is to predict {wanted}{last} from {given}."]


def _domain(proposal: Proposal) -> str:
    kinds = ["torus" if periodic else "box" for periodic in proposal.periodic]
    sizes = proposal.targets[0].grid
    if len(set(kinds)) == 1:
        return f"{kinds[0]}({', '.join(map(str, sizes))})"
    return " × ".join(f"{kind}({size})" for kind, size in zip(kinds, sizes, strict=True))


def _ends(proposal: Proposal) -> list[str]:
    final = not proposal.lagged and "time" in proposal.targets[0].axes
    sparse = "x0 = observe(x1, fraction = 0.05)"
    lines = [f"x1 = {_fields(proposal.targets, ', time = -1' * final)}"]
    if not proposal.sources:
        return [*lines, f"{sparse}    # or `x0 = gaussian`, to draw new fields like these"]
    lines.insert(0, f"x0 = {_fields(proposal.sources)}")
    if proposal.lagged:
        lines.append("lag = 1")
    if final:
        lines.append("# To forecast step by step: delete `time = -1`, and write `x0 = x1` and `lag = 1`.")
    return [
        *lines,
        "# If inputs will be noisy, give their field `noise = …`, a standard deviation in its units.",
        f"# To recover x1 from sparse readings, write `{sparse}`{' with no `lag`' * proposal.lagged}.",
    ]


def _fields(guesses: list[Guess], options: str = "") -> str:
    fields = [f"field({_quoted(g.entry.key)}, axes = [{', '.join(g.axes)}]{options})" for g in guesses]
    return fields[0] if len(fields) == 1 else "[\n" + "".join(f"    {field},\n" for field in fields) + "  ]"


def _test_file(path: Path, entries: list[Entry]) -> Path | None:
    """`darcy_test.pt` beside `darcy_train.pt`, if its arrays differ only in their number of cases."""
    test = path.with_name(re.sub("train(ing)?", "test", path.name))
    if test == path or not test.is_file():
        return None
    shapes = [{entry.key: entry.shape[1:] for entry in found} for found in (entries, survey((test,)))]
    return test if shapes[0] == shapes[1] else None


def _path(data: Path, spec: Path) -> str:
    folder, data = spec.resolve().parent, data.parent.resolve() / data.name
    related = folder.parts[:2] == data.parts[:2]
    return _quoted(Path(os.path.relpath(data, folder) if related else data).as_posix())


def _quoted(text: str) -> str:
    if not text.isprintable():
        raise UserError(f"a spec cannot name {text!r}, which has a control character: rename it")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
