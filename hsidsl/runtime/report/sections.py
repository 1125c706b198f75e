"""The report on bridges. Each has pictures first, then the figures behind them."""

import torch

from hsidsl.runtime import ranks
from hsidsl.runtime.domains import radial_spectrum
from hsidsl.runtime.evaluation.bridges import Evaluation
from hsidsl.runtime.evaluation.findings import Findings
from hsidsl.runtime.evaluation.trial import Drawn
from hsidsl.runtime.report import pictures, tables
from hsidsl.runtime.report.document import Picture, Report, Section, Table

PICTURED_FIELDS = 4
PICTURED_INPUTS = 2


def bridges_report(name: str, evaluation: Evaluation, seed: int) -> Report:
    findings, dataset = evaluation.findings, evaluation.dataset
    parts = [of_bridge(found) for found in findings] if ranks.rank() == 0 else []
    return Report(
        name,
        evaluation.metrics,
        tables.summary(findings),
        [*parts, Section("Data", [f"{dataset.split}."])],
        evaluation.warnings,
        {"evaluation": seed},
        dataset.digest,
        evaluation.records,
    )


def of_bridge(found: Findings) -> Section:
    blocks: list[str | Table | Picture] = [tables.errors(found) if found.paired else tables.distances(found)]
    if found.drawn:
        sampler, drawn = next(iter(found.drawn.items()))
        blocks = [_fields(found, sampler, drawn), _evolution(found, sampler, drawn), *blocks]
        blocks += [tables.calibration(found), *_ranks(found)] if found.paired else []
        blocks += _spectra(found)
    if found.rollout:
        blocks.append(tables.rollout(found, found.rollout))
    if found.theory:
        blocks += tables.theory(found.theory)
    return Section(f"Bridge {found.name}", blocks)


def _fields(found: Findings, sampler: str, drawn: Drawn) -> Picture:
    source, target, grid = found.cases.source, found.cases.target, found.cases.grid
    names, examples = target.names[:PICTURED_FIELDS], []
    for case, mean, draws in drawn.shown[: PICTURED_FIELDS // len(names)]:
        inputs = {}
        if source:
            # The last channels of a window of times are the latest.
            fields = [n for n in range(source.channels) if not source.scalar[n]][-PICTURED_INPUTS:]
            inputs = {source.names[n]: source.physical(case.given)[..., n] for n in fields}
        truth, mean, draws = map(target.physical, (case.truth, mean, draws))
        for n, name in enumerate(names):
            index, centre = int(case.indices), mean[..., n] if found.paired else None
            examples.append(pictures.Example(name, index, inputs, truth[..., n], centre, draws[..., n]))
    caption = f"Test cases at fixed places in the set, in physical units, drawn by sampler {sampler}."
    caption += " The first axis runs upwards, and grey is missing." * (grid.ndim == 2)
    caption += " Shown is the middle slice across the first axis; grey is missing." * (grid.ndim == 3)
    return Picture(pictures.fields(examples, grid), caption)


def _evolution(found: Findings, sampler: str, drawn: Drawn) -> Picture:
    times, states = drawn.path
    caption = (
        f"The path of sampler {sampler} to the first draw of {found.cases.target.names[0]}, standardised and "
        "before calibration. The times are evenly spaced in the solver's steps, and each has its own scale."
    )
    return Picture(pictures.evolution(times, states[..., 0], found.cases.grid), caption)


def _ranks(found: Findings) -> list[Picture]:
    counts = {
        f"{channel.name}, {sampler}": torch.tensor(metrics["rank_histogram"][channel.name])
        for channel in found.cases.channels[:PICTURED_FIELDS]
        for sampler, metrics in found.samplers.items()
        if metrics["draws"] > 1
    }
    caption = "Rank histograms: flat if calibrated, a U if too narrow, a dome if too wide, a slope if biased."
    return [Picture(pictures.rank_histograms(counts), caption)] if counts else []


def _spectra(found: Findings) -> list[Picture]:
    """Each sampler has a panel of its own, because it may have had other cases."""
    grid, channels = found.cases.grid, found.cases.channels[:PICTURED_FIELDS]
    powers = {
        f"{channel.name}, {sampler}": {kind: x[:, n] * channel.scale**2 for kind, x in drawn.powers.items()}
        for n, channel in enumerate(channels)
        for sampler, drawn in found.drawn.items()
        if not channel.scalar
    }
    wave_numbers = radial_spectrum(torch.zeros(1, *grid.shape, 1), grid)[0]
    caption = "Spectra. Draws should follow the truth; a mean is smoother wherever the answer is uncertain."
    return [Picture(pictures.spectra(wave_numbers, powers), caption)] if powers else []
