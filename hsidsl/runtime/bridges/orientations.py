"""Showing a network its cases flipped and transposed, which curbs overfitting and gives μ its `views`.

Last channels flag how a row was turned, so a turn need only be nearly a symmetry, as a flip is when the
points are off centre. Without them, a network that is given a false turn learns only what that turn keeps,
and no review can then tell that it is false. A turn that changes the cells' sizes is never tried.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains import Grid

View = Sequence[int]  # an orientation, and the points that a case is slid by along each axis


class Orientations(nn.Module):
    """Orientation 0 leaves a field as it is."""

    turning: Tensor
    returning: Tensor
    sources: Tensor  # (orientation, feature), the feature that takes each one's place
    signs: Tensor

    def __init__(self, grid: Grid, fields: int, features: int, flagged: bool = True) -> None:
        """The first of the `features` are the gradient of `fields` channels, axis by axis."""
        super().__init__()
        axes = list(range(grid.ndim))
        orders = [axes] + ([[1, 0, *axes[2:]]] if grid.ndim > 1 and grid.axes[0] == grid.axes[1] else [])
        turning, sources, flips = [], [], []
        gradient, rest = (
            torch.arange(grid.ndim * fields).view(grid.ndim, fields),
            torch.arange(grid.ndim * fields, features),
        )
        ways = [(1, -1) if grid.regular and axis.mirrors else (1,) for axis in grid.axes]
        for order, signs in itertools.product(orders, itertools.product(*ways)):
            points = torch.arange(grid.size).view(grid.shape).flip([dim for dim in axes if signs[dim] < 0])
            turning.append(points.permute(order).flatten())
            sources.append(torch.cat([gradient[order].flatten(), rest]))
            flips.append(
                torch.cat([torch.tensor(signs)[order].repeat_interleave(fields), torch.ones(len(rest))])
            )
        self.count, self.flagged = len(turning), flagged
        self.register_buffer("turning", torch.stack(turning), persistent=False)
        self.register_buffer("returning", self.turning.argsort(), persistent=False)
        self.register_buffer("sources", torch.stack(sources), persistent=False)
        self.register_buffer("signs", torch.stack(flips), persistent=False)

    @property
    def flags(self) -> int:
        return (self.count - 1).bit_length() * self.flagged

    def pair(self, given: Tensor, wanted: Tensor, which: int) -> tuple[Tensor, Tensor]:
        """Turned as a whole, with nothing to tell that it was."""
        given, wanted = (x.flatten(1, -2)[:, self.turning[which]].view(x.shape) for x in (given, wanted))
        return given, wanted

    def through(self, network: nn.Module, features: Tensor, which: Tensor | None) -> Tensor:
        """The network's output for the turned features, turned back."""
        if which is None or 1 in self.turning.shape:
            return network(self.with_flags(features))
        return self.turn_back(network(self.with_flags(self.turn(features, which), which)), which)

    def with_flags(self, features: Tensor, which: Tensor | None = None) -> Tensor:
        flags = features.new_zeros(len(features), *[1] * (features.ndim - 2), self.flags)
        if which is not None:
            flags += ((which[:, None] >> torch.arange(self.flags, device=which.device)) & 1).view(flags.shape)
        return torch.cat([features, flags.expand(*features.shape[:-1], -1)], -1)

    def in_views(self, network: nn.Module, features: Tensor, views: Sequence[View]) -> Tensor:
        """(view, batch, *grid, channel). The position channels slide too, so all pose the same problem."""
        dims, outputs = tuple(range(1, features.ndim - 1)), []
        for turn, *slides in views:
            which = torch.full((len(features),), turn, device=features.device) if turn else None
            output = self.through(network, features.roll(slides, dims) if any(slides) else features, which)
            outputs.append(output.roll([-slide for slide in slides], dims))
        return torch.stack(outputs)

    def turn(self, features: Tensor, which: Tensor) -> Tensor:
        moved = gather(features, self.turning[which]).flatten(1, -2)
        mixed = moved.gather(2, self.sources[which, None].expand_as(moved)) * self.signs[which, None]
        return mixed.view(features.shape)

    def turn_back(self, x: Tensor, which: Tensor) -> Tensor:
        return gather(x, self.returning[which])


def gather(x: Tensor, points: Tensor) -> Tensor:
    """Each row's values at its own list of points."""
    rows = points + torch.arange(len(x), device=x.device)[:, None] * points.shape[1]
    return x.flatten(0, -2).index_select(0, rows.flatten()).view(x.shape)
