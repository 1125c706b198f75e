"""What an evaluation found, as data: the page, metrics.json and the terminal's table all render it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hsidsl.runtime.runs import Trained

Cell = str | int | float | None
MISSING = "–"


def spelled(cell: Cell) -> str:
    """A cell as text: three significant digits, and a dash for a figure that does not exist."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return MISSING
    if isinstance(cell, float):
        return f"{cell:,.0f}" if 999.5 <= abs(cell) < 1e6 else f"{cell:#.3g}".rstrip(".")
    return f"{cell:,}" if isinstance(cell, int) else cell


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""

    def markdown(self) -> str:
        """The table with aligned columns, so that it reads well in a terminal too."""
        lines = [[spelled(cell).replace("|", r"\|") for cell in row] for row in (self.header, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        body = "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
        return f"{body}\n\n{self.caption}" if self.caption else body


@dataclass(frozen=True)
class Picture:
    figure: "Figure"
    caption: str


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[str | Table | Picture]


@dataclass(frozen=True)
class Report:
    """`summary` and `warnings` head the page and go to the terminal. The first picture is the main one."""

    name: str
    metrics: dict[str, Any]
    summary: Table
    sections: Sequence[Section] = ()
    warnings: Sequence[str] = ()
    seeds: dict[str, int] = field(default_factory=dict)
    digest: str | None = None
    trained: Mapping[str, "Trained"] = field(default_factory=dict)

    def text(self) -> str:
        return "\n".join([self.summary.markdown(), *(f"warning: {warning}" for warning in self.warnings)])
