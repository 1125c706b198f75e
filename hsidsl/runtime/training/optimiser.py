"""Muon on the weight matrices and AdamW on everything else, as one optimiser.

torch.optim.Muon takes neither convolution kernels nor batches, and orthogonalising one small matrix at a
time costs more than the rest of a step.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from hsidsl.runtime.precision import fast_dtype

MOMENTUM = 0.9
SECOND_MOMENTUM = 0.99
WEIGHT_DECAY = 0.05
SPIKE = 3.0  # a gradient is cut to this many times its recent norm
SCALAR_STATE = ("step", "norm")
SMALLEST_MATRIX_SIDE = 16  # thinner matrices lift or project a few channels, where Adam does better
MATRIX_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def build(model: nn.Module, rate: float, matrices: bool = True) -> torch.optim.Optimizer:
    """Muon's updates are scaled to Adam's size, so one rate serves both. `matrices=False` is plain AdamW."""
    orthogonal = {
        layer.weight
        for layer in model.modules()
        if matrices and isinstance(layer, MATRIX_LAYERS) and _is_wide(layer.weight)
    }
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p in orthogonal], "orthogonal": True},
        {"params": [p for p in trained if p not in orthogonal], "orthogonal": False},
    ]
    return MuonAdam([group for group in groups if group["params"]], {"lr": rate, "initial_lr": rate})


def _is_wide(weight: Tensor) -> bool:
    return min(len(weight), weight[0].numel()) >= SMALLEST_MATRIX_SIDE


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of a stack of matrices near 1, by a quintic Newton-Schulz iteration."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = (x / x.norm(dim=(-2, -1), keepdim=True).clamp_min(1e-30)).to(fast_dtype(x.device))
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if tall else x).to(matrices.dtype)


class MuonAdam(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if parameters := [p for p in group["params"] if p.grad is not None]:
                self._clip(parameters)
                (self._muon if group["orthogonal"] else self._adam)(parameters, group["lr"])

    def _clip(self, parameters: list[Any]) -> None:
        """A spike in a gradient would steer the momentum for dozens of steps, and set off the next."""
        gradients, usual = [p.grad for p in parameters], self._moments(parameters, "norm")
        norms, before = torch.stack(torch._foreach_norm(gradients)), torch.stack(usual)
        kept = torch.where(before > 1e-20, norms.minimum(SPIKE * before), norms)
        torch._foreach_mul_(gradients, (kept / norms.clamp_min(1e-30)).unbind())
        torch._foreach_copy_(
            usual, torch.where(before > 1e-20, before.lerp(kept, 1 - MOMENTUM), kept).unbind()
        )

    def _moments(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        for p in parameters:
            if name not in self.state[p]:
                self.state[p][name] = torch.zeros((), device=p.device) if name in SCALAR_STATE else p * 0
        return [self.state[p][name] for p in parameters]

    def _muon(self, parameters: list[Any], rate: float) -> None:
        gradients, momenta = [p.grad for p in parameters], self._moments(parameters, "momentum")
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        by_shape = defaultdict(list)
        for p, ahead in zip(parameters, torch._foreach_lerp(gradients, momenta, MOMENTUM), strict=True):
            by_shape[p.shape].append((p, ahead.flatten(1)))
        torch._foreach_mul_(parameters, 1 - rate * WEIGHT_DECAY)
        for shape, members in by_shape.items():
            updates = orthogonalise(torch.stack([ahead for _, ahead in members]))
            size = 0.2 * max(updates.shape[1:]) ** 0.5
            steps = updates.reshape(-1, *shape).unbind()
            torch._foreach_add_([p for p, _ in members], steps, alpha=-rate * size)

    def _adam(self, parameters: list[Any], rate: float) -> None:
        first, second, steps = (self._moments(parameters, name) for name in ("first", "second", "step"))
        adamw(
            parameters, [p.grad for p in parameters], first, second, [], steps,
            fused=True, amsgrad=False, maximize=False,
            beta1=MOMENTUM, beta2=SECOND_MOMENTUM, lr=rate, weight_decay=0.0, eps=1e-12,
        )  # fmt: skip
