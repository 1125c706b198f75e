"""Muon on the weight matrices and Adam on everything else, as one optimiser.

torch.optim.Muon takes neither convolution kernels nor batches, and orthogonalising one small matrix at a
time costs more than the rest of a step. Any torch.optim.Optimizer spends a second importing the compiler.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
SECOND_MOMENTUM = 0.99
SPIKE = 3.0  # a gradient is cut to this many times its recent norm
SCALAR_STATE = ("step", "norm")
SMALLEST_MATRIX_SIDE = 16  # thinner matrices lift or project a few channels, where Adam does better
MATRIX_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
QUINTIC = (3.4445, -4.775, 2.0315)


class MuonAdam:
    """Muon's updates are scaled to Adam's size, so one rate serves both. `matrices=False` is plain Adam."""

    def __init__(self, model: nn.Module, matrices: bool = True, weight_decay: float = 0.05) -> None:
        layers = [layer for layer in model.modules() if matrices and isinstance(layer, MATRIX_LAYERS)]
        self.wide = {layer.weight for layer in layers if _short_side(layer.weight) >= SMALLEST_MATRIX_SIDE}
        self.weight_decay = weight_decay
        self.parameters = list(model.parameters())
        self.state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        """Uses the gradients up. The rate is a tensor on the device, so that a graph can read it."""
        moved = [p for p in self.parameters if p.grad is not None]
        self._clip(moved)
        if matrices := [p for p in moved if p in self.wide]:
            self._muon(matrices, rate)
        if others := [p for p in moved if p not in self.wide]:
            self._adam(others, rate)
        for p in moved:
            p.grad = None

    def _clip(self, parameters: list[Any]) -> None:
        """A spike in a gradient would steer the momentum for dozens of steps, and set off the next."""
        gradients, usual = [p.grad for p in parameters], self._moments(parameters, "norm")
        norms, before = torch.stack(torch._foreach_norm(gradients)), torch.stack(usual)
        kept = torch.where(before > 1e-20, norms.minimum(SPIKE * before), norms)
        torch._foreach_mul_(gradients, (kept / norms.clamp_min(1e-30)).unbind())
        after = torch.where(before > 1e-20, before.lerp(kept, 1 - MOMENTUM), kept)
        torch._foreach_copy_(usual, after.unbind())

    def _moments(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        for p in parameters:
            if name not in self.state[p]:
                self.state[p][name] = torch.zeros((), device=p.device) if name in SCALAR_STATE else p * 0
        return [self.state[p][name] for p in parameters]

    def _muon(self, parameters: list[Any], rate: Tensor) -> None:
        gradients, momenta = [p.grad for p in parameters], self._moments(parameters, "momentum")
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_mul_(parameters, 1 - rate * self.weight_decay)
        alike: dict[int, dict[torch.Size, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for p, ahead in zip(parameters, torch._foreach_lerp(gradients, momenta, MOMENTUM), strict=True):
            alike[_short_side(p)][p.shape].append((p, ahead))
        moved, moves = list[Tensor](), list[Tensor]()
        for side, groups in alike.items():
            stacks = [torch.stack([ahead for _, ahead in group]).flatten(2) for group in groups.values()]
            for (shape, group), updates in zip(groups.items(), orthogonalise(stacks), strict=True):
                moved += [p for p, _ in group]
                moves += updates.mul_(rate * (-0.2 * (shape.numel() / side) ** 0.5)).view(-1, *shape).unbind()
        torch._foreach_add_(moved, moves)

    def _adam(self, parameters: list[Any], rate: Tensor) -> None:
        first, second, steps = (self._moments(parameters, name) for name in ("first", "second", "step"))
        torch._foreach_add_(steps, 1)
        torch._fused_adam_(
            parameters, [p.grad for p in parameters], first, second, [], steps,
            lr=rate, beta1=MOMENTUM, beta2=SECOND_MOMENTUM, weight_decay=0.0, eps=1e-12,
            amsgrad=False, maximize=False,
        )  # fmt: skip


def orthogonalise(stacks: list[Tensor]) -> list[Tensor]:
    """Bring the singular values of stacks of matrices near 1, by a quintic Newton-Schulz iteration.

    It runs on the Gram matrices, which are small, and stack wherever the short sides are equal.
    """
    grams = torch.cat([x @ x.mT if x.shape[1] <= x.shape[2] else x.mT @ x for x in stacks])
    traces = grams.diagonal(0, 1, 2).sum(1)[:, None, None].clamp_min(1e-30)
    grams, factors = grams / traces, None
    for left in reversed(range(5)):
        change = torch.baddbmm(grams, grams, grams, beta=QUINTIC[1], alpha=QUINTIC[2])
        change.diagonal(0, 1, 2).add_(QUINTIC[0])
        factors = change * traces.rsqrt() if factors is None else change @ factors
        grams = change @ grams @ change if left else grams
    assert factors is not None
    pairs = zip(factors.split([len(x) for x in stacks]), stacks, strict=True)
    return [f @ x if x.shape[1] <= x.shape[2] else x @ f.mT for f, x in pairs]


def _short_side(weight: Tensor) -> int:
    return min(len(weight), weight.numel() // len(weight))
