"""Pictures of scalars: a histogram of each, and a scatter plot of each pair."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from hsidsl.runtime.report.plots import literal, panels, short

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAIRED, COLUMNS, MOST = 6, 6, 30


def pair_plot(names: Sequence[str], draws: Tensor, truth: Tensor) -> "Figure":
    """`draws` and `truth` are (case, scalar): one truth is marked, and several are shown as a set."""
    count = len(names)
    figure, axes = _sheet(count, count)
    for (row, column), panel in np.ndenumerate(axes):
        if column > row:
            panel.remove()
            continue
        if row == column:
            _histogram(panel, draws[:, row], truth[:, row])
        else:
            panel.plot(draws[:, column], draws[:, row], ".", markersize=3, alpha=0.4)
            style = (
                {"marker": "+", "markersize": 12, "mew": 2} if len(truth) == 1 else {"marker": ".", "ms": 2}
            )
            panel.plot(truth[:, column], truth[:, row], color="black", ls="", **style)
            panel.sharex(axes[column, column])
            panel.tick_params(labelleft=column == 0)
            panel.set_ylabel(literal(short(names[row])) if column == 0 else "", fontsize=9)
        panel.tick_params(labelbottom=row == count - 1)
        panel.set_xlabel(literal(short(names[column])) if row == count - 1 else "", fontsize=9)
    return figure


def histograms(names: Sequence[str], draws: Tensor, truth: Tensor) -> "Figure":
    figure, axes = _sheet(-(-len(names) // COLUMNS), min(len(names), COLUMNS), between=0.45)
    for n, panel in enumerate(axes.flat):
        if n >= len(names):
            panel.remove()
            continue
        _histogram(panel, draws[:, n], truth[:, n])
        panel.set_xlabel(literal(short(names[n])), fontsize=9)
    return figure


def _sheet(rows: int, columns: int, between: float = 0.1) -> tuple["Figure", Any]:
    """The layout engine would take most of the report's time."""
    side = max(1.7, 3.4 / columns)
    figure, axes = panels(rows, columns, side + 0.8 / columns, side + 0.6 / rows)
    wide, tall = figure.get_size_inches()
    figure.set_layout_engine(None)
    figure.subplots_adjust(0.8 / wide, 0.55 / tall, 1 - 0.15 / wide, 1 - 0.2 / tall, 0.1, between)
    for panel in axes.flat:
        panel.locator_params(nbins=3)
    return figure, axes


def _histogram(panel: Any, draws: Tensor, truth: Tensor) -> None:
    drawn, true = (x[x.isfinite()].numpy() for x in (draws, truth))
    both = np.concatenate([drawn, true])
    margin = max(0.02 * np.ptp(both), 1e-9 * abs(both).max()) or 1.0
    edges = np.linspace(both.min() - margin, both.max() + margin, min(int(1.5 * len(drawn) ** 0.5) + 5, 40))
    panel.stairs(*np.histogram(drawn, edges), fill=True, alpha=0.7)
    if len(truth) == 1:
        panel.axvline(float(truth), color="black", lw=1.5)
    else:
        panel.stairs(*np.histogram(true, edges), color="black")
    panel.set_yticks([])
    panel.spines["left"].set_visible(False)
