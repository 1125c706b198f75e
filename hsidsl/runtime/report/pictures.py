"""Pictures of fields, of a bridge's path, of ranks and of spectra. A volume is shown by its middle slice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from hsidsl.runtime.report.map_axes import MapAxes, with_units
from hsidsl.runtime.report.plots import literal, panels, short

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SNAPSHOTS = 7
MISSING_COLOUR = "#d9d9d9"
FLATTEST, TALLEST = 1 / 6, 4  # an image's height over its width


@dataclass(frozen=True)
class Example:
    """One channel of one test case, in physical units, with NaN where a value is missing."""

    name: str
    case: int
    inputs: Mapping[str, Tensor]
    truth: Tensor
    mean: Tensor | None  # None where the truth is just another field of the law, not this case's answer
    draws: Tensor
    units: str | None = None
    space: MapAxes | None = None  # if the case has its own


def fields(examples: Sequence[Example], space: MapAxes) -> "Figure":
    """A row for each example: what was given, the truth, the draws, their spread and the mean's error."""
    flat = space.is_line
    rows: list[dict[str, Any]] = [(_curves if flat else _images)(example) for example in examples]
    figure, axes = _sheet(len(rows), len(rows[0]), space)
    for example, row, drawings in zip(examples, axes, rows, strict=True):
        row[0].set_ylabel(
            f"{literal(with_units(example.name, example.units))}\ncase {example.case}", fontsize=8
        )
        for panel, (title, content) in zip(row, drawings.items(), strict=True):
            panel.set_title(literal(title), fontsize=9)
            if flat:
                _draw_curves(panel, content, space)
            else:
                _add_scale(figure, panel, _draw_image(panel, example.space or space, *content))
        if not flat:
            space.mark_image(row[0])
    return figure


def _images(example: Example) -> dict[str, tuple[Tensor, str, tuple[float, float]]]:
    limits = _limits(example.truth)
    images = {f"given {short(name)}": (x, "viridis", _limits(x)) for name, x in example.inputs.items()}
    images["a test field" if example.mean is None else "truth"] = (example.truth, "viridis", limits)
    if example.mean is not None:
        images["mean"] = (example.mean, "viridis", limits)
    images |= {f"draw {n + 1}": (draw, "viridis", limits) for n, draw in enumerate(example.draws[:2])}
    if len(example.draws) > 1:
        spread = example.draws.std(0)
        images["spread"] = (spread, "magma", (0, _limits(spread)[1]))
    if example.mean is not None:
        error = example.mean - example.truth
        largest = _limits(error.abs())[1]
        images["mean − truth"] = (error, "RdBu_r", (-largest, largest))
    return images


def _curves(example: Example) -> dict[str, dict[str, Tensor]]:
    curves = {f"given {name}": {"": x} for name, x in example.inputs.items()}
    if example.mean is None:
        return curves | {"draw": {"": example.draws[0]}, "a test field": {"": example.truth}}
    values = {"draws": example.draws, "mean": example.mean, "truth": example.truth}
    return curves | {
        "prediction": values,
        "minus the truth": {k: x - example.truth for k, x in values.items()},
    }


def row(fields: Mapping[str, Tensor], space: MapAxes) -> "Figure":
    figure, axes = _sheet(1, len(fields), space)
    for panel, (title, values) in zip(axes[0], fields.items(), strict=True):
        panel.set_title(literal(title), fontsize=9)
        if space.is_line:
            _draw_curves(panel, {"": values}, space)
        else:
            _add_scale(figure, panel, _draw_image(panel, space, values, "viridis", _limits(values)))
    return figure


def evolution(times: Tensor, states: Tensor, space: MapAxes) -> "Figure":
    """Snapshots of one path (time, *grid), evenly spaced in the solver's steps."""
    chosen = np.unique(np.linspace(0, len(times) - 1, SNAPSHOTS).round().astype(int))
    flat = space.is_line
    figure, axes = panels(1, len(chosen), 1.7, 1.8) if flat else _sheet(1, len(chosen), space, 0.05)
    for panel, index in zip(axes[0], chosen, strict=True):
        panel.set_title(f"t = {float(times[index]):.4g}", fontsize=9)
        if flat:
            _draw_curves(panel, {"": states[index]}, space)
        else:
            _draw_image(panel, space, states[index], "viridis", _limits(states[index]))
    return figure


def rank_histograms(counts: Sequence[tuple[str, Tensor]], columns: int) -> "Figure":
    figure, axes = _wrapped(len(counts), columns, width=2.3, height=1.8)
    wide, tall = figure.get_size_inches()
    figure.set_layout_engine(None)
    figure.subplots_adjust(0.4 / wide, 0.3 / tall, 1 - 0.1 / wide, 1 - 0.3 / tall, 0.25, 0.5)
    for panel, (title, ranks) in zip(axes, counts, strict=True):
        panel.stairs((ranks / ranks.mean()).nan_to_num().numpy(), np.arange(len(ranks) + 1) - 0.5, fill=True)
        panel.axhline(1, color="black", lw=0.8, ls="--")
        panel.set_xticks([0, len(ranks) - 1])
        panel.locator_params(axis="y", nbins=3)
        panel.set_title(literal(title), fontsize=9)
    return figure


def spectra(wave_numbers: Tensor, powers: Mapping[str, Mapping[str, Tensor]]) -> "Figure":
    """A panel for each channel, with a line for each kind of field."""
    figure, axes = _wrapped(len(powers), width=4.6, height=3)
    for panel, (title, lines) in zip(axes, powers.items(), strict=True):
        for label, power in lines.items():
            shown = (wave_numbers > 0) & (power > 0) & power.isfinite()
            if shown.any():
                style = {"color": "black", "lw": 2.5, "alpha": 0.5} if label == "truth" else {"lw": 1}
                panel.loglog(wave_numbers[shown], power[shown], label=literal(label), **style)
        if panel.lines:
            panel.minorticks_off()
            panel.legend(fontsize=8, frameon=False)
        panel.set_title(literal(title), fontsize=10)
        panel.set_xlabel("angular wave number", fontsize=9)
        panel.set_ylabel("power per mode", fontsize=9)
    return figure


def _wrapped(count: int, columns: int = 3, **size: float) -> tuple["Figure", Any]:
    columns = min(count, columns)
    figure, axes = panels(-(-count // columns), columns, **size)
    for unused in axes.flat[count:]:
        unused.remove()
    return figure, axes.flat[:count]


def _sheet(rows: int, columns: int, space: MapAxes, below: float = 0.4) -> tuple["Figure", Any]:
    """Images are placed by hand, in inches: the layout engine would take most of the report's time."""
    if space.is_line:
        return panels(rows, columns, 3.7, 2.3)
    width, left, between, above = 1.55, 0.45 + 0.35 * space.labelled, 0.1, 0.3 + 0.15 * space.labelled
    height = width * min(max(space.aspect, FLATTEST), TALLEST)
    figure, axes = panels(rows, columns, width + between + left / columns, height + above + below)
    wide, tall = figure.get_size_inches()
    figure.set_layout_engine(None)
    figure.subplots_adjust(left / wide, below / tall, 1 - between / wide, 1 - above / tall)
    figure.subplots_adjust(wspace=between / width, hspace=(above + below) / height)
    return figure, axes


def _add_scale(figure: "Figure", panel: Any, image: Any) -> None:
    inches = panel.get_position().height * figure.get_figheight()
    below = panel.inset_axes((0, -0.13 / inches, 1, 0.09 / inches))
    bar = figure.colorbar(image, below, orientation="horizontal", ticks=image.get_clim(), format="%.4g")
    bar.ax.tick_params(labelsize=7, length=0)
    for label, side in zip(bar.ax.get_xticklabels(), ("left", "right"), strict=False):
        label.set(horizontalalignment=side)


def _limits(values: Tensor) -> tuple[float, float]:
    finite = values[values.isfinite()]
    return (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)


def _draw_image(panel: Any, space: MapAxes, values: Tensor, colours: str, limits: tuple[float, float]) -> Any:
    panel.set(xticks=[], yticks=[], facecolor=MISSING_COLOUR)
    panel.spines[:].set_visible(False)
    return space.draw(panel, values, colours, limits)


def _draw_curves(panel: Any, curves: Mapping[str, Tensor], space: MapAxes) -> None:
    styles: dict[str, dict[str, Any]] = {
        "draws": {"color": "tab:blue", "alpha": 0.3, "lw": 0.7},
        "mean": {"color": "tab:orange", "lw": 1.5},
        "truth": {"color": "black", "lw": 1, "ls": "--"},
    }
    points = space.mark_line(panel)
    for label, values in curves.items():
        # Scattered observations have no neighbours to be joined to.
        plain = {"color": "black", "lw": 1, "marker": "." if values.isnan().any() else None}
        lines = panel.plot(points, values.movedim(-1, 0), **styles.get(label, plain))
        lines[0].set_label(label)
    panel.update_datalim([(points.min(), 0), (points.max(), 0)], updatey=False)  # also where none was read
    panel.autoscale_view()
    if len(curves) > 1:
        panel.legend(fontsize=7, frameon=False)
