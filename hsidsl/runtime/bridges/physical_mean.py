"""E[x1 | x0] in physical units, where the model's own are warped or have a gap.

μ is then the mean of something else: for a logarithm, it gives the geometric mean. So the way back is
averaged over μ's held-out errors at like values of μ, scaled by the local scale. This is Duan's smearing
estimate. It assumes no shape for the posterior, takes no draws, and is exact as the errors vanish.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.bridges.examples import Examples
from hsidsl.runtime.bridges.objective import Objective
from hsidsl.runtime.fields.transforms import Transform
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.runs import Json
from hsidsl.runtime.subsets import spread_out
from hsidsl.runtime.tracing import gradients_on_request

FITTED_POINTS = 2**18
MOST_GROUPS = 32
USUAL_SCALE = 0.8  # the quantile at which the local scale is capped: a warp would magnify its own errors
# The errors are kept as the means of these slices of their law, which are thinner in the tails.
EDGES = np.array([0, *torch.special.ndtr(torch.linspace(-2.6, 2.6, 23)).tolist(), 1])


@dataclass(frozen=True)
class Smearing:
    """One channel's errors, in groups by the value of μ."""

    centres: Tensor  # (group,)
    errors: Tensor  # (group, slice), relative to the local scale
    largest: Tensor  # (group,), the largest error that was seen
    cap: Tensor

    @classmethod
    def fit(cls, mean: Tensor, scale: Tensor, truth: Tensor) -> "Smearing":
        known = ~truth.isnan()
        mean, scale, errors = mean[known], scale[known], (truth - mean)[known]
        cap = scale.kthvalue(math.ceil(USUAL_SCALE * len(scale))).values
        groups = mean.argsort().tensor_split(min(math.ceil(len(mean) ** 0.5 / 4), MOST_GROUPS))
        return cls(
            torch.stack([mean[group].median() for group in groups]),
            torch.stack([_slices(errors[group] / scale[group].clamp_max(cap)) for group in groups]),
            torch.stack([errors[group].abs().max() for group in groups]),
            cap,
        )

    def __call__(self, transform: Transform, mean: Tensor, scale: Tensor) -> Tensor:
        above = torch.bucketize(mean.contiguous(), self.centres).clamp_max(len(self.centres) - 1)
        below = (above - 1).clamp_min(0)
        low, high = self.centres[below], self.centres[above]
        share, scale = ((mean - low) / (high - low).clamp_min(1e-30)).clamp(0, 1), scale.clamp_max(self.cap)
        largest, total = self.largest[below].lerp(self.largest[above], share), torch.zeros_like(mean.double())
        for errors, weight in zip(self.errors.T, np.diff(EDGES).tolist(), strict=True):
            error = (scale * errors[below].lerp(errors[above], share)).clamp(-largest, largest)
            total += weight * transform.to_physical(mean.double() + error)
        return transform.to_model(total).float()


@dataclass(frozen=True)
class PhysicalMean:
    """By the channel's place. Where x0 says nothing of x1, a field holds the one answer."""

    smearings: dict[int, Smearing] = field(default_factory=dict)
    fields: dict[int, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, facts: Json, device: torch.device) -> "PhysicalMean":
        smearings = {
            int(place): Smearing(**{key: torch.tensor(part, device=device) for key, part in parts.items()})
            for place, parts in facts.get("smearings", {}).items()
        }
        fields = {int(place): torch.tensor(x, device=device) for place, x in facts.get("means", {}).items()}
        return cls(smearings, fields)

    @gradients_on_request
    def __call__(self, model: Objective, given: Tensor, mean: Tensor | None) -> Tensor | None:
        """In place of μ, the value in the model's units that stands for the physical mean."""
        if mean is None or not (self.smearings or self.fields):
            return mean
        result = mean.clone()
        for place, values in self.fields.items():
            result[..., place] = values
        if self.smearings and (guess := _guess(model, given)):
            for place, smearing in self.smearings.items():
                transform = model.space.target.scales[place].transform
                result[..., place] = smearing(transform, *(x[..., place] for x in guess))
        return result


@torch.no_grad()
def fit_physical_mean(model: Objective, examples: Examples) -> Json:
    """A PhysicalMean as a run's facts."""
    space = model.space
    channels = {i: channel for i, channel in enumerate(space.target.scales) if not channel.transform.affine}
    if not channels or space.marginal:
        return {}
    if not space.informative:
        return {"means": {str(i): x.tolist() for i, x in _mean_fields(examples).items() if i in channels}}
    chosen = spread_out(len(examples.validation), max(FITTED_POINTS // space.grid.size, 16))
    given, truth = examples.held_out(chosen, Draws([("smearing",)], len(chosen), examples.device))
    if not (guess := _guess(model, given)):
        return {}
    smearings = {}
    for place, channel in channels.items():
        values = [x[..., place].flatten(1)[:, : 1 if channel.scalar else None].cpu() for x in (*guess, truth)]
        if not values[-1].isnan().all():
            smearings[str(place)] = {key: x.tolist() for key, x in vars(Smearing.fit(*values)).items()}
    return {"smearings": smearings}


def _guess(model: Objective, given: Tensor) -> tuple[Tensor, Tensor] | None:
    """μ and the local scale, each with one value for the whole grid if the channel has."""
    grid, parts = model.space.grid, []
    for chunk in given.split(grid.rows_per_chunk(given.device)):
        if (found := model.condition(chunk)).mean is None:
            return None
        parts.append(
            torch.stack(
                [found.mean, torch.ones_like(found.mean) if found.local_scale is None else found.local_scale]
            )
        )
    both, scalar = torch.cat(parts, 1), torch.tensor(model.space.target.scalar, device=given.device)
    mean, scale = torch.where(scalar, both.mean(tuple(range(2, both.ndim - 1)), keepdim=True), both)
    return mean, scale


def _mean_fields(examples: Examples) -> dict[int, Tensor]:
    side, train, name = examples.space.target, examples.train, examples.bridge.wanted
    totals, counts = torch.zeros(2, *side.grid.shape, side.channels, dtype=torch.float64)
    for cases in torch.arange(train.count(name)).split(max(FITTED_POINTS // side.grid.size, 1)):
        x = train.take(cases, name).cpu().double()
        totals += torch.stack(
            [c.transform.to_physical(x[..., i]) for i, c in enumerate(side.scales)], -1
        ).nansum(0)
        counts += (~x.isnan()).sum(0)
    means = totals / counts
    return {i: c.transform.to_model(means[..., i]).nan_to_num() for i, c in enumerate(side.scales)}


def _slices(errors: Tensor) -> Tensor:
    """Centred, since μ, which has seen more cases, knows its own bias better than these few do."""
    ordered = (errors - errors.mean()).double().sort().values.numpy()
    totals = np.interp(EDGES, np.linspace(0, 1, len(ordered) + 1), np.r_[0, ordered.cumsum()]) / len(ordered)
    return torch.from_numpy(np.diff(totals) / np.diff(EDGES)).float()
