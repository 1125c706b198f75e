"""The report's section on a bridge's rollouts."""

import math
from typing import TYPE_CHECKING

import torch

from hsidsl.runtime.domains import radial_spectrum
from hsidsl.runtime.evaluation.findings import Findings
from hsidsl.runtime.evaluation.rollouts import USEFUL
from hsidsl.runtime.evaluation.scores import Channel
from hsidsl.runtime.evaluation.trial import Metrics
from hsidsl.runtime.report import pictures
from hsidsl.runtime.report.document import Cell, Picture, Section, Table
from hsidsl.runtime.report.plots import literal, panels, short
from hsidsl.runtime.report.tables import INTERVALS, cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURED = 4
PREDICTIONS = ("average", "persistence", "training_mean")


def of_rollouts(found: Findings) -> list[Section]:
    if not (metrics := found.rollout):
        return []
    channels, grid = found.cases.channels, found.cases.grid
    caption = (
        f"Rollouts of {metrics['draws']} draws from {metrics['cases']} test cases, in physical units. The "
        "spread should follow the average's error. Later leads may have fewer cases."
    )
    blocks: list[Table | Picture] = [
        Picture(_by_lead(metrics["steps"], channels[:PICTURED]), caption),
        _outcome(metrics, channels),
        _leads(metrics["steps"], channels),
    ]
    if fields := [channel.name for channel in channels if not channel.scalar][:PICTURED]:
        spectra = {name: metrics["long_run"][name]["spectrum"] for name in fields}
        powers = {name: {kind: torch.tensor(x) for kind, x in own.items()} for name, own in spectra.items()}
        wave_numbers = radial_spectrum(torch.zeros(1, *grid.shape, 1), grid)[0]
        caption = "Spectra of the departures from the training mean, over the later half of the leads."
        blocks.append(Picture(pictures.spectra(wave_numbers, powers), caption))
    return [Section(f"Rollouts of bridge {found.name}", blocks)]


def _outcome(metrics: Metrics, channels: list[Channel]) -> Table:
    rows: list[list[Cell]] = [
        [
            channel.name,
            metrics["skill_lost_at"][channel.name] or f"after {max(metrics['steps']):,}",
            *(cell(metrics["long_run"][channel.name], key) for key in ("amplitude", "roughness")),
        ]
        for channel in channels
    ]
    caption = (
        f"Useful skill is lost at the step where the correlation falls below {USEFUL}. The ratios of the "
        f"draws to the truth are over the later half of the leads, and should be 1. {INTERVALS}"
    )
    return Table(
        ["field", "skill is lost at step", "amplitude / truth's", "roughness / truth's"], rows, caption
    )


def _leads(steps: dict[int, Metrics], channels: list[Channel]) -> Table:
    names = [name for name in PREDICTIONS if name in steps[1]]
    rows: list[list[Cell]] = [
        [
            channel.name,
            step,
            *(cell(scores[name][channel.name], channel.convention) for name in names),
            scores["correlation"][channel.name],
            cell(scores["calibration"][channel.name], "spread_over_skill"),
        ]
        for channel in channels
        for step, scores in steps.items()
        if step.bit_count() == 1 or step == max(steps)
    ]
    caption = (
        "Errors in the summary's convention. The correlation is between the average's departures from the "
        "training mean and the truth's."
    )
    header = ["field", "step", *(name.replace("_", " ") for name in names), "correlation", "spread / skill"]
    return Table(header, rows, caption)


def _by_lead(steps: dict[int, Metrics], channels: list[Channel]) -> "Figure":
    figure, axes = panels(len(channels), 2, width=5, height=2.8)
    for (errors, skill), name in zip(axes, (channel.name for channel in channels), strict=True):
        lines = {
            key.replace("_", " "): [scores[key][name]["rmse"].value for scores in steps.values()]
            for key in PREDICTIONS
            if key in steps[1]
        }
        ratios = (scores["calibration"][name]["spread_over_skill"].value for scores in steps.values())
        lines["spread"] = [ratio * error for ratio, error in zip(ratios, lines["average"], strict=True)]
        for label, values in lines.items():
            errors.plot(list(steps), values, label=label, lw=1.2, ls="--" if label == "spread" else "-")
        if all(0 < value < math.inf for value in lines["average"]):
            errors.set_yscale("log")
        errors.legend(fontsize=8, frameon=False)
        skill.plot(list(steps), [scores["correlation"][name] for scores in steps.values()], lw=1.2)
        skill.axhline(USEFUL, color="grey", lw=0.8, ls=":")
        for panel, title in ((errors, "RMSE and spread"), (skill, "correlation")):
            panel.set_title(f"{literal(short(name))}: {title}", fontsize=10)
            panel.set_xlabel("step", fontsize=9)
    return figure
