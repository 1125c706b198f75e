"""A Gaussian process from a few numbers to the target's leading modes, as a term of μ.

From a few hundred cases of a smooth law it is often a hundred times nearer than a network gets. It also knows
where it is unsure, which scales both what the network adds and the spread.
"""

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges import kernel
from hsidsl.runtime.bridges.crossing import truncated_svd
from hsidsl.runtime.bridges.design import Design
from hsidsl.runtime.bridges.state_space import StateSpace

MOST_CENTRES, FEWEST_CENTRES = 512, 16
FITTED_VALUES = 2**26  # in all the cases that it keeps, which are held at once
MOST_INPUTS = 24  # parameters, and likewise components of fields
MOST_MODES, MOST_VALUES = 64, 2**23  # the latter in all the modes
MOST_CHANNELS = 16  # since each has a kernel of its own
UNSEEN = 1e-3  # of the source's variance, which its components may leave
USEFUL = 0.9  # of a channel's variance, which it must leave less than
EXACT = 1e-4  # the same, where there are cases enough for a network to do well
ROUNDING = 1e-5  # of the first component
LEAST_DOUBT = 1e-5


def centres_for(space: StateSpace, cases: int, design: Design) -> int:
    """How many cases it is to keep. None unless a bridge starts from parameters or ends in them."""
    source, target = space.source, space.target
    if not (source and space.informative and space.grid.placed) or design.stepping or design.perceptron:
        return 0
    few = (all(source.scalar) or all(target.scalar)) and sum(source.scalar) <= MOST_INPUTS
    exact = not (source.gappy or target.gappy or any(source.noise) or design.faint)
    centres = min(
        cases, MOST_CENTRES, FITTED_VALUES // (space.grid.size * (source.channels + target.channels))
    )
    return centres * (few and exact and target.channels <= MOST_CHANNELS and centres >= FEWEST_CENTRES)


class Emulator(nn.Module):
    """In training, a case that it keeps is predicted from the others, so that its residual is a real one."""

    places: Tensor  # of the source's values in a flattened case: each parameter once, and then the fields
    mean: Tensor
    directions: Tensor  # (value of a field, component)
    centres: Tensor  # (centre, input)
    gains: Tensor  # (channel, 1, input)
    settings: Tensor  # (channel, setting)
    whitening: Tensor  # (channel, centre, centre), the inverse of the covariance's root
    weights: Tensor  # (channel, centre, mode)
    patterns: Tensor  # (channel, mode, point), which are 0 in a channel that it does not serve
    widest: Tensor  # (channel, 1), the target's own variance, in the kernel's unit
    usual: Tensor  # (channel, 1), and its error's. 0 likewise

    def __init__(self, space: StateSpace, centres: int) -> None:
        super().__init__()
        assert space.source
        points, channels, scalar = space.grid.size, space.target.channels, torch.tensor(space.source.scalar)
        numbers = torch.arange(points * len(scalar)).view(points, -1)
        places = torch.cat([numbers[0, scalar], numbers[:, ~scalar].flatten()])
        self.shape, self.given = space.grid.shape, int(scalar.sum())
        values = len(places) - self.given
        components = min(values, MOST_INPUTS, centres // 4)
        inputs = self.given + components
        modes = min(MOST_MODES, centres, points, max(MOST_VALUES // (points * channels), 8))
        modes = min(modes, 1 + len(scalar)) if all(space.target.scalar) else modes
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("patterns", torch.zeros(channels, modes, points))
        shapes = {
            "mean": (len(places),),
            "directions": (values, components),
            "centres": (centres, inputs),
            "gains": (channels, 1, inputs),
            "settings": (channels, kernel.setting_count(inputs)),
            "whitening": (channels, centres, centres),
            "weights": (channels, centres, modes),
            "widest": (channels, 1),
            "usual": (channels, 1),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def fit(self, filled: Tensor, anomalies: Tensor, wanted: Tensor, variance: Tensor) -> None:
        """`wanted` marks the channels to predict, and `variance` is the whole target's in each."""
        kept = torch.linspace(0, len(filled) - 1, len(self.centres)).round().long().to(filled.device)
        scalings = self._fit_inputs(filled[kept])
        bars = USEFUL * anomalies.square().flatten(0, -2).mean(0)
        bars = bars if len(filled) <= 2 * MOST_CENTRES else bars.minimum(EXACT * variance)
        for channel in (wanted & (bars > 0)).nonzero()[:, 0].tolist() if scalings else ():
            fields, bar = anomalies[kept, ..., channel].flatten(1).double().cpu(), float(bars[channel])
            patterns = truncated_svd(fields, self.patterns.shape[1])[2]
            y = fields @ patterns.T
            beyond = float((fields - y @ patterns).square().mean())
            for gains in scalings:
                settings = kernel.tuned(x := self.centres.cpu() * gains, y)
                eye = torch.eye(len(x), dtype=x.dtype)
                whitening = torch.linalg.solve_triangular(kernel.root(x, settings), eye, upper=False)
                weights, precisions = whitening.T @ (whitening @ y), whitening.square().sum(0)
                missed = weights / precisions[:, None]
                widest = y.square().sum() / (missed.square().sum(1) @ precisions)
                trust = widest / (widest + 1 / precisions)
                error = beyond + float((y - trust[:, None] * (y - missed)).square().sum()) / fields.numel()
                if error < bar:
                    bar, self.widest[channel], self.usual[channel] = (
                        error,
                        widest,
                        (trust / precisions).mean(),
                    )
                    self.gains[channel], self.settings[channel] = gains, settings
                    self.whitening[channel], self.weights[channel] = whitening, weights
                    self.patterns[channel] = patterns

    def forward(self, filled: Tensor) -> tuple[Tensor, Tensor]:
        """The target's anomaly, and each case's error relative to the usual, (batch, 1…, channel)."""
        inputs, settings = self._inputs(filled), self.settings
        x = inputs * self.gains
        prior = kernel.covariance(x[:, :, None], x[:, :, None], settings[:, None])[..., 0, 0]
        near, noise = kernel.covariance(x, self.centres * self.gains, settings), kernel.noise(prior, settings)
        amounts = near @ self.weights
        variance = (prior - (near @ self.whitening.mT).square().sum(-1)).relu() + noise
        if self.training:
            apart, own = (inputs[:, None] - self.centres).abs().amax(-1).min(1)
            left_out, kept = 1 / self.whitening[:, :, own].square().sum(1).clamp_min(1e-300), apart < 1e-7
            amounts = amounts - self.weights[:, own] * ((left_out - noise) * kept)[..., None]
            variance = left_out.where(kept, variance)
        # Far from every case a trend grows without bound, so the target's own law has a say there.
        trust = self.widest / (self.widest + variance)
        doubt = (trust * variance / self.usual.clamp_min(1e-60)).where(self.usual > 0, 1)
        doubt = doubt.clamp_min(LEAST_DOUBT**2).sqrt()
        anomaly = (
            ((trust[..., None] * amounts).float() @ self.patterns).permute(1, 2, 0).unflatten(1, self.shape)
        )
        return anomaly, doubt.float().T.reshape(len(filled), *[1] * len(self.shape), -1)

    def _inputs(self, filled: Tensor) -> Tensor:
        values = filled.flatten(1).index_select(1, self.places).double() - self.mean
        return torch.cat([values[:, : self.given], values[:, self.given :] @ self.directions], 1)

    def _fit_inputs(self, filled: Tensor) -> list[Tensor]:
        """Returns the scalings to try, unless the components miss much: their own sizes, and all alike."""
        values = filled.flatten(1)[:, self.places].double()
        self.mean.copy_(values.mean(0))
        fields, ones = (values - self.mean)[:, self.given :].cpu(), self.mean.new_ones(self.given).cpu()
        if not (count := self.directions.shape[1]):
            self.centres.copy_(self._inputs(filled))
            return [ones]
        _, sizes, directions = truncated_svd(fields, count)
        if not sizes.square().sum() > (1 - UNSEEN) * fields.square().sum():
            return []
        clear = sizes > ROUNDING * sizes[0]
        self.directions.copy_(directions.T * (len(fields) ** 0.5 / sizes).where(clear, 0))
        self.centres.copy_(self._inputs(filled))
        return [torch.cat([ones, own / own.square().mean().sqrt()]) for own in (sizes, clear.double())]
