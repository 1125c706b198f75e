"""The report on bridges. Each has pictures first, then the figures behind them."""

import torch
from torch import Tensor

from hsidsl.runtime import ranks
from hsidsl.runtime.domains import Grid, Mesh, radial_spectrum
from hsidsl.runtime.evaluation.bridges import Evaluation
from hsidsl.runtime.evaluation.cases import Chunk
from hsidsl.runtime.evaluation.findings import Findings
from hsidsl.runtime.evaluation.trial import Drawn
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.spaces import by_space, own_points
from hsidsl.runtime.report import pictures, scalars, tables
from hsidsl.runtime.report.document import Picture, Report, Section, Table
from hsidsl.runtime.report.map_axes import MapAxes
from hsidsl.runtime.report.mesh_axes import MeshAxes
from hsidsl.runtime.report.plots import short
from hsidsl.runtime.report.quantities import of_quantities
from hsidsl.runtime.report.rollouts import of_rollouts

PICTURED_FIELDS = 4
PICTURED_INPUTS = 2
RANKS_A_ROW = 5

Shown = list[tuple[Chunk, Tensor, Tensor]]


def bridges_report(name: str, evaluation: Evaluation, seed: int) -> Report:
    findings, dataset = evaluation.findings, evaluation.dataset
    parts = [
        section
        for found in findings
        if ranks.rank() == 0
        for section in (of_bridge(found), *of_rollouts(found), *of_quantities(found))
    ]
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
    blocks: list[str | Table | Picture] = (
        [tables.errors(found)] if found.paired else [*tables.distances(found)]
    )
    if found.drawn:
        sampler, drawn = next(iter(found.drawn.items()))
        shown = (
            [*_fields(found, sampler, drawn), _evolution(found, sampler, drawn)] if _pictured(found) else []
        )
        blocks = [*shown, *_scalars(found, sampler, drawn), *blocks]
        blocks += (
            [tables.calibration(found), *tables.whole_draws(found), *_ranks(found)] if found.paired else []
        )
        for channels in by_space(found.cases.target, _pictured(found)).values():
            blocks += _spectra(found, channels)
    if found.theory:
        blocks += tables.theory(found.theory)
    return Section(f"Bridge {found.name}", blocks)


def _axes(side: FieldSet, grid: Grid, channel: int) -> MapAxes:
    if side.spaces:
        side = side.spaces.of_channel(channel).side(side)
        grid = side.grid
    return MeshAxes(grid) if isinstance(grid, Mesh) else MapAxes.of(side, grid)


def _pictured(found: Findings) -> list[int]:
    """The channels that are shown as fields."""
    return [n for n, scalar in enumerate(found.cases.target.scalar) if not scalar][:PICTURED_FIELDS]


def _scalars(found: Findings, sampler: str, drawn: Drawn) -> list[Picture]:
    target = found.cases.target
    places = [n for n, scalar in enumerate(target.scalar) if scalar]
    if not (places and drawn.scalars):
        return []
    draws, truth = drawn.scalars
    caption = f"{len(draws):,} draws by sampler {sampler}"
    caption += " for the first test case, with the truth" if found.paired else ", with as many test cases"
    plots = [(scalars.pair_plot, places[: scalars.PAIRED])]
    plots += [(scalars.histograms, places[scalars.PAIRED : scalars.MOST])] * (len(places) > scalars.PAIRED)
    rest = f" Only the first {scalars.MOST} scalars are pictured." * (len(places) > scalars.MOST)
    return [
        Picture(
            plot([target.names[n] for n in own], draws[:, own], truth[:, own]), f"{caption} in black.{rest}"
        )
        for plot, own in plots
    ]


def _fields(found: Findings, sampler: str, drawn: Drawn) -> list[Picture]:
    """A picture for each space. Inputs on other spaces come first, in pictures of their own."""
    source, target = found.cases.source, found.cases.target
    # The last channels of a window of times are the latest.
    given = [n for n in range(source.channels) if not source.scalar[n]][-PICTURED_INPUTS:] if source else []
    inputs, wanted = by_space(source, given), by_space(target, _pictured(found))
    shown = drawn.shown[: PICTURED_FIELDS // len(_pictured(found))]
    elsewhere = [_inputs(found, shown, own) for space, own in inputs.items() if space not in wanted]
    return elsewhere + [
        _on_one_space(found, sampler, shown, inputs.get(space, []), own) for space, own in wanted.items()
    ]


def _inputs(found: Findings, shown: Shown, channels: list[int]) -> Picture:
    source = found.cases.source
    assert source
    space = _axes(source, found.cases.grid, channels[0])
    given = {
        f"{short(source.names[n])}, case {int(case.indices)}": own_points(
            source, n, source.physical(case.given)
        )[..., n]
        for case, _, _ in shown
        for n in channels
    }
    return Picture(pictures.row(given, space), "What was given." + ("" if space.is_line else space.caption()))


def _on_one_space(
    found: Findings, sampler: str, shown: Shown, given: list[int], wanted: list[int]
) -> Picture:
    source, target, grid = found.cases.source, found.cases.target, found.cases.grid
    names, examples = {n: target.names[n] for n in wanted}, []
    for case, mean, draws in shown:
        inputs = {}
        if source:
            inputs = {
                source.names[n]: own_points(source, n, source.physical(case.given))[..., n] for n in given
            }
        truth, mean, draws = (
            own_points(target, wanted[0], target.physical(x)) for x in (case.truth, mean, draws)
        )
        for n, name in names.items():
            index, centre = int(case.indices), mean[..., n] if found.paired else None
            examples.append(
                pictures.Example(
                    name,
                    index,
                    inputs,
                    truth[..., n],
                    centre,
                    draws[..., n],
                    target.units(n),
                    _axes(target, case.grid, n),
                )
            )
    caption = f"Test cases at fixed places in the set, in physical units, drawn by sampler {sampler}."
    space = _axes(target, grid, wanted[0])
    return Picture(pictures.fields(examples, space), caption + ("" if space.is_line else space.caption()))


def _evolution(found: Findings, sampler: str, drawn: Drawn) -> Picture:
    (times, states), n = drawn.path, _pictured(found)[0]
    caption = (
        f"The path of sampler {sampler} to the first draw of {found.cases.target.names[n]}, standardised and "
        "before calibration. The times are evenly spaced in the solver's steps, and each has its own scale."
    )
    target = found.cases.target
    states = target.spaces.of_channel(n).placement.gathered(states) if target.spaces else states
    return Picture(pictures.evolution(times, states[..., n], _axes(target, found.cases.grid, n)), caption)


def _ranks(found: Findings) -> list[Picture]:
    """A row for each field: its points and its summaries. Scalars follow."""
    drawn = [(sampler, metrics) for sampler, metrics in found.samplers.items() if "whole_draws" in metrics]
    blocks = []
    for place, (sampler, metrics) in enumerate(drawn):
        # Other samplers than the first are shown by one row, which keeps the report quick.
        fields = [channel.name for channel in found.cases.channels if not channel.scalar]
        single = [channel.name for channel in found.cases.channels if channel.scalar]
        counts = {}
        for name in fields[: 1 if place else PICTURED_FIELDS]:
            counts[name, "each point"] = metrics["rank_histogram"][name]
            counts |= {
                (name, key): test["rank_histogram"] for key, test in metrics["whole_draws"][name].items()
            }
        counts |= {
            (name, ""): metrics["rank_histogram"][name]
            for name in single[: RANKS_A_ROW * (1 if place else 3)]
        }
        titled = [
            (f"{short(name)}: {key}".removesuffix(": "), torch.tensor(x)) for (name, key), x in counts.items()
        ]
        caption = (
            f"Rank histograms of sampler {sampler}, by the number of draws below the truth: flat if "
            "calibrated, a U if too narrow, a dome if too wide, and falling if the draws are too high."
        )
        blocks.append(Picture(pictures.rank_histograms(titled, RANKS_A_ROW), caption))
    return blocks


def _spectra(found: Findings, pictured: list[int]) -> list[Picture]:
    """Each sampler has a panel of its own, because it may have had other cases."""
    grid = _axes(found.cases.target, found.cases.grid, pictured[0]).grid
    channels = {n: found.cases.channels[n] for n in pictured}
    wave_numbers = radial_spectrum(torch.zeros(1, *grid.shape, 1), grid)[0]
    powers = {
        f"{channel.name}, {sampler}": {
            kind: x[: len(wave_numbers), n] * channel.scale**2 for kind, x in drawn.powers.items()
        }
        for n, channel in channels.items()
        for sampler, drawn in found.drawn.items()
        if not channel.scalar
    }
    caption = "Spectra. Draws should follow the truth; a mean is smoother wherever the answer is uncertain."
    return [Picture(pictures.spectra(wave_numbers, powers), caption)] if powers else []
