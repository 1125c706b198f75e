"""A pilot run: a fixed batch of unconditioned paths, which shows their scales and whether they are sound."""

import contextlib
import math
from functools import cached_property

import torch
from torch import Tensor

from hsidsl import limits
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.randomness import Draws, generator

KEY = "survey"  # runs of format 2 store no statistics, and find theirs again by this key
PATHS = 256
LEAST_SURVIVING = 0.5
POWER_STEPS = 8
STIFFEST = 0.7  # the drift's rate times the step
MOST_STEPS, MOST_PATH_NUMBERS = limits.ADDED_STEPS, limits.PATH_NUMBERS  # where the steps are left open


class Unstable(UserError):
    """More steps may cure it."""


class Pilot:
    """Its random numbers are drawn on the CPU, so that they are the same on every device."""

    def __init__(self, chain: Chain, paths: int = PATHS) -> None:
        self.chain = chain
        parameters = chain.draw_parameters(self.draws("parameters", paths))
        states = chain.at(parameters).simulate(self.normal("paths", chain.steps, paths, chain.size))
        alive = states.isfinite().all(2).all(0)
        if alive.double().mean() < LEAST_SURVIVING:
            time = chain.times[int(states.isfinite().all(2).double().mean(1).ge(LEAST_SURVIVING).sum())]
            raise Unstable(
                f"most paths of the process are infinite or undefined by t = {time:.3g}. If the drift is "
                "stiff, raise `steps`; otherwise the equation explodes or leaves the domain of a sqrt or log."
            )
        self.states, self.parameters = states[:, alive], parameters[alive]
        self.rate = self._rate()
        if self.rate * chain.dt > 2:
            raise Unstable(
                f"the drift changes at a rate of {self.rate:.3g}, so Euler steps of {chain.dt:.3g} are "
                f"unstable. Set `steps` to {math.ceil(self.rate * chain.process.horizon)} or more."
            )

    def normal(self, purpose: str, *shape: int) -> Tensor:
        return self.chain.tensor(torch.randn(shape, generator=generator(KEY, purpose)))

    def draws(self, purpose: str, count: int) -> Draws:
        return _CpuDraws((KEY, purpose), count, self.chain.device)

    @cached_property
    def marginals(self) -> dict[str, Tensor]:
        """`Statistics` explains these, and those of `increments`."""
        relaxation = self.chain.tensor(1 / max(self.rate, 1e-300))
        return {"mean": self.states.mean(1), "std": self.states.std(1), "relaxation": relaxation}

    @cached_property
    def increments(self) -> dict[str, Tensor]:
        chain, shifts, variances = self.chain, [], []
        for k in range(chain.steps):
            shifts.append(chain.at(self.parameters[:32]).increment(k, self.states[k, :32]).shift.mean(0))
            # At the start's state, so that only σ's own dependence on time shows.
            factor = chain.increment(k, chain.start).factor
            variances.append(factor.times(torch.ones_like(chain.start)).square().sum())
        variance = torch.stack(variances).nan_to_num(0.0, 0.0) + 1e-300
        remaining = variance.flip(0).cumsum(0).flip(0) / variance
        return {"shift": torch.stack(shifts) * (not chain.on_sphere), "remaining": remaining}

    def _rate(self) -> float:
        """The largest |eigenvalue| of ∇b on a typical path at a typical time, by power iteration."""
        chain, rates = self.chain.at(self.parameters[:16]), []
        for k in range(0, chain.steps, math.ceil(chain.steps / 6)):
            x = self.states[k, :16].clone().requires_grad_()
            direction, growths = self.normal("direction", *x.shape), []
            with torch.enable_grad():
                shift = chain.increment(k, x).shift + 0 * x
            for _ in range(POWER_STEPS):
                direction = direction / direction.norm(dim=1, keepdim=True).clamp_min(1e-300)
                (direction,) = torch.autograd.grad(shift, x, direction, retain_graph=True)
                growths.append(direction.norm(dim=1))
            rates.append((growths[-1] * growths[-2]).sqrt().nan_to_num().median() / chain.dt)
        return float(torch.stack(rates).median())


def stable_pilot(chain: Chain) -> Pilot:
    """If the steps are left open, they are halved until the drift changes little within one."""
    while chain.process.refine and 2 * chain.steps <= min(MOST_STEPS, MOST_PATH_NUMBERS // chain.size):
        with contextlib.suppress(Unstable):
            if (pilot := Pilot(chain)).rate * chain.dt <= STIFFEST:
                return pilot
        chain = chain.changed(steps=2 * chain.steps)
    return Pilot(chain)


class _CpuDraws(Draws):
    def __init__(self, key: tuple[str, ...], count: int, device: torch.device) -> None:
        super().__init__([key], count)
        self.target = device

    def normal(self, *shape: int) -> Tensor:
        return super().normal(*shape).to(self.target)

    def uniform(self, *shape: int) -> Tensor:
        return super().uniform(*shape).to(self.target)
