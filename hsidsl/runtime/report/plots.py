"""The figures' common style, and the learning curves that every kind of program has."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

History = Mapping[str, Sequence[Mapping[str, Any]]]

CURVE_POINTS = 250


def panels(rows: int, columns: int, width: float = 3.6, height: float = 2.6) -> tuple["Figure", Any]:
    """A figure and its (rows, columns) array of axes, each `width` by `height` inches."""
    from matplotlib.figure import Figure  # not pyplot, which would take over a notebook's backend

    figure = Figure(figsize=(columns * width, rows * height), dpi=100, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
    return figure, axes


def literal(text: str) -> str:
    """A user's name as a label: matplotlib would parse what stands between two dollar signs."""
    return text.replace("$", r"\$")


def short(name: str) -> str:
    """A name that fits a panel. The end stays, since it tells a field's channels apart."""
    return name if len(name) <= 15 else f"{name[:8]}…{name[-6:]}"


def png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def learning_curves(history: History) -> "Figure":
    """One row for each trained thing: its training loss, and the validation score that chose its weights."""
    figure, axes = panels(len(history), 2, width=5, height=2.4)
    for row, (name, records) in zip(axes, history.items(), strict=True):
        for panel, key, marker in zip(row, ("loss", "validation"), (None, "o"), strict=True):
            points = [(record["step"], record[key]) for record in records if record.get(key) is not None]
            panel.set_title(f"{literal(name)}: {key}", fontsize=10)
            panel.set_xlabel("step", fontsize=9)
            if points:
                stretches: list[np.ndarray] = np.array_split(np.array(points), min(len(points), CURVE_POINTS))
                steps, values = np.transpose([stretch.mean(0) for stretch in stretches])
                panel.plot(steps, values, marker=marker if len(points) > 1 else "o", markersize=3, lw=1)
                if 0 < 10 * min(values) < max(values):
                    panel.set_yscale("log")
    return figure
