"""The report's section on a bridge's quantities."""

import math
from typing import TYPE_CHECKING

from hsidsl.runtime.evaluation.findings import Findings
from hsidsl.runtime.evaluation.trial import Metrics
from hsidsl.runtime.report.document import MISSING, Cell, Picture, Section, Table, spelled
from hsidsl.runtime.report.plots import literal, panels, short
from hsidsl.runtime.report.tables import INTERVALS, TITLES, cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURED, A_ROW = 8, 4
_SCORES = ("rmse", "crps", "spread_over_skill", "coverage_90")

Rows = list[tuple[list[Cell], Metrics]]


def of_quantities(found: Findings) -> list[Section]:
    several = len(found.samplers) > 1
    rows: Rows = [
        ([name, *[sampler] * several], scores)
        for sampler, metrics in found.samplers.items()
        for name, scores in metrics.get("quantities", {}).items()
    ]
    if not rows:
        return []
    header = ["quantity", *["sampler"] * several]
    events = [([*row, event], own) for row, scores in rows for event, own in scores.get("events", {}).items()]
    blocks: list[Table | Picture] = [_values(header, rows, found.paired)]
    blocks += [_events(header, events, found.paired)] if events else []
    if events and found.paired:
        caption = (
            "Reliability: how often an event happened, against the probability that the draws gave it. Right "
            "probabilities lie on the diagonal. Bars are 95% confidence intervals, and figures are counts."
        )
        blocks.append(Picture(_reliability(events[:PICTURED]), caption))
    return [Section(f"Quantities of bridge {found.name}", blocks)]


def _values(header: list[str], rows: Rows, paired: bool) -> Table:
    def law(moments: Metrics) -> str:
        return f"{spelled(moments['mean'])} ± {spelled(moments['std'])}"

    keys = _SCORES if paired else ()
    body = [
        [*row, law(own["truth"]), law(own["draws"]), *(cell(own, key) for key in keys)] for row, own in rows
    ]
    caption = "The formula of each test case's truth, and of its draws: their means ± standard deviations."
    caption += f" The RMSE is that of the draws' average. {INTERVALS}" * paired
    return Table([*header, "truth", "draws", *(TITLES[key] for key in keys)], body, caption)


def _events(header: list[str], rows: Rows, paired: bool) -> Table:
    def share(scores: Metrics, key: str) -> str:
        value, low, high = (100 * x for x in scores[key])
        interval = "" if math.isnan(low) else f" [{spelled(low)}, {spelled(high)}]"
        return MISSING if math.isnan(value) else f"{spelled(value)}%{interval}"

    body = [
        [*row, share(own, "frequency"), share(own, "probability")]
        + ([cell(own, "brier"), own["brier_skill"]] if paired else [])
        for row, own in rows
    ]
    titles = ["event", "happened", "mean probability", *["Brier score", "skill"] * paired]
    skill = (
        "Skill is 1 for certain and right forecasts, and 0 for always giving the event's frequency. " * paired
    )
    return Table([*header, *titles], body, skill + INTERVALS)


def _reliability(rows: Rows) -> "Figure":
    figure, axes = panels(math.ceil(len(rows) / A_ROW), min(len(rows), A_ROW), width=2.8, height=2.8)
    for panel in axes.flat[len(rows) :]:
        panel.set_visible(False)
    for panel, ((name, *rest), scores) in zip(axes.flat, rows, strict=False):
        panel.plot([0, 1], [0, 1], color="0.7", lw=1)
        for each in scores["reliability"].values():
            chance, (frequency, low, high) = each["probability"].value, each["frequency"]
            panel.plot([chance, chance], [low, high], color="C0", lw=1)
            panel.plot(chance, frequency, "o", color="C0", markersize=4)
            panel.annotate(f" {each['count']:,}", (chance, frequency), fontsize=7, va="top")
        panel.set_title(literal(", ".join([short(str(name)), *map(str, rest)])), fontsize=9)
        panel.set_xlabel("probability", fontsize=9)
        panel.set_ylabel("frequency", fontsize=9)
    return figure
