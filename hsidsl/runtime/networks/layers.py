"""Layers on fields of shape (batch, *grid, channel). Each computes in its input's precision."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsidsl.runtime.domains import Grid

CONVOLVED_FROM = 64  # rows


def is_convolved(x: Tensor) -> bool:
    """Whether these are many lines to sample on a CPU, whose convolutions may take half its products' time.

    PyTorch gives the two to different libraries. Few rows would not repay a kernel's being built for them.
    """
    return (
        x.ndim == 3
        and len(x) >= CONVOLVED_FROM
        and x.shape[1] > 1
        and x.is_cpu
        and not torch.is_grad_enabled()
    )


def _convolved(x: Tensor, weight: Tensor, bias: Tensor, padding: int = 0) -> Tensor:
    kernel = weight.view(len(weight), 1, -1, x.shape[-1]).movedim(-1, 1)
    return functional.conv2d(x[:, None].movedim(-1, 1), kernel, bias, padding=(0, padding)).movedim(1, -1)[
        :, 0
    ]


class Pointwise(nn.Linear):
    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs)
        nn.init.normal_(self.weight, std=gain / math.sqrt(inputs))
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        apply = _convolved if is_convolved(x) else functional.linear
        return apply(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class Stencil(Pointwise):
    """A convolution three points wide. It wraps round a circle, crosses a pole, and sees 0 beyond a box."""

    def __init__(self, grid: Grid, width: int) -> None:
        super().__init__(3**grid.ndim * width, width)
        self.kernel = (width, *[3] * grid.ndim, width)
        self.circles = tuple(dim for dim, axis in enumerate(grid.axes, 1) if axis.periodic)
        self.framed, self.padding = grid.framed, grid.framing

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, padding = self.weight.to(x.dtype), self.bias.to(x.dtype), self.padding
        if is_convolved(x):
            return _convolved(Wrap.apply(x, self.circles) if self.circles else x, weight, bias, padding[0])
        if x.ndim == 3:  # on a line, a product with three shifted copies is quicker than a convolution
            before, after = x.roll(1, 1), x.roll(-1, 1)
            if not self.circles:
                before[:, 0], after[:, -1] = 0, 0
            return functional.linear(torch.cat([before, x, after], -1), weight, bias)
        x = self.framed(x)
        if self.circles:
            x = Wrap.apply(x, self.circles)
        if x.ndim == 5 and x.shape[1] == 2:
            # On two planes, oneDNN's own padding gives bfloat16 weights a wrong gradient.
            x, padding = functional.pad(x, (0, 0) * 3 + (padding[0],) * 2), [0, *padding[1:]]
        convolve = functional.conv2d if x.ndim == 4 else functional.conv3d
        return convolve(
            x.movedim(-1, 1), weight.view(self.kernel).movedim(-1, 1), bias, padding=padding
        ).movedim(1, -1)


class Wrap(torch.autograd.Function):
    """Circular padding by one point. Autograd's own gradient fills and adds three whole fields an axis."""

    @staticmethod
    def forward(context: Any, x: Tensor, dims: tuple[int, ...]) -> Tensor:
        context.dims = dims
        for dim in dims:
            x = torch.cat([x.narrow(dim, -1, 1), x, x.narrow(dim, 0, 1)], dim)
        return x

    @staticmethod
    def backward(context: Any, padded: Tensor) -> tuple[Tensor, None]:
        for dim in context.dims:
            inner = padded.narrow(dim, 1, padded.shape[dim] - 2).clone()
            inner.narrow(dim, 0, 1).add_(padded.narrow(dim, -1, 1))
            inner.narrow(dim, -1, 1).add_(padded.narrow(dim, 0, 1))
            padded = inner
        return padded, None


class SpectralFilter(nn.Module):
    """Scales each channel's low modes in the grid's real basis: a convolution as wide as the domain."""

    def __init__(self, grid: Grid, width: int, modes: int, sines: bool) -> None:
        super().__init__()
        self.basis = grid.local_basis(modes, sines)
        self.gains = nn.Parameter(torch.zeros(*self.basis.distinct, width))

    def forward(self, x: Tensor) -> Tensor:
        # A low mode's gain must grow faster than the learning rate lets it.
        gains = self.basis.by_mode(4 * self.gains)
        return self.basis.synthesise(self.basis.analyse(x) * gains.to(x.dtype))


class Patches:
    """Trades resolution for channels, losing nothing. A side that does not divide is padded."""

    def __init__(self, grid: Grid, sides: list[int]) -> None:
        self.fine, self.sides, self.volume = grid, sides, math.prod(sides)
        self.coarse = grid.resized([-(-size // side) for size, side in zip(grid.shape, sides, strict=True)])

    def fold(self, x: Tensor) -> Tensor:
        for dim, (axis, side) in enumerate(zip(self.fine.axes, self.sides, strict=True), 1):
            if extra := -axis.size % side:
                x = torch.cat([x, x.narrow(dim, 0 if axis.periodic else -extra, extra)], dim)
        split = [size for pair in zip(self.coarse.shape, self.sides, strict=True) for size in pair]
        last = len(split) + 1
        x = x.reshape(len(x), *split, -1).permute(0, *range(1, last, 2), *range(2, last, 2), last)
        return x.reshape(len(x), *self.coarse.shape, -1)

    def unfold(self, x: Tensor) -> Tensor:
        ndim = self.fine.ndim
        interleaved = [dim + shift for dim in range(1, ndim + 1) for shift in (0, ndim)]
        x = x.reshape(*x.shape[:-1], *self.sides, -1).permute(0, *interleaved, -1)
        padded = [size * side for size, side in zip(self.coarse.shape, self.sides, strict=True)]
        x = x.reshape(len(x), *padded, -1)
        return x if tuple(padded) == self.fine.shape else x[:, *map(slice, self.fine.shape)]
