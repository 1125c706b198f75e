"""What a network is shown of the given field. Derivatives are taken in float32, before any rounding."""

import math

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges import kriging
from hsidsl.runtime.bridges.design import FAINT, Design
from hsidsl.runtime.bridges.gaps import Patterns
from hsidsl.runtime.domains import Grid, wave_numbers
from hsidsl.runtime.domains.spreading import Spreading
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.randomness import Draws

SIGNIFICANCE = 4.0  # standard errors that a mode of the mean field must stand from zero
STRETCHES = 12
ENVELOPE_MARGIN = 3.0
ROUNDING = 5e-7  # standard deviations of white noise: a little more than float32 leaves
LOUDEST_NOISE = 3e-4  # that a faint channel is trained for
NOISY_SHARE = 1 / 8  # of the training rows
NOISE_RANGE = 300.0  # from the loudest of those rows to the quietest


def mean_field(x: Tensor, grid: Grid, design: Design | None = None) -> Tensor:
    """The average of the cases, without the modes that chance explains: a network would have to undo them.

    Neighbours in time are alike, so there chance is judged from the averages of long stretches.
    """
    if not grid.regular:  # Most of a mesh's modes lie on one point, and dropping some would leave spikes.
        return grid.pooled(x.nanmean(0).nan_to_num())
    basis, average = grid.basis().to(x.device), x.nanmean(0, keepdim=True).nan_to_num()
    apart = (x - average).nan_to_num()
    if design and design.drifting:
        return x.flatten(0, -2).nanmean(0).nan_to_num().expand(x.shape[1:])
    if design and design.stepping:
        apart = stretches(apart)
    chance = basis.analyse(apart).square().mean(0) / len(apart)
    modes = basis.analyse(average)
    return basis.synthesise(modes * (modes.square() > SIGNIFICANCE**2 * chance))[0]


def stretches(x: Tensor) -> Tensor:
    """The averages of a few long runs of the cases."""
    return torch.stack([run.mean(0) for run in x.tensor_split(min(STRETCHES, len(x)))])


def mean_square(x: Tensor) -> Tensor:
    """Of each channel."""
    return x.square().flatten(0, -2).mean(0)


def case_size(x: Tensor) -> Tensor:
    """The root mean square of each case's channels."""
    return x.square().mean(tuple(range(1, x.ndim - 1)), keepdim=True).sqrt()


class Features(nn.Module):
    """The gradients of `sloped` channels come first, a block for each axis, so that they can be turned.

    Whitening and kriging draw on digits that a file or an instrument may lack. So both adapt to the noise
    that they find in a case, the network is told of it, and some training rows are given some.
    """

    mean: Tensor
    envelope: Tensor  # the largest familiar size of each mode
    deviations: Tensor  # of each mode
    gains: Tensor
    solving: Tensor  # the inverse of -Δ between walls
    scales: Tensor
    places: Tensor
    loudest: Tensor  # the most noise that training adds to each channel

    def __init__(self, grid: Grid, side: FieldSet, design: Design) -> None:
        super().__init__()
        self.grid, self.basis, self.design = grid, grid.basis(), design
        self.patterns = Patterns(grid, side.channels) if side.sparse else None
        self.kriging = kriging.Kriging(grid, side) if design.kriging else None
        self.readings = side.readings or grid.size
        cells = (grid.size / self.readings) ** (1 / grid.ndim)
        self.spreading = Spreading(grid, cells) if side.gappy or side.sparse else None
        self.sines = grid.wall_basis()
        self.whitened = any(axis.periodic for axis in grid.axes) and (design.kriging or not self.spreading)
        self.whitened &= not design.stepping  # it would magnify the model's own errors
        for name in ("mean", "envelope", "deviations"):
            self.register_buffer(name, torch.zeros(*grid.shape, side.channels))
        self.register_buffer("gains", torch.ones(*grid.shape, 1 + self.whitened, side.channels))
        if self.sines:
            k = self.sines.wave_numbers()
            self.register_buffer("solving", (k.min() / k[..., None]).float() ** 2, persistent=False)
        self.register_buffer("places", grid.place_channels(), persistent=False)
        self.register_buffer("loudest", torch.zeros(side.channels), persistent=False)
        self.loudest[list(design.faint)] = LOUDEST_NOISE
        if self.kriging:
            self.loudest[side.continuous] = kriging.LOUDEST_NOISE
        features, _, summary = self._unscaled(self.mean[None] + (math.nan if self.kriging else 0))
        self.register_buffer("scales", torch.ones(features.shape[-1]))
        self.sloped = 0 if design.perceptron else side.channels * (1 + design.flow)
        self.first_summary = len(self.scales) + self.places.shape[-1]
        self.channels = self.first_summary + summary.shape[-1]

    def fit(self, clean: Tensor, measured: Tensor) -> Tensor:
        """Returns the measured fields with their gaps filled."""
        self.mean.copy_(mean_field(clean, self.grid, self.design))
        floor = torch.where(self.loudest > 0, ROUNDING, FAINT) ** 2 / self.grid.size  # of the whitening
        if self.patterns and self.kriging:
            self.kriging.fit(clean - self.mean, measured - self.mean, self.patterns)
            floor = self.kriging.nuggets / self.readings
        elif self.patterns:
            self.patterns.fit(clean - self.mean, measured - self.mean)
        k = wave_numbers(self.grid)
        longest = max(axis.length for axis in self.grid.axes)
        self.gains[..., 0, :] = 1 / (1 + (k[..., None] * longest / math.pi) ** 2)  # as an elliptic solve does
        whole = clean if self.kriging else measured
        modes = self.basis.analyse(whole.nan_to_num())
        self.envelope.copy_(ENVELOPE_MARGIN * (modes.abs().amax(0) + self.loudest / self.grid.size**0.5))
        self.deviations.copy_(self.basis.analyse((whole - self.mean).nan_to_num()).square().mean(0).sqrt())
        if self.whitened:
            power = modes.square().mean(0)
            self.gains[..., 1, :] = power.sqrt() / (power + floor)
        squares, filled = [], []
        for number, part in enumerate(measured.split(self.grid.rows_per_chunk(measured.device))):
            draws = Draws([("scales", number)], len(part), part.device)
            features, fields, _ = self._unscaled(self.sometimes_noisy(part, draws))
            squares.append(mean_square(features))
            filled.append(fields)
        sizes = torch.stack(squares).mean(0).sqrt()
        self.scales.copy_(torch.where(sizes > 1e-6, 1 / sizes, 0))
        if self.design.drifting and self.sloped:
            # The field alone is shown. Its derivatives and integrals leave their range long before it does.
            first = self.grid.ndim * self.sloped + clean.shape[-1]
            self.scales[:first] = self.scales[first + clean.shape[-1] :] = 0
        return torch.cat(filled)

    def familiar(self, x: Tensor) -> Tensor:
        """What the model is given in place of x. One that steps forward must pass a new pattern on."""
        return x if self.design.stepping else self.clipped(x)

    def clipped(self, x: Tensor) -> Tensor:
        """Without what training never excited, which whitening would magnify."""
        if self.spreading:
            return x
        modes = self.basis.analyse(x)
        return x + self.basis.synthesise(modes.clamp(-self.envelope, self.envelope) - modes)

    def imitation(self, white: Tensor) -> Tensor:
        """A Gaussian field with the training inputs' mean and spectrum."""
        return self.mean + self.basis.synthesise(white * self.deviations)

    def sometimes_noisy(self, x: Tensor, draws: Draws) -> Tensor:
        if not (self.kriging or self.design.faint):
            return x
        chance, size = draws.uniform(2, *[1] * (x.ndim - 1)).unbind(1)
        return x + (chance < NOISY_SHARE) * self.loudest * NOISE_RANGE**-size * draws.normal(*x.shape[1:])

    def untrained_noise(self, x: Tensor) -> Tensor:
        """The size of the noise on each case's and channel's readings, if it is more than training had."""
        if not (self.kriging and self.patterns):
            return x.new_zeros(len(x), x.shape[-1])
        _, found = self.kriging(x - self.mean - self.patterns(x - self.mean))
        return self.kriging.untrained_noise(found) * (self.loudest > 0)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and x with its gaps filled."""
        features, filled, summary = self._unscaled(x)
        others = (part.expand(*x.shape[:-1], -1) for part in (self.places, summary))
        return torch.cat([features * self.scales, *others], -1), filled

    def noise_summary(self, features: Tensor) -> Tensor:
        return features.flatten(1, -2)[:, 0, self.first_summary :]

    def _unscaled(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The features, the filled field, and a summary of each case's noise, (batch, 1…, number)."""
        others: list[Tensor] = []
        anomaly, summary = x - self.mean, x.new_zeros(len(x), 0)
        if self.spreading:
            anomaly, others, summary = self._between_readings(anomaly, self.spreading)
            x = self.mean + anomaly
        if self.design.perceptron:  # it finds any linear filter of so few points by itself
            return (
                torch.cat([anomaly, *others], -1),
                x,
                summary.view(len(x), *[1] * self.grid.ndim, summary.shape[-1]),
            )
        plain = self.basis.analyse(x)
        modes = plain[..., None, :] * self.gains
        if self.design.faint:
            noise = 3 * self._noise_power(plain) * (self.loudest > 0)
            usual = self.deviations**2 + ROUNDING**2 / self.grid.size
            modes[..., 1, :] *= usual / (usual + noise)
            summary = (noise * self.grid.size / ROUNDING**2).clamp_max(1e7).log1p() / 6
        filtered = self.basis.synthesise(modes.flatten(-2))
        fields = torch.cat([x, filtered[..., : x.shape[-1]]], -1) if self.design.flow else x
        slopes, bends = zip(*self.grid.differences(fields), strict=True)
        if self.sines:
            others.append(self.sines.synthesise(self.sines.analyse(x) * self.solving))
        laplacian = sum(bends[1:], bends[0])[..., : x.shape[-1]]
        features = torch.cat([*slopes, laplacian, x, anomaly, filtered, *others], -1)
        return features, x, summary.view(len(x), *[1] * self.grid.ndim, summary.shape[-1])

    def _between_readings(self, anomaly: Tensor, spreading: Spreading) -> tuple[Tensor, list[Tensor], Tensor]:
        """The filled anomaly, further features, and the summary of the noise."""
        missing, summary = anomaly.isnan(), anomaly.new_zeros(len(anomaly), 0)
        known = (~missing).to(anomaly.dtype)
        if not self.patterns:
            return torch.where(missing, spreading(anomaly)[0][..., 0], anomaly), [known], summary
        broad = self.patterns(anomaly)
        averages, densities = spreading(rest := anomaly - broad)
        detail = averages[..., 0]
        if self.kriging:
            detail, found = self.kriging(rest)
            summary = self.kriging.summary(found)
        others = [known, rest.nan_to_num(), averages.flatten(-2), densities[..., 0].sqrt()]
        return broad + detail, others, summary

    def _noise_power(self, modes: Tensor) -> Tensor:
        """What the faintest modes have beyond their usual power, (batch, 1…, channel)."""
        usual = self.deviations**2 * self.grid.size / ROUNDING**2 + 1
        dims, weights = tuple(range(-1 - self.grid.ndim, -1)), usual**-2
        excess = modes.square() - 2 * self.deviations**2 - 2 * self.basis.analyse(self.mean[None]).square()
        return ((excess * weights).sum(dims, keepdim=True) / weights.sum(dims, keepdim=True)).relu()
