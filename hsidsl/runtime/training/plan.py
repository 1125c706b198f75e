"""The settings with every default filled in, and the schedule that follows from them."""

import math
from dataclasses import dataclass

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.runs import Json
from hsidsl.runtime.training.task import Training

DEFAULTED = ("steps", "minutes", "batch", "rate", "warmup", "ema_half_life")
WARMUP_STEPS, WARMUP_SHARE = 100, 0.03  # by default the warm-up ends at the sooner of these


@dataclass(frozen=True)
class Plan:
    steps: int | None
    minutes: float | None
    batch: int
    rate: float
    warmup: int | None
    ema_half_life: float | None
    seed: int

    @classmethod
    def of(cls, training: Training, defaults: Json) -> "Plan":
        given = {key: value for key in DEFAULTED if (value := getattr(training, key)) is not None}
        if "steps" in given or "minutes" in given:
            defaults = defaults | {"steps": None, "minutes": None}
        return cls(**(defaults | given), seed=training.seed)

    def __post_init__(self) -> None:
        if self.steps is None and self.minutes is None:
            raise UserError("training needs `steps` or `minutes`")
        for key in ("steps", "minutes", "batch", "rate"):
            if (value := getattr(self, key)) is not None and not 0 < value < math.inf:
                raise UserError(f"training.{key} must be positive and finite, not {value}")

    def settings(self) -> Json:
        """What a run may not change. The budget may, which is how a run is extended."""
        return {key: value for key, value in vars(self).items() if key not in ("steps", "minutes")}

    def share(self, step: int, seconds: float) -> float:
        """How much of the budget is spent; 1 when training is over."""
        by_steps = step / self.steps if self.steps else 0.0
        by_time = seconds / (60 * self.minutes) if self.minutes else 0.0
        return min(max(by_steps, by_time), 1.0)

    def steps_left(self, step: int, seconds: float, pace: float) -> float:
        """At `pace` seconds a step."""
        by_steps = self.steps - step if self.steps else math.inf
        return min(by_steps, (60 * self.minutes - seconds) / pace if self.minutes else math.inf)

    def rate_at(self, step: int, seconds: float) -> float:
        """A linear warm-up times a linear decay to zero."""
        share = self.share(step, seconds)
        if self.warmup is None:
            warm = max((step + 1) / WARMUP_STEPS, self.share(step + 1, seconds) / WARMUP_SHARE)
        else:
            warm = (step + 1) / (self.warmup + 1)
        return self.rate * min(warm, 1.0) * (1 - share)

    def ema_weight(self, step: int, default_share: float) -> float:
        """The newest weights' part in the average, which owes nothing to the initial weights."""
        half_life = default_share * (step + 1) if self.ema_half_life is None else self.ema_half_life
        decay = 0.5 ** (1 / half_life) if half_life > 0 else 0.0
        return (1 - decay) / (1 - decay ** (step + 1)) if decay < 1 else 1 / (step + 1)
