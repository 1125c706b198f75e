"""One bridge on the test cases: its mean, its baselines and each of its samplers."""

import math
from argparse import Namespace
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hsidsl.runtime.bridges.simulation import Ensemble
from hsidsl.runtime.domains import Grid, radial_spectrum
from hsidsl.runtime.evaluation import theory
from hsidsl.runtime.evaluation.baselines import (
    Predictor,
    fitted_cases,
    given_on_test_grid,
    on_test_grid,
    predictions,
)
from hsidsl.runtime.evaluation.cases import Cases, Chunk
from hsidsl.runtime.evaluation.coordinates import Coordinates
from hsidsl.runtime.evaluation.distances import distances
from hsidsl.runtime.evaluation.joint import JointTest, joint_test
from hsidsl.runtime.evaluation.options import MOST_CASES, affordable, default_draws, pictured_draws
from hsidsl.runtime.evaluation.quantities import QuantityScores
from hsidsl.runtime.evaluation.scores import (
    Sums,
    by_name,
    calibration,
    ensemble_sums,
    error_sums,
    errors,
    rmse_ratios,
)
from hsidsl.runtime.evaluation.summaries import summary_sums_of, summary_tests
from hsidsl.runtime.evaluation.two_sample import two_sample_test
from hsidsl.runtime.fields.transforms import wrapped
from hsidsl.runtime.inference.bridge import TrainedBridge
from hsidsl.runtime.subsets import spread_out

Metrics = dict[str, Any]

SHOWN_CASES = 2
BOUND_CASES, ROUGHNESS_CASES = 4, 16
# Draws that are compared as a set are held together, and every pair of them is measured.
LAW_VALUES, LAW_CASES = 2**24, 4096


@dataclass(frozen=True)
class Drawn:
    """What a sampler gave. The rest is for pictures: standardised, and on the CPU."""

    metrics: Metrics
    shown: list[tuple[Chunk, Tensor, Tensor]]  # a few single cases, each with its mean and its draws
    powers: dict[str, Tensor]  # (shell, channel) for each kind of field
    path: tuple[Tensor, Tensor]  # times, and the first case's states
    scalars: tuple[Tensor, Tensor] | None  # physical draws and truths, each (case, channel)


@dataclass(frozen=True)
class Trial:
    trained: TrainedBridge
    cases: Cases
    options: Namespace

    def ensemble(self, chunk: Chunk, draws: int, sampler: str | None = None, trace: bool = False) -> Ensemble:
        return self._as_scored(chunk, self._drawn(chunk, draws, sampler, trace))

    def _drawn(self, chunk: Chunk, draws: int, sampler: str | None, trace: bool = False) -> Ensemble:
        cases, given = self.cases, self.cases.shown(chunk)
        return self.trained.on(chunk.grid).ensemble(
            given, chunk.grid, draws, sampler, cases.seed, chunk.first, trace
        )

    def _as_scored(self, chunk: Chunk, found: Ensemble) -> Ensemble:
        paired = found.mean is not None and self.trained.model.space.informative
        return self.cases.as_scored(found, chunk.truth if paired else None)

    @cached_property
    def quantities(self) -> QuantityScores:
        return QuantityScores(self.trained, self.cases)

    def point_errors(self, baselines: dict[str, Predictor]) -> dict[str, Metrics]:
        """The errors on every case of the baselines, and of the mean if it takes no draws."""
        cases, count = self.cases, len(self.cases.data.test)

        def score(chunk: Chunk) -> dict[str, Sums]:
            guesses = predictions(cases, baselines, chunk)
            if (mean := self.ensemble(chunk, 0).mean) is not None:
                guesses["mean"] = mean
            return {
                name: error_sums(x[:, None], chunk.scored, cases.channels, chunk.shares)
                for name, x in guesses.items()
            }

        sums = by_name(cases.each(torch.arange(count), 1 + len(baselines), score))
        rows = {name: {"cases": count, "errors": errors(own, cases.channels)} for name, own in sums.items()}
        for name in baselines if "mean" in sums else ():
            rows[name]["rmse_over_mean"] = rmse_ratios(sums[name], sums["mean"], cases.channels)
        return rows

    def paired(self, sampler: str, main: bool) -> Drawn:
        """Scores each case's ensemble against its truth."""
        cases, (evaluations, path) = self.cases, self._probe(sampler)
        settings, work = self.trained.simulator.sampler(sampler), evaluations * self.trained.grid.size
        draws = self.options.draws or default_draws(work, self.trained.device, main)
        if self.trained.simulator.repeats(settings):
            draws = 1  # they would all be the same
        chosen = self._chosen(len(cases.data.test), draws * work)

        def score(chunk: Chunk) -> tuple[dict[str, Sums], list[tuple[Chunk, Tensor, Tensor]]]:
            found = self._as_scored(chunk, drawn := self._drawn(chunk, draws, sampler))
            mean = found.samples.mean(1) if found.mean is None else found.mean
            fields = {"truth": chunk.truth, "mean": mean, "draws": found.samples[:, 0]}
            sums = {
                "mean": error_sums(mean[:, None], chunk.scored, cases.channels, chunk.shares),
                "draw": error_sums(found.samples, chunk.scored, cases.channels, chunk.shares),
                "ensemble": ensemble_sums(found.samples, chunk.scored, chunk.shares),
                "powers": {name: self._power(x, chunk.truth, chunk.grid) for name, x in fields.items()},
            } | self.quantities.sums(chunk, drawn.samples)
            if draws > 1:
                sums |= self._whole_draws(chunk, found.samples)
            return sums, _shown(chunk, mean, found.samples, len(chosen))

        parts, shown = zip(*cases.each(chosen, draws, score), strict=True)
        sums = by_name(parts)
        ranks = sums["ensemble"]["ranks"].sum(0)
        metrics = {
            "cases": len(chosen),
            "draws": draws,
            "evaluations": evaluations,
            "errors": errors(sums["draw"], cases.channels),
            "errors_of_mean": errors(sums["mean"], cases.channels),
            "calibration": calibration(sums["ensemble"], cases.channels),
            "rank_histogram": {
                c.name: (r / r.sum()).tolist() for c, r in zip(cases.channels, ranks, strict=True)
            },
        }
        if quantities := self.quantities.metrics(sums, paired=True):
            metrics["quantities"] = quantities
        if draws > 1:
            metrics["whole_draws"] = summary_tests(sums["summaries"], cases.channels)
            metrics["classifier"] = joint_test(sums["joint"])
        scalars = None
        if main and any(cases.target.scalar):
            first = cases.chunk(torch.arange(1))
            many = self.ensemble(
                first, pictured_draws(work, self.trained.device) if draws > 1 else 1, sampler
            )
            scalars = self._scalars(many.samples[0], first.truth)
        powers = {kind: power.mean(0) for kind, power in sums["powers"].items()}
        return Drawn(metrics, sum(shown, []), powers, path, scalars)

    def unpaired(self, sampler: str) -> Drawn:
        """Compares one draw for each case, as a set, with the test set."""
        cases, (evaluations, path) = self.cases, self._probe(sampler)
        count = min(map(cases.data.test.count, cases.data.sides))
        chosen = self._chosen(count, evaluations * self.trained.grid.size)
        chosen = spread_out(count, min(len(chosen), max(LAW_VALUES // cases.values, 4), LAW_CASES))

        def draw(chunk: Chunk) -> tuple[Tensor, list[tuple[Chunk, Tensor, Tensor]], dict[str, Sums]]:
            samples = self._as_scored(chunk, drawn := self._drawn(chunk, 1, sampler)).samples
            shown = _shown(chunk, samples[:, 0], samples, len(chosen))
            return samples[:, 0].cpu(), shown, self.quantities.sums(chunk, drawn.samples)

        parts, shown, sums = zip(*cases.each(chosen, 1, draw), strict=True)
        fields = {"truth": cases.truth(chosen).cpu(), "draws": torch.cat(parts)}
        metrics = {
            "draws": 1,
            "evaluations": evaluations,
            **self._distances(fields["draws"], fields["truth"]),
        }
        if quantities := self.quantities.metrics(by_name(sums), paired=False):
            metrics["quantities"] = quantities
        powers = {name: self._power(x, fields["truth"], cases.grid).mean(0) for name, x in fields.items()}
        return Drawn(metrics, sum(shown, []), powers, path, self._scalars(fields["draws"], fields["truth"]))

    def law_baselines(self) -> dict[str, Metrics]:
        """Training fields stand for a perfect model, and their mean for one that has learned nothing."""
        cases, side = self.cases, self.cases.sides[1]
        train, test = cases.data.train, cases.data.test
        most = min(len(fitted_cases(cases)), max(self.options.cases or 0, MOST_CASES))
        count = min(train.count(side), test.count(side), most)
        fields = on_test_grid(cases, train, spread_out(train.count(side), count), side).cpu()
        truth = cases.truth(spread_out(test.count(side), count)).cpu()
        sets = {"training_fields": fields, "training_mean": fields.nanmean(0).expand_as(fields)}
        return {name: self._distances(x, truth) for name, x in sets.items()}

    def theory(self) -> Metrics:
        """On validation cases, which are held out and, unlike test cases, always on the training grid."""
        cases, validation = self.cases.for_model, self.cases.for_model.data.validation
        truth = validation.take(spread_out(len(validation), ROUGHNESS_CASES), cases.sides[1])
        roughness = None if all(cases.target.scalar) else theory.cameron_martin(self.trained, truth)
        chosen = spread_out(len(validation), BOUND_CASES)
        truth = validation.take(chosen, cases.sides[1])
        given = truth[..., :0]
        if cases.source:
            given = cases.measure(validation.take(chosen, cases.sides[0]), chosen)
        return {
            "wasserstein_bound": asdict(theory.wasserstein_bound(self.trained, given, truth)),
            "cameron_martin": roughness and asdict(roughness) | {"inside": roughness.inside},
        }

    def _distances(self, fields: Tensor, truth: Tensor) -> Metrics:
        cases, fields = self.cases, fields.masked_fill(truth.isnan(), math.nan)
        return {
            "cases": len(truth),
            "distances": distances(fields, truth, cases.channels),
            "classifier": two_sample_test(fields, truth, cases.grid, cases.target.scalar),
        }

    def _whole_draws(self, chunk: Chunk, samples: Tensor) -> dict[str, Sums]:
        """Angles go back into one fixed turn, since these tests must treat the truth as they treat a draw."""
        cases = self.cases
        periods = samples.new_tensor([channel.period for channel in cases.channels])
        samples, truth = wrapped(samples, periods), wrapped(cases.target.spaces.copied(chunk.scored), periods)
        members = torch.cat([truth[:, None], samples], 1)
        if chunk.grid != cases.grid:
            members = chunk.grid.move(members.flatten(0, 1), cases.grid).unflatten(0, members.shape[:2])
        return {
            "summaries": summary_sums_of(cases.target, samples, truth, chunk.grid),
            "joint": self._joint.sums(given_on_test_grid(cases, chunk), members[:, 1:], members[:, 0]),
        }

    @cached_property
    def _joint(self) -> JointTest:
        cases, chosen = self.cases, fitted_cases(self.cases)
        assert cases.source is not None
        inputs, targets = (on_test_grid(cases, cases.data.train, chosen, side) for side in cases.sides)
        source, target = Coordinates(inputs, cases.source.scalar), Coordinates(targets, cases.target.scalar)
        return JointTest(source, target, cases.measure(inputs, chosen), targets)

    def _scalars(self, draws: Tensor, truth: Tensor) -> tuple[Tensor, Tensor] | None:
        if not any(self.cases.target.scalar):
            return None
        drawn, true = (
            self.cases.target.physical(x.flatten(1, -2).nanmedian(1).values) for x in (draws, truth)
        )
        return drawn.cpu(), true.cpu()

    def _probe(self, sampler: str) -> tuple[int, tuple[Tensor, Tensor]]:
        """The first case's first draw: what it cost, and the path that it took."""
        found = self.ensemble(self.cases.chunk(torch.arange(1)), 1, sampler, trace=True)
        assert found.path is not None
        return found.evaluations, (found.path[0], found.path[1][0].cpu())

    def _chosen(self, count: int, work: int) -> Tensor:
        return spread_out(count, self.options.cases or affordable(work, self.trained.device))

    def _power(self, x: Tensor, truth: Tensor, grid: Grid) -> Tensor:
        """Every kind of field gets the truth's gaps, so that their edges add the same power to each."""
        x, parts = x.masked_fill(truth.isnan(), 0), self.cases.target.spaces.parts
        if not parts:
            return radial_spectrum(x, grid)[1].cpu()
        powers = [radial_spectrum(part.own(x), part.placement.own)[1].cpu() for part in parts]
        shells = max(power.shape[1] for power in powers)  # Each space has its own, and NaN fills the rest.
        return torch.cat(
            [functional.pad(p, (0, 0, 0, shells - p.shape[1]), value=math.nan) for p in powers], -1
        )


def _shown(chunk: Chunk, mean: Tensor, samples: Tensor, count: int) -> list[tuple[Chunk, Tensor, Tensor]]:
    """Those of this chunk's cases that are pictured: fixed places among the chosen, whatever their errors."""
    rows = (spread_out(count, SHOWN_CASES) - chunk.first).tolist()
    return [
        (chunk.row(row), mean[row].to("cpu", copy=True), samples[row].to("cpu", copy=True))
        for row in rows
        if 0 <= row < len(mean)
    ]
