"""A time series has few independent cases, so it is also shown negated, and slid round a circle.

A slid row has that circle's position channels blank. Plain rows, and every input after training, have the
truth, so a symmetry that is only near costs no bias.
"""

import torch
from torch import Tensor

from hsidsl.runtime.bridges.features import Features
from hsidsl.runtime.bridges.orientations import Orientations, gather
from hsidsl.runtime.bridges.state_space import StateSpace
from hsidsl.runtime.randomness import Draws

SLID_SHARE = 0.8  # of the rows
TOLERATED = 1.5  # times the model's error on the same pairs, not slid
GOLDEN = 0.618  # of a circle: a slide that no pattern is likely to repeat over


class Symmetries(Orientations):
    """A row's orientation is the number of its turn, plus `count` times that of its slide."""

    sliding: Tensor  # whether held-out pairs still fit the model when slid along each axis
    negations: Tensor  # the source's channels that change sign with the target's
    places: Tensor  # (axis, feature), 1 for that axis's position channels
    sizes: Tensor

    def __init__(self, space: StateSpace, features: Features, inputs: int) -> None:
        """The `inputs` are the features, and then the target's mean field."""
        grid, source, target = space.grid, space.source, space.target
        assert source is not None
        super().__init__(grid, features.sloped, inputs)
        self.upright, self.shape, self.axes = self.count, grid.shape, grid.axes
        stepped = {channel.key for channel in target.scales}
        negations = torch.tensor([-1.0 if channel.key in stepped else 1.0 for channel in source.scales])
        self.register_buffer("negations", negations, persistent=False)
        self.register_buffer("sliding", torch.tensor([axis.slides for axis in grid.axes]))
        self.register_buffer("sizes", torch.tensor(grid.shape), persistent=False)
        linear, places = len(features.scales), torch.zeros(grid.ndim, inputs)
        places[:, linear : linear + 2 * grid.ndim] = torch.eye(grid.ndim).repeat_interleave(2, 1)
        self.register_buffer("places", places, persistent=False)
        if features.design.drifting:  # held-out pairs fit too poorly to tell a true turn from a false one
            self.count = self.upright = 1
        elif not source.gappy:  # so each feature is linear in one channel
            signs = torch.ones(inputs)
            signs[:linear], signs[-target.channels :] = negations.repeat(linear // source.channels), -1
            self.count, self.signs = 2 * self.count, torch.cat([self.signs, self.signs * signs])
            for name in ("turning", "returning", "sources"):
                setattr(self, name, getattr(self, name).repeat(2, 1))

    def pair(self, given: Tensor, wanted: Tensor, which: int) -> tuple[Tensor, Tensor]:
        given, wanted = super().pair(given, wanted, which)
        return (given * self.negations, -wanted) if which >= self.upright else (given, wanted)

    def with_slides(self, turns: Tensor, draws: Draws) -> Tensor:
        """Each slide is from 1 to a whole circle, so that 0 can mean none."""
        chances, number = draws.uniform(1 + len(self.shape)), torch.zeros_like(turns)
        slides = (1 + (chances[:, 1:] * self.sizes).long()) * self.sliding * (chances[:, :1] < SLID_SHARE)
        for slide, size in zip(slides.T.flip(0), reversed(self.shape), strict=True):
            number = number * (size + 1) + slide
        return turns + self.count * number

    def through(self, network: torch.nn.Module, features: Tensor, which: Tensor | None) -> Tensor:
        if which is None:
            return network(self.with_flags(features))
        turns, number, slides = which % self.count, which // self.count, []
        for size in self.shape:
            slides.append(number % (size + 1))
            number = number // (size + 1)
        rows = (-1, *[1] * len(self.shape))
        shown = 1 - (torch.stack(slides, 1) > 0).float() @ self.places
        turned = self.turn(
            gather(features * shown.view(*rows, shown.shape[1]), self._points(slides, 1)), turns
        )
        output = network(self.with_flags(turned, turns))
        output = gather(self.turn_back(output, turns), self._points(slides, -1))
        return output * torch.where(turns < self.upright, 1.0, -1.0).view(*rows, 1)

    def _points(self, slides: list[Tensor], direction: int) -> Tensor:
        """For each row and point, the point that moves there."""
        points = slides[0].new_zeros(len(slides[0]), 1)
        for slide, size in zip(slides, self.shape, strict=True):
            along = (torch.arange(size, device=slide.device) + direction * slide[:, None]) % size
            points = (points[:, :, None] * size + along[:, None]).flatten(1)
        return points

    @torch.no_grad()
    def review(self, regression: torch.nn.Module, given: Tensor, wanted: Tensor) -> None:
        """On a few held-out pairs."""

        def error(dim: int, slide: int) -> Tensor:
            return (regression(given.roll(slide, dim)).mean - wanted.roll(slide, dim)).square().nanmean()

        regression.eval()
        for dim, axis in enumerate(self.axes, 1):
            if axis.slides:
                slid = error(dim, round(GOLDEN * axis.size)) + error(dim, round(GOLDEN**3 * axis.size))
                self.sliding[dim - 1] = slid / 2 < TOLERATED**2 * error(dim, 0)
        regression.train()
