"""What is observed of a path: numbers, each read at one step, with noise or exactly or as an event.

A value is flat: Y's numbers, of which an event has none, and then the process's parameters.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.processes.condition import Condition
from hsidsl.runtime.processes.pilot import Pilot
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.processes.stops import Part, Stop, kicks, settled
from hsidsl.runtime.randomness import Draws, generator

EXTRA_NOISE = 1.5  # rare observations come from paths with up to this much more noise
PLATEAU_PROBES = 256


class Observation:
    def __init__(self, chain: Chain, condition: Condition) -> None:
        self.chain, self.function = chain, condition.observe or (lambda x: x)
        self.shape = tuple(self.function(chain.physical(chain.start)).shape[1:])
        self.noise = self._each(condition.noise)
        self.event, self.any_time = condition.event, condition.any_time
        self.interval = (
            self._each(-math.inf if condition.above is None else condition.above),
            self._each(math.inf if condition.below is None else condition.below),
        )
        self.numbers = 0 if self.event else len(self.noise)
        """How many of a value's numbers are Y's."""
        self.due = self._steps(condition)
        """The step at which each number is read."""
        self.whole = condition.observe is None
        self.linear = not chain.process.view and (self.whole or (condition.linear and self._seems_linear()))
        self.stops = self._stops()
        self.ahead = [next(s for s in self.stops if s.step > k) for k in range(self.stops[-1].step)]
        """The next stop after each step. Paths are free beyond the last."""
        self.outputs = sum(stop.outputs for stop in self.stops)
        self.several = len(times := self.due.unique().tolist()) > 1
        places = {step: (self.due == step).nonzero()[:, 0] for step in times}
        self.next_read = [places[times[bisect_right(times, k)]] for k in range(len(self.ahead))]
        """The numbers that are due next after each step."""
        self.pinned = len(self.stops) == 1 and self.stops[0].pinned and self.stops[0].step == chain.steps
        """Whether Y is X(T) itself, exactly, in flat space."""
        self._due_steps = self.due.unique().tolist()

    def __call__(self, x: Tensor) -> Tensor:
        """Y without its noise, were every number read from this state."""
        return self.function(self.chain.physical(x)).reshape(len(x), -1)

    def along(self, states: Tensor, physical: bool = False) -> Tensor:
        """Y without its noise, of paths (steps + 1, rows, …), which may be as users see them."""
        y = self.noise.new_zeros(states.shape[1], len(self.noise))
        for step in self._due_steps:
            read = self.function(states[step]).reshape(y.shape) if physical else self(states[step])
            y = read.where(self.due == step, y)
        return y

    def simulate(self, draws: Draws, exploring: Tensor) -> tuple[Tensor, Tensor]:
        """Unconditioned paths' noises and values. Rows that are `exploring` reach rarer values of Y."""
        gain = 1 + exploring[:, None] * EXTRA_NOISE * draws.uniform(1).double() / math.sqrt(self.outputs)
        noises, parameters = self.chain.noises(draws) * gain, self.chain.draw_parameters(draws)
        y = self.along(self.chain.at(parameters).simulate(noises))
        y = y + self.noise * gain * draws.normal(y.shape[1])
        return noises, torch.cat([y[:, : self.numbers], parameters], 1)

    def met_inside(self, states: Tensor, y: Tensor) -> Tensor | bool:
        """False for a path that met an exact reading only by overshooting a bound."""
        if not self.chain.bounds or self.event:
            return True
        wanted = y[:, : self.numbers]
        missed = (self.along(states) - wanted).abs() > 1e-4 * self(states.flatten(0, 1)).nan_to_num(
            0, 0, 0
        ).abs().mean(0)
        return ~(missed & (self.noise == 0)).any(1)

    def chain_for(self, values: Tensor) -> Chain:
        return self.chain.at(values[:, self.numbers :])

    def values(self, given: Any) -> Tensor:
        """Values of Y, from an array shaped like one or several."""
        values, count = self.chain.tensor(given), len(self.noise)
        if not values.numel() or values.numel() % count or not values.isfinite().all():
            raise UserError(f"Y has {count} finite numbers, which the value given does not match")
        values = values.reshape(-1, count).clone()
        for places in (stop.parts[0].places for stop in self.stops if stop.charted):
            lengths = values[:, places].norm(dim=1, keepdim=True)
            if not torch.allclose(lengths, values.new_ones(1), atol=1e-3):
                raise UserError(
                    "the process stays on the unit sphere, so the value given must be a unit vector"
                )
            values[:, places] /= lengths
        return values

    def require_density(self, y: Tensor, statistics: Statistics) -> None:
        """Refuses a value that an exact Y takes on a whole region, as max(X, 0) takes 0."""
        mean, std = statistics.mean[-1], statistics.std[-1]
        near, far = torch.randn(2, PLATEAU_PROBES, len(mean), generator=generator("plateaus")).to(mean)
        ends = mean + std * near
        reach = torch.logspace(-1, 2, PLATEAU_PROBES).to(ends)[:, None] * (std + ends.abs())
        seen = self(ends + reach * far)
        if any(((seen == value) & (self.noise == 0)).any() for value in y):
            raise UserError(
                "Y equals the value given on a whole region, so it has no density there. To condition on "
                "such an event, use `above` or `below`, or add a little `noise` to the condition."
            )

    def linearity(self, pilot: Pilot) -> dict[str, Tensor]:
        """The `curvature` of `Statistics`."""
        curvature = torch.zeros_like(self.noise)
        for step in () if self.linear and not self.chain.on_sphere else self.due.unique().tolist():
            ends = pilot.states[step]
            half = (ends.roll(1, 0) - ends) / 2
            ahead, behind = (self(self.chain.move(ends, move)) for move in (half, -half))
            found = 4 * (ahead + behind - 2 * self(ends)).square().nan_to_num().mean(0)
            curvature = found.where(self.due == step, curvature)
        return {"curvature": curvature}

    @cached_property
    def met_at_once(self) -> bool:
        """Whether an event at any time holds before any noise can reach it."""
        if not self.any_time:
            return False
        states = self.chain.simulate(
            self.chain.start.new_zeros(self.stops[0].parts[0].lag, 1, self.chain.size)
        )
        values = self(states[:, 0])
        return bool(((values > self.interval[0]) & (values < self.interval[1])).all(1).any())

    @cached_property
    def pixels(self) -> Tensor | None:
        """The coordinate that each number of Y is, if Y only selects."""
        chain, x = self.chain, self._probes()

        def read(physical: Tensor) -> Tensor:
            return self.function(physical.view(-1, *chain.shape)).reshape(len(physical), -1)

        places = read(chain.tensor(range(chain.size))[None])[0].nan_to_num().clamp(0, chain.size - 1).long()
        return places if read(x).equal(x[:, places]) else None

    def _each(self, numbers: Any) -> Tensor:
        return self.chain.tensor(numbers).expand(self.shape).flatten()

    def _steps(self, condition: Condition) -> Tensor:
        chain = self.chain
        if condition.times is None or condition.any_time:
            return torch.full_like(self.noise, chain.steps).long()
        steps = chain.tensor(condition.times).flatten().expand_as(self.noise) / chain.dt
        if (steps - steps.round()).abs().max() > 1e-6 or steps.min() < 0.5 or steps.max() > chain.steps + 0.5:
            raise UserError(f"each of `times` must be the end of one of the {chain.steps} steps")
        return steps.round().long()

    def _unclamped(self, x: Tensor) -> Tensor:
        """A linear Y stays linear where a step overshoots a bound."""
        return self.function(self.chain.physical(x, held=False)).reshape(len(x), -1)

    def _seems_linear(self) -> bool:
        """The compiler proved it, but the function may have been edited since."""
        x = self._probes()
        mixed = self._unclamped(x).flip(0) * 0.3 + self._unclamped(x) * 0.7
        return torch.allclose(
            mixed,
            self._unclamped(x.flip(0) * 0.3 + x * 0.7),
            atol=1e-9 * float(mixed.abs().max().nan_to_num()),
        )

    def _probes(self) -> Tensor:
        normal = torch.randn(16, self.chain.size, generator=generator("linear")).to(self.noise)
        return (
            self.chain.start
            + normal * (1 + self.chain.start.abs()) * torch.logspace(-1, 2, 16).to(normal)[:, None]
        )

    def _stops(self) -> list[Stop]:
        chain, function = self.chain, self._unclamped if self.linear else self
        parts: dict[int, list[Part]] = defaultdict(list)
        for step in self.due.unique().tolist():
            places = (self.due == step).nonzero()[:, 0]
            found = [Part(places)]
            if chain.degenerate:
                noisy, exact = places[self.noise[places] > 0], places[self.noise[places] == 0]
                found = [Part(noisy)] * bool(len(noisy))
                found += settled(chain, function, step, exact, not self.event) if len(exact) else ()
            if self.any_time:  # its numbers must hold together
                found = [Part(places, min(part.lag for part in found))]
            for part in found:
                parts[step - part.lag].append(part)
        return [self._stop(step, parts[step], function, step == max(parts)) for step in sorted(parts)]

    def _stop(self, step: int, parts: list[Part], function: Any, last: bool) -> Stop:
        chain = self.chain

        def picked(numbers: Tensor) -> Tensor:
            """A combination of numbers is exact, and an event's are not combined."""
            chosen = [p.places if p.mix is None else p.places[p.mix.abs().argmax(0)] for p in parts]
            return numbers[torch.cat(chosen)]

        interval = (picked(self.interval[0]), picked(self.interval[1])) if self.event else None
        linear = self.linear and not chain.on_sphere and not any(part.lag for part in parts)
        stop = Stop(step, parts, function, picked(self.noise), interval, linear)
        if self.event:
            return stop
        if stop.deviations.all() and (not last or chain.process.view):
            moved = stop.pick(kicks(chain, function, step, 0)).abs().median(0).values
            return replace(stop, lands=not linear and bool((stop.deviations < moved).any()))
        if self.linear and not (stop.deviations.any() or chain.degenerate) and stop.outputs == chain.size:
            x = self._probes()
            if self.whole or stop.read(chain, x).equal(chain.physical(x, held=False).view_as(x)):
                return replace(stop, pinned=not chain.on_sphere, charted=chain.on_sphere)
        return stop
