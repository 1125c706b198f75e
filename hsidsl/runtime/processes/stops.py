"""The steps at which a path is read.

Where noise reaches a number only through the drift, as it does a position through its velocity, the number
is settled some steps before its time. It is then read at the last step whose noise can still move it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.chain import Chain, jacobian
from hsidsl.runtime.processes.sphere import normal_coordinates
from hsidsl.runtime.randomness import generator

Function = Callable[[Tensor], Tensor]  # from flat states to all of Y's numbers
PROBES = 32
ROUNDING = 1e-9


class Part(NamedTuple):
    """Some of Y's numbers, or orthogonal combinations of them, which are due `lag` steps after the stop."""

    places: Tensor
    lag: int = 0
    mix: Tensor | None = None

    def of(self, y: Tensor) -> Tensor:
        chosen = y[:, self.places]
        return chosen if self.mix is None else chosen @ self.mix


@dataclass(frozen=True)
class Stop:
    step: int  # the state that is read is X_step
    parts: list[Part]
    function: Function
    deviations: Tensor  # of the instrument
    interval: tuple[Tensor, Tensor] | None  # an event's
    linear: bool
    pinned: bool = False  # it reads the whole state, exactly, in flat space
    charted: bool = False  # it reads a point of the sphere, which has a coordinate fewer than it has numbers
    lands: bool = True  # False for readings so noisy that an ordinary step can meet them

    @property
    def outputs(self) -> int:
        return len(self.deviations) - self.charted

    def pick(self, y: Tensor) -> Tensor:
        return torch.cat([part.of(y) for part in self.parts], 1)

    def read(self, chain: Chain, x: Tensor, step: int | None = None) -> Tensor:
        step = self.step if step is None else step
        return torch.cat([each.of(self.function(_ahead(chain, x, step, each.lag))) for each in self.parts], 1)

    def residual(self, chain: Chain, x: Tensor, y: Tensor, step: int | None = None) -> Tensor:
        """By how much a state misses y, (rows, outputs). An event's is the value itself."""
        if self.charted:
            return normal_coordinates(x, self.pick(y))
        return self.read(chain, x, step) - (0 if self.interval else self.pick(y))

    def slope(self, chain: Chain, x: Tensor, increment: Tensor, y: Tensor, step: int | None = None) -> Tensor:
        """The residual's Jacobian in this increment, (rows, outputs, size)."""
        x, y = x.repeat(self.outputs, 1), y.repeat(self.outputs, 1)
        return jacobian(lambda z: self.residual(chain, chain.move(x, z), y, step), increment, self.outputs)

    def log_likelihood(self, chain: Chain, x: Tensor, y: Tensor) -> Tensor:
        """Of a reading whose every number has noise."""
        misfit = self.residual(chain, x, y) / self.deviations
        return -(misfit.square() / 2 + (self.deviations * math.sqrt(2 * math.pi)).log()).sum(1)

    def holds(self, chain: Chain, x: Tensor, step: int | None = None) -> Tensor:
        assert self.interval
        values = self.read(chain, x, step)
        return ((values > self.interval[0]) & (values < self.interval[1])).all(1)


def _ahead(chain: Chain, x: Tensor, step: int, lag: int) -> Tensor:
    for k in range(step, step + lag):
        x = chain.move(x, chain.increment(k, x).shift)
    return x


def kicks(chain: Chain, function: Function, step: int, lag: int) -> Tensor:
    """What the noise of the step to X_step does to Y, `lag` steps later, at probes: (probes, numbers)."""
    near, noise = chain.tensor(torch.randn(2, PROBES, chain.size, generator=generator("kicks")))
    x = chain.start + near * (1 + chain.start.abs()) * chain.tensor(torch.logspace(-2, 0, PROBES))[:, None]
    moved, still = (
        function(_ahead(chain, chain.advance(step - 1, x, z), step, lag)) for z in (noise, 0 * noise)
    )
    changes = moved - still
    return changes.where(changes.abs() > 1e-14 * still.abs(), 0).nan_to_num(0, 0, 0)


def settled(chain: Chain, function: Function, step: int, places: Tensor, mixing: bool) -> Iterator[Part]:
    """Numbers that are due at `step`, by the lag at which they are settled."""
    basis = torch.eye(len(places)).to(chain.start)
    for lag in range(step):
        raw = kicks(chain, function, step - lag, lag)[:, places]
        changes = raw @ basis
        changes = changes * (changes.abs().amax(0) > ROUNDING * (raw.abs() @ basis.abs()).amax(0))
        sizes = changes.norm(dim=0)
        moved, basis = basis[:, sizes > 0], basis[:, sizes == 0]
        if mixing and moved.shape[1] > 1:  # numbers that share their noise have a combination with none
            changes, sizes = changes[:, sizes > 0], sizes[sizes > 0]
            _, values, right = torch.linalg.svd(torch.cat([changes / sizes, 0 * sizes.diag()]))
            if quiet := int((values < ROUNDING).sum()):
                turned = moved @ torch.linalg.qr(right[-quiet:].T / sizes[:, None], mode="complete").Q
                moved, basis = turned[:, quiet:], torch.cat([basis, turned[:, :quiet]], 1)
        if moved.shape[1]:
            yield Part(places, lag, moved)
        if not basis.shape[1]:
            return
    raise UserError(
        f"no step's noise reaches all that `Y` reads at t = {float(chain.times[step]):.3g}, so it has no "
        "density. Raise the process's `steps`, observe less, or add `noise` to the condition."
    )
