"""What fields on one space say of fields on another, where no point is known to be near any other."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsidsl.runtime.bridges.state_space import StateSpace
from hsidsl.runtime.domains import NO_SPACE, Placement

MOST_COMPONENTS, MOST_VALUES = 256, 2**23  # the latter in all the components' patterns
SHOWN = 16  # components, which the network is given at every point
CASES_PER_COMPONENT = 4  # or the training residuals would understate real ones
LARGEST_GRAM = 1024
RIDGES = (1e-12, 1e-9, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)  # of the first component's variance
USEFUL = 0.9  # of a channel's variance, which the map must leave less than


class Crossing(nn.Module):
    """A ridge regression on the principal components of the source's fields on other spaces.

    It sees every point, so how the spaces were laid on the host means nothing to it.
    """

    places: Tensor  # of the source's values in a flattened case, each once
    centre: Tensor
    directions: Tensor  # (value, component), which give components of unit variance
    patterns: Tensor  # (component, *grid, channel)
    sizes: Tensor  # of the components as they are shown

    def __init__(self, space: StateSpace) -> None:
        super().__init__()
        assert space.source
        grid, source, channels = space.grid, space.source, space.target.channels
        numbers = torch.arange(grid.size * source.channels).view(*grid.shape, -1)
        parts = [part for part in source.spaces.parts if space.target.spaces.placements != [part.placement]]
        places = torch.cat([part.placement.picked(numbers[..., part.channels]).flatten() for part in parts])
        largest = max(len(places), grid.size * channels)
        count = min(len(places), MOST_COMPONENTS, max(MOST_VALUES // largest, SHOWN))
        self.shown = min(count, SHOWN)
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("centre", torch.zeros(len(places)))
        self.register_buffer("directions", torch.zeros(len(places), count))
        self.register_buffer("patterns", torch.zeros(count, *grid.shape, channels))
        self.register_buffer("sizes", torch.zeros(self.shown))

    @staticmethod
    def is_needed(space: StateSpace) -> bool:
        if not (space.source and space.informative):
            return False
        given = set(space.source.spaces.placements)
        return any(at.own != NO_SPACE and space.target.spaces.placements != [at] for at in given)

    def fit(self, filled: Tensor, anomalies: Tensor, wanted: Tensor) -> None:
        """`wanted` marks the channels to predict. Each gets the ridge that does best on cases left out."""
        x = filled.flatten(1)[:, self.places].double().cpu()
        self.centre.copy_(x.mean(0))
        x -= x.mean(0)
        count = max(min(self.directions.shape[1], len(x) // CASES_PER_COMPONENT), 1)
        scores, sizes, directions = truncated_svd(x, count)
        sizes = sizes * (sizes > 1e-6 * sizes[0])  # below lies the rounding of float32
        scores, root = (scores * (sizes > 0)).to(anomalies), len(x) ** 0.5
        self.directions[:, :count] = directions.T * (root / sizes).where(sizes > 0, 0)
        self.sizes[:count] = (sizes / sizes[0].clamp_min(1e-30))[: self.shown].sqrt()

        y = anomalies.flatten(1)
        fitted = scores.T @ y
        best = USEFUL * anomalies.square().flatten(0, -2).mean(0) * wanted
        for ridge in RIDGES:
            kept = (sizes**2 / (sizes**2 + ridge * sizes[0] ** 2 + 1e-300)).to(y)
            leverage = scores.square() @ kept + 1 / len(y)
            missed = (y - (scores * kept) @ fitted) / (1 - leverage[:, None]).clamp_min(1e-6)
            error = missed.view(-1, anomalies.shape[-1]).square().mean(0)
            patterns = (kept[:, None] * fitted / root).view(count, *anomalies.shape[1:])
            self.patterns[:count] = patterns.where(error < best, self.patterns[:count])
            best = error.where(error < best, best)

    def forward(self, filled: Tensor) -> tuple[Tensor, Tensor]:
        """The target's anomaly, and the first components at every point."""
        scores = (filled.flatten(1).index_select(1, self.places) - self.centre) @ self.directions
        shown = (scores[:, : self.shown] * self.sizes).view(len(scores), *[1] * (filled.ndim - 2), -1)
        anomaly = (scores @ self.patterns.flatten(1)).view(len(scores), *self.patterns.shape[1:])
        return anomaly, shown.expand(*filled.shape[:-1], -1)


def truncated_svd(x: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and Vᵀ of the first components. If x is both tall and wide, some of its rows give their span."""
    if x.shape[1] <= LARGEST_GRAM:
        span = torch.linalg.eigh(x.T @ x).eigenvectors[:, -count:]
    else:
        few = x[:: -(-len(x) // LARGEST_GRAM)]
        span = torch.linalg.qr(few.T @ torch.linalg.eigh(few @ few.T).eigenvectors[:, -count:]).Q
    scores, sizes, turn = torch.linalg.svd(x @ span, full_matrices=False)
    return scores, sizes, turn @ span.T


def same_space(space: StateSpace) -> Tensor:
    """For each channel of the source and of the target, whether a map point by point can join them."""
    assert space.source
    given, wanted = space.source.spaces, space.target.spaces
    same = torch.ones(space.source.channels, space.target.channels, dtype=torch.bool)
    for one in given.parts:
        for other in wanted.parts:
            same[one.channels, other.channels] = one.placement == other.placement
    return same


def denoised_on(space: StateSpace) -> Placement | None:
    """The one space of the target's fields, beside any scalars, if it is smaller than the host."""
    placements = space.target.spaces.placements
    own = [at for at in placements if at.own != NO_SPACE] or placements
    return own[0] if len(own) == 1 and own[0].copies else None


class OnOwnSpace(nn.Module):
    """A network that pays for the target's points, and not for the host's."""

    def __init__(self, network: nn.Module, placement: Placement) -> None:
        super().__init__()
        self.network, self.placement = network, placement

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.placement.spread(self.network(self.placement.averaged(x), time))


class OtherWays:
    """A line may run along any axis of a plane, and nothing in a spec says which. So μ's network is shown
    each input along the other axes too, and adds to each output along them."""

    def __init__(self, space: StateSpace) -> None:
        ends = (space.source.spaces.parts if space.source else [], space.target.spaces.parts)
        self.given, self.wanted = ([(p, way) for p in own for way in p.placement.other_ways] for own in ends)
        self.inputs, self.outputs = (
            sum(part.channels.stop - part.channels.start for part, _ in own)
            for own in (self.given, self.wanted)
        )
        self.channels = space.target.channels

    def shown(self, filled: Tensor) -> list[Tensor]:
        return [way.spread(part.placement.picked(filled[..., part.channels])) for part, way in self.given]

    def summed(self, output: Tensor) -> Tensor:
        total, first = output[..., : self.channels], self.channels
        for part, way in self.wanted:
            start, stop = part.channels.start, part.channels.stop
            own = part.placement.spread(way.averaged(output[..., first : (first := first + stop - start)]))
            total = total + functional.pad(own, (start, self.channels - stop))
        return total
