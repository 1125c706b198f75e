"""The ranges of a few numbers that describe an input, over the training cases, and the way back into them.

They are its parameters, a vector's entries or fixed sensors' readings, and else each field's level and size.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.envelope import RISK, ROUNDING, upper_limit
from hsidsl.runtime.runs import Json
from hsidsl.runtime.tracing import rows_where

MOST_COMBINED = 128  # values whose principal components are kept
FAINT = 1.0  # standard deviations: a combination that stays below this may be swamped by noise
CLIPPED = 3.0  # times its record, as for a field's modes
NOISE_MARGIN = 1.3  # times its record, beyond which it is taken for noise
ALTERNATIONS = 12
TAIL = 8  # cases
BOUNDED_KURTOSIS = 2.2  # a uniform law's is 1.8, and a Gaussian's 3


@dataclass(frozen=True)
class Description:
    places: Tensor  # of the values that are taken as they are, in a flattened case
    fields: Tensor  # the channels that are described by their level and size
    mean: Tensor  # the field about which these are taken
    scalar: Tensor

    @classmethod
    def of(cls, side: FieldSet, mean: Tensor, places: Tensor) -> "Description":
        taken = set((places % side.channels).tolist())
        fields = places.new_tensor([channel for channel in side.continuous if channel not in taken])
        return cls(places, fields, mean, torch.tensor(side.scalar, device=mean.device))

    @property
    def channels(self) -> list[int]:
        """Of each value."""
        return (self.places % len(self.scalar)).tolist() + 2 * self.fields.tolist()

    def values(self, x: Tensor) -> Tensor:
        """(case, number): those at `places`, the levels, and the sizes."""
        anomaly = (x - self.mean)[..., self.fields].flatten(1, -2)
        level = anomaly.nanmean(1)
        gaps = anomaly.isnan()  # a square of NaN would spoil the level's gradient
        size = (anomaly - level[:, None]).nan_to_num().square().masked_fill(gaps, math.nan).nanmean(1).sqrt()
        return torch.cat([x.flatten(1)[:, self.places], level, size], 1)

    def moved(self, x: Tensor, values: Tensor) -> Tensor:
        """x with these values in place of its own. Its gaps stay."""
        counts, own = [len(self.places), *[len(self.fields)] * 2], self.values(x)
        (_, level, size), (taken, shift, growth) = own.split(counts, 1), (values - own).split(counts, 1)
        change = torch.zeros_like(x).flatten(1).index_copy(1, self.places, taken.nan_to_num())
        change = change.view(len(x), -1, x.shape[-1])
        change = torch.where(self.scalar, change[:, :1], change)
        shape = (x - self.mean)[..., self.fields].flatten(1, -2) - level[:, None]
        gain = (growth / size.clamp_min(ROUNDING))[:, None]
        change[..., self.fields] = shift[:, None] + shape.nan_to_num() * gain
        return x + change.view(x.shape).nan_to_num()


@dataclass(frozen=True)
class Ranges:
    """Of each value, and then of each principal component of the first few."""

    centre: Tensor
    components: Tensor  # (value, component)
    seen: Tensor  # (2, number + component), the least and the greatest in training
    plausible: Tensor  # likewise, what the training law may yet give

    @classmethod
    def fit(cls, trained: Tensor, held_out: Tensor, combined: int) -> "Ranges":
        """The components come from every other case, so that their ranges hold for new cases too."""
        centre = trained[:, :combined].nanmean(0).nan_to_num()
        half = (trained[::2, :combined] - centre).nan_to_num().double()
        components = torch.linalg.eigh(half.T @ half).eigenvectors.float()
        own, others = (
            torch.cat([x, (x[:, :combined] - centre) @ components], 1) for x in (trained, held_out)
        )
        count = own.shape[1]
        limits = [_limits(own[:, i], others[:, i], RISK / count, i < trained.shape[1]) for i in range(count)]
        seen, plausible = trained.new_tensor(limits).view(-1, 2, 2).permute(1, 2, 0)
        return cls(centre, components, seen, plausible)

    def to_json(self) -> Json:
        return {key: x.tolist() for key, x in vars(self).items()}

    def completed(self, values: Tensor) -> Tensor:
        """With the likeliest in place of any that are missing."""
        first, rest = values.tensor_split([len(self.centre)], 1)
        anomaly, missing = (first - self.centre).nan_to_num(), first.isnan()
        if len(self.centre) and len(gappy := rows_where(missing.any(1))):
            whitening = self.components.double() / self._records
            precision, free = whitening @ whitening.T, missing[gappy].double()
            system = precision * free[:, None] * free[..., None] + torch.diag_embed(1 - free)
            anomaly[gappy] -= torch.linalg.solve(system, anomaly[gappy].double() @ precision * free).float()
        return torch.cat([torch.where(missing, self.centre + anomaly, first), rest], 1).nan_to_num()

    def coordinates(self, values: Tensor) -> Tensor:
        """The values, and then their components."""
        values = self.completed(values)
        return torch.cat([values, (values[:, : len(self.centre)] - self.centre) @ self.components], 1)

    def implausible(self, values: Tensor) -> Tensor:
        """Whether each coordinate is further out than the training law could put it."""
        found = self.coordinates(values)
        return found != found.clamp(*self.plausible)

    def nearest(self, values: Tensor) -> Tensor:
        """Values within what training saw. The two kinds of range alternate, as one can undo the other."""
        count = values.shape[1]
        for _ in range(ALTERNATIONS):
            found = self.coordinates(values.clamp(*self.seen[:, :count]))
            values = self._shifted(found, (found.clamp(*self.seen) - found)[:, count:])
        return values

    def clipped(self, values: Tensor) -> Tensor:
        """A network magnifies the faint components, so they are kept near their range."""
        found, limits = self.coordinates(values), CLIPPED * self._records
        own = found[:, values.shape[1] :]
        return self._shifted(found, (own.clamp(-limits, limits) - own) * (self._records < FAINT))

    def noise(self, values: Tensor) -> Tensor:
        """The size of white noise that would explain each case's faint components."""
        records = (NOISE_MARGIN * self._records).square().double()  # or the gradient would overflow
        excess = (self.coordinates(values)[:, values.shape[1] :].square() - records).relu()
        variance = (excess * (records < FAINT)).sum(1, keepdim=True)
        for _ in range(4):  # only the components that are fainter than the noise can show it
            weights = (records < FAINT) * (1 + records / (variance + 1e-20)) ** -2
            variance = (weights * excess).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + 1e-30)
        return variance[:, 0].sqrt().float()

    @property
    def _records(self) -> Tensor:
        return self.seen[:, self.seen.shape[1] - len(self.centre) :].abs().amax(0)

    def _shifted(self, coordinates: Tensor, by: Tensor) -> Tensor:
        values = coordinates[:, : coordinates.shape[1] - len(self.centre)].clone()
        values[:, : len(self.centre)] += by @ self.components.T
        return values


def _limits(trained: Tensor, held_out: Tensor, risk: float, may_end: bool) -> list[float]:
    """The two ends of what was seen, and of what is plausible. A value may end sharply; a sum hardly does."""
    trained, everything = (x[~x.isnan()].double() for x in (trained, torch.cat([trained, held_out])))
    if not len(trained):
        return [0.0] * 4
    middle, (low, high) = float(everything.median()), map(float, everything.aminmax())
    spacings = 10 + 5 * math.log(RISK / risk)
    margin, squares = (
        (high - low) * (0.02 + spacings / len(everything)),
        (everything - everything.mean()).square(),
    )
    least, most = low - margin, high + margin
    if not may_end or squares.square().mean() > BOUNDED_KURTOSIS * squares.mean() ** 2:
        least = min(least, middle - upper_limit(middle - everything, risk))
        most = max(most, middle + upper_limit(everything - middle, risk))
    # A network holds a little beyond its last case, and further where the cases thin out slowly.
    lowest, highest = (trained.topk(min(TAIL, len(trained)), largest=up).values for up in (False, True))
    ends = *(float(tail[0] + (tail.mean() - tail[-1]) / 2) for tail in (lowest, highest)), least, most
    return [end + sign * ROUNDING for end, sign in zip(ends, (-1, 1, -1, 1), strict=True)]
