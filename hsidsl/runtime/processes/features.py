"""What the control's network is shown at each step, on scales that suit the paths it will meet."""

import math

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Chain, Increment
from hsidsl.runtime.processes.guide import Aim
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.statistics import Statistics

VALIDATION_VALUES = 16
NEAR, FAR = 3.0, 1e4  # standard deviations of one step


class Features:
    """The chain may be `finer` than in training."""

    def __init__(
        self, observation: Observation, statistics: Statistics, amortised: bool, finer: int = 1
    ) -> None:
        self.observation, self.statistics, self.amortised = observation, statistics, amortised
        chain, stops = observation.chain, [stop.step for stop in observation.ahead]
        self.remaining = statistics.remaining_until(stops).tolist()
        steps = chain.tensor(stops) - chain.tensor(range(len(stops)))
        left = steps / steps.max()
        clock = [2 * left - 1, 3 * left.sqrt() - 2, 1 + left.clamp_min(finer / steps.max()).log() / 2]
        if observation.several:
            clock.append(2 * chain.times[: len(stops)] / chain.process.horizon - 1)
        self.clock = torch.stack(clock, 1) * 1.5
        self.fineness = (2 / steps).clamp(1 / finer, 1).tolist()
        """A step's variance differs from the guide's in proportion to its length."""
        self.live = chain.live_noises

    @staticmethod
    def counts(observation: Observation, amortised: bool, linearised: bool) -> tuple[int, int]:
        """How many inputs and directions there are."""
        chain = observation.chain
        extra = observation.several + observation.any_time + len(chain.process.parameters)
        inputs = 3 + 3 * chain.size + _shown(observation, amortised) + extra
        return inputs, 2 + (chain.process.denoising or linearised)

    def of(
        self, chain: Chain, k: int, x: Tensor, y: Tensor, step: Increment, aim: Aim
    ) -> tuple[tuple[Tensor, Tensor], Tensor | None]:
        """The inputs and the directions, and for an event at any time how near each path is to it."""
        directions, nearness = self._directions(chain, k, step, aim), None
        parts = [self.clock[k].expand(len(x), -1)]
        if aim.pixels is not None:
            parts += [aim.pixels.flatten(1), directions.flatten(1)]
        else:
            parts += self._whole(chain, k, x, y, aim)
        if self.observation.any_time:
            distance = self._distance(chain, k, x, y, step)
            nearness = (NEAR / distance).square().clamp_max(1)
            parts.append((distance / math.sqrt(chain.steps) + 0.02).log() + 1)
        features = torch.cat([part.float() for part in parts], 1)
        features = features * (1 + features.square() / 16).rsqrt()  # bounded, so that outliers do no harm
        return (features, directions), nearness

    def _whole(self, chain: Chain, k: int, x: Tensor, y: Tensor, aim: Aim) -> list[Tensor]:
        scales, observation = self.statistics, self.observation
        parts = [
            (x - scales.x_middle) / scales.x_width,
            (x - aim.centre) / scales.anomaly_width,
            aim.proposal.mean * math.sqrt(self.remaining[k]),
        ]
        scaled = (y - scales.y_middle) / scales.y_width
        if shown := _shown(observation, self.amortised):
            next_read = scaled[:, observation.next_read[k]]
            parts.append(torch.nn.functional.pad(next_read, (0, shown - next_read.shape[1])))
        return [*parts, scaled[:, observation.numbers :]]

    def _distance(self, chain: Chain, k: int, x: Tensor, y: Tensor, step: Increment) -> Tensor:
        """To the event, in standard deviations of one step, (rows, 1)."""
        (stop,) = self.observation.stops
        assert stop.interval
        rows = 1 if stop.linear else len(x)
        value = stop.read(chain, x + step.shift, k + 1)
        spread = step.factor.after(stop.slope(chain, x[:rows], step.shift[:rows], y[:rows], k + 1)).norm(
            dim=2
        )
        gaps = ((value.clamp(*stop.interval) - value) / spread).nan_to_num(0, FAR, -FAR)
        return gaps.norm(dim=1, keepdim=True).clamp_max(FAR)

    def _directions(self, chain: Chain, k: int, step: Increment, aim: Aim) -> Tensor:
        """What the network gates: the guide's pull, the drift, and the guide's lead."""
        directions = [aim.proposal.mean, chain.noise_for(step.factor, step.shift - self.statistics.shift[k])]
        directions += [] if aim.lead is None else [aim.lead]
        return (torch.stack(directions, 1) * math.sqrt(chain.steps)).float()


def _shown(observation: Observation, amortised: bool) -> int:
    """How many numbers of Y the network sees: those that are read next."""
    if observation.event or not (amortised or observation.several):
        return 0
    return max(map(len, observation.next_read))


def input_scales(states: Tensor, y: Tensor, numbers: int, free: Statistics) -> dict[str, Tensor]:
    """The `Statistics` of these paths and their values of Y. `free` has those of unconditioned paths."""
    (x_middle, x_width), (y_middle, y_width) = _spans(states), _spans(y)
    _, anomaly_width = _spans(states - free.mean[:, None])
    median = y.median(0).values
    return {
        "x_middle": x_middle,
        "x_width": x_width,
        "anomaly_width": torch.maximum(free.std.amax(0), anomaly_width),
        "y_middle": y_middle,
        "y_width": y_width,
        "y_std": y.std(0) if y.numel() else median,
        "y_median": median,
        "y_reach": (y - median)[:, :numbers].abs().max() if numbers else y.new_zeros(()),
        "y_validation": y[torch.arange(VALIDATION_VALUES, device=y.device) % len(y)],
    }


def _spans(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each coordinate's middle and half-width, unmoved by a few wild paths."""
    values = values.flatten(0, -2).sort(0).values
    low, high = values[len(values) // 10], values[-1 - len(values) // 10]
    return (low + high) / 2, torch.where(high > low, (high - low) / 2, 1.0)
