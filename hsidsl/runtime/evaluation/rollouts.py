"""How a time series' errors and spread grow when each draw is fed back in, until there is no skill left."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from hsidsl.runtime import ranks
from hsidsl.runtime.domains import Grid, radial_spectrum
from hsidsl.runtime.evaluation.baselines import Predictor, predictions
from hsidsl.runtime.evaluation.cases import Chunk
from hsidsl.runtime.evaluation.estimates import ratio
from hsidsl.runtime.evaluation.options import FEWEST_CASES, affordable, allowance
from hsidsl.runtime.evaluation.scores import (
    Channel,
    Sums,
    by_name,
    calibration,
    ensemble_sums,
    error_sums,
    errors,
    rmse_ratios,
)
from hsidsl.runtime.evaluation.trial import Metrics, Trial
from hsidsl.runtime.inference.rollouts import Rollout
from hsidsl.runtime.progress import counted, stage
from hsidsl.runtime.subsets import spread_out

DRAWS = 8
FEWEST_STEPS, MOST_STEPS = 16, 2048
USEFUL = 0.8  # the correlation between a forecast's departures from the training mean and the truth's
LOST = 0.5  # the same, at half of the lead that is followed
LEAD_RATIO = 1.12  # of each scored lead to the last, once they are more than a step apart


@dataclass(frozen=True)
class _Follower:
    trial: Trial
    sampler: str
    baselines: dict[str, Predictor]

    def steps(self, chunk: Chunk, leads: list[int]) -> Iterator[tuple[int, Tensor, Tensor]]:
        """At each of the leads, the draws and the truth, which is NaN where a trajectory has ended."""
        cases, horizons = self.trial.cases, self.trial.cases.data.test.horizons[chunk.indices]
        named = self.sampler if self.trial.options.sampler else None  # as sample.py would draw them

        def later(step: int) -> Tensor:
            return cases.later(chunk, horizons.clamp_max(step))

        start = (cases.shown(chunk), chunk.grid, DRAWS, named, cases.seed, chunk.first, later)
        static = chunk.scored.isnan() & ~chunk.truth.isnan()
        for step, ensemble in zip(
            counted(range(1, leads[-1] + 1)), Rollout(self.trial.trained.on(chunk.grid), *start), strict=False
        ):
            if step in leads:
                truth = cases.truth(chunk.indices, horizons.clamp_max(step)).masked_fill(static, math.nan)
                truth[horizons < step] = math.nan
                yield step, cases.as_scored(ensemble, truth).samples, truth

    def lost_at(self, starts: Tensor, most: int) -> int:
        """The lead at which these few forecasts have no skill left in any channel."""
        cases = self.trial.cases
        chunk = cases.chunk(starts if cases.data.test.grid.placed else starts[:1])
        (usual,) = predictions(cases, {"": self.baselines["training_mean"]}, chunk).values()
        for step, samples, truth in self.steps(chunk, _leads(most)):
            if not (_correlations(_products(samples.mean(1), truth, usual)) > LOST).any():
                return step
        return most

    def score(self, leads: list[int], chunk: Chunk) -> dict[tuple[int, str], Sums]:
        cases, sums = self.trial.cases, dict[tuple[int, str], Sums]()
        # Regression is left out: it was fitted for one step.
        guesses = predictions(
            cases, {name: own for name, own in self.baselines.items() if "regression" not in name}, chunk
        )
        usual, late = guesses["training_mean"], []
        for step, samples, truth in self.steps(chunk, leads):
            for name, guess in {"average": samples.mean(1), **guesses}.items():
                sums[step, name] = error_sums(guess[:, None], truth, cases.channels, chunk.shares)
            sums[step, "calibration"] = ensemble_sums(samples, truth, chunk.shares)
            sums[step, "correlation"] = _products(samples.mean(1), truth, usual)
            if 2 * step > leads[-1]:
                both = (torch.cat([truth[:, None], samples], 1) - usual[:, None]).where(
                    ~truth.isnan()[:, None], 0
                )
                power = radial_spectrum(both.flatten(0, 1), chunk.grid)[1].unflatten(0, both.shape[:2])
                energy = torch.stack([_energies(x, chunk.grid) for x in both.unbind(1)], 1)
                late.append([power[:, 0], power[:, 1:].mean(1), energy[:, 0], energy[:, 1:].mean(1)])
        keys = ("true_power", "power", "true_energies", "energies")
        sums[0, "late"] = {key: torch.stack(own).mean(0).cpu() for key, *own in zip(keys, *late, strict=True)}
        return sums


def rollout(trial: Trial, sampler: str, evaluations: int, baselines: dict[str, Predictor]) -> Metrics | None:
    """None where the test cases reach no further than one step."""
    cases, trained, horizons = trial.cases, trial.trained, trial.cases.data.test.horizons
    reach = int(horizons.topk(min(FEWEST_CASES, math.ceil(len(horizons) / 4))).values[-1])
    if reach < 2 or cases.source is None:
        return None
    follower, channels = _Follower(trial, sampler, baselines), cases.channels
    quick = trained.stepping.amplitudes is not None and not trial.options.sampler
    work = DRAWS * (1 if quick else evaluations) * trained.grid.size  # in one step of one case
    longest = MOST_STEPS if trial.options.cases else min(allowance(trained.device) // work, MOST_STEPS)
    steps = min(reach, max(longest, FEWEST_STEPS))
    whole = (horizons >= steps).nonzero()[:, 0]
    if steps > FEWEST_STEPS:
        starts = whole[spread_out(len(whole), 2)]
        with stage(f"{trained.name}: finding how far to forecast"):
            lost = ranks.on_first(lambda: follower.lost_at(starts, (steps + 1) // 2))
        steps = min(steps, max(2 * lost, FEWEST_STEPS))
    # Starts that reach the last lead come first, and then later ones, which sharpen the early leads.
    most = trial.options.cases or affordable(steps * work, trained.device)
    whole, partly = (
        ((horizons >= low) & (horizons < high)).nonzero()[:, 0]
        for low, high in ((steps, math.inf), (steps / 2, steps))
    )
    chosen = whole[spread_out(len(whole), most)]
    chosen = torch.cat([chosen, partly[spread_out(len(partly), most - len(chosen))]]).sort().values

    leads = _leads(steps)
    with stage(f"{trained.name}: scoring rollouts"):
        sums = by_name(cases.each(chosen, DRAWS, partial(follower.score, leads)))
    by_step = {
        step: _at_lead({name: own for (lead, name), own in sums.items() if lead == step}, channels)
        for step in leads
    }
    useful = {
        channel.name: next(
            (step for step in leads if by_step[step]["correlation"][channel.name] < USEFUL), None
        )
        for channel in channels
    }
    about = {"sampler": sampler, "cases": len(chosen), "draws": DRAWS}
    return about | {
        "steps": by_step,
        "skill_lost_at": useful,
        "long_run": _long_run(sums[0, "late"], channels),
    }


def _leads(last: int) -> list[int]:
    geometric = (round(FEWEST_STEPS * LEAD_RATIO**n) for n in range(64))
    every = {*range(1, FEWEST_STEPS + 1), *geometric, *(2**n for n in range(12)), last}
    return sorted(step for step in every if step <= last)


def _at_lead(sums: dict[str, Sums], channels: list[Channel]) -> Metrics:
    rows = {name: own for name, own in sums.items() if name not in ("calibration", "correlation")}
    correlations = _correlations(sums["correlation"]).tolist()
    return {name: errors(own, channels) for name, own in rows.items()} | {
        "calibration": calibration(sums["calibration"], channels),
        "correlation": {channel.name: value for channel, value in zip(channels, correlations, strict=True)},
        "rmse_over": {
            name: rmse_ratios(rows["average"], rows[name], channels) for name in rows if name != "average"
        },
    }


def _products(forecast: Tensor, truth: Tensor, usual: Tensor) -> Sums:
    a, b = ((x - usual).where(~truth.isnan(), 0).flatten(1, -2).double() for x in (forecast, truth))
    return {"both": (a * b).sum(1).cpu(), "forecast": (a * a).sum(1).cpu(), "truth": (b * b).sum(1).cpu()}


def _correlations(sums: Sums) -> Tensor:
    return sums["both"].sum(0) / (sums["forecast"].sum(0) * sums["truth"].sum(0)).sqrt()


def _energies(x: Tensor, grid: Grid) -> Tensor:
    """(case, channel, 2): the mean squares of the values and of their second differences."""
    bends = sum(bend.square() for _, bend in grid.differences(x))
    return torch.stack([x.square(), bends + 0 * x], -1).flatten(1, -3).mean(1)


def _long_run(sums: Sums, channels: list[Channel]) -> Metrics:
    """Over the later half of the leads: the draws' departures from the training mean, against the truth's."""
    found = {}
    for n, channel in enumerate(channels):
        amplitude, roughness = (
            ratio(sums["energies"][:, n, kind], sums["true_energies"][:, n, kind]).map(math.sqrt)
            for kind in (0, 1)
        )
        powers = {"truth": sums["true_power"], "draws": sums["power"]}
        spectra = {name: (x[..., n].mean(0) * channel.scale**2).tolist() for name, x in powers.items()}
        found[channel.name] = {"amplitude": amplitude, "roughness": roughness, "spectrum": spectra}
    return found
