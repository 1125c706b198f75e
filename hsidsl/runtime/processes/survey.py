"""What a fixed batch of unconditioned paths shows about a process: its scales, and whether it is sound."""

import math
from functools import cached_property

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.randomness import generator

PATHS = 256
LEAST_SURVIVING = 0.5
POWER_STEPS = 8


class Survey:
    def __init__(self, chain: Chain, paths: int = PATHS) -> None:
        self.chain = chain
        states = chain.simulate(self.normal("paths", chain.steps, paths, chain.size))
        alive = states.isfinite().all(2).all(0)
        if alive.double().mean() < LEAST_SURVIVING:
            time = chain.times[int(states.isfinite().all(2).double().mean(1).ge(LEAST_SURVIVING).sum())]
            raise UserError(
                f"most paths of the process are infinite or undefined by t = {time:.3g}. If the drift is "
                "stiff, raise `steps`; otherwise the equation explodes or leaves the domain of a sqrt or log."
            )
        self.states = states[:, alive]
        self.centre = self.states.mean(1)
        self.spread = self.states.std(1)

        shifts, variances = [], []
        for k in range(chain.steps):
            x = self.states[k, :32]
            shifts.append(chain.shift(k, x).mean(0))
            # At the start's state, so that only σ's own dependence on time shows.
            variances.append(chain.factor(k, chain.start).times(torch.ones_like(chain.start)).square().sum())
        self.shifts = torch.stack(shifts) * (not chain.process.sphere)
        self.trend = self.shifts.flip(0).cumsum(0).flip(0) - self.shifts
        """How far the drift takes a typical path after each step."""
        variance = torch.stack(variances).nan_to_num(0.0, 0.0) + 1e-300
        self.remaining = (variance.flip(0).cumsum(0).flip(0) / variance).tolist()
        """The noise still to come, in units of each step's own."""
        self._refuse_unstable()

    def normal(self, purpose: str, *shape: int) -> Tensor:
        """Drawn on the CPU, so that a run's scales are the same on every device."""
        return self.chain.tensor(torch.randn(shape, generator=generator("survey", purpose)))

    @cached_property
    def rates(self) -> Tensor:
        """The largest |eigenvalue| of ∇b on a typical path, at a few times, by power iteration."""
        chain, rates = self.chain, []
        for k in range(0, chain.steps, math.ceil(chain.steps / 6)):
            x = self.states[k, :16].clone().requires_grad_()
            direction, growths = self.normal("direction", *x.shape), []
            with torch.enable_grad():
                shift = chain.shift(k, x) + 0 * x
            for _ in range(POWER_STEPS):
                direction = direction / direction.norm(dim=1, keepdim=True).clamp_min(1e-300)
                (direction,) = torch.autograd.grad(shift, x, direction, retain_graph=True)
                growths.append(direction.norm(dim=1))
            rates.append((growths[-1] * growths[-2]).sqrt().nan_to_num().median() / chain.dt)
        return torch.stack(rates)

    @property
    def relaxation(self) -> float:
        """The time in which the process forgets a nudge."""
        return 1 / max(float(self.rates.median()), 1e-300)

    def _refuse_unstable(self) -> None:
        rate = float(self.rates.median())
        if rate * self.chain.dt > 2:
            raise UserError(
                f"the drift changes at a rate of {rate:.3g}, so Euler steps of {self.chain.dt:.3g} are "
                f"unstable. Set `steps` to {math.ceil(rate * self.chain.process.horizon)} or more."
            )
