"""The training loop.

Steps run in blocks of about a quarter of a second. Only between blocks does the host wait for the device,
read the clock, write the log or agree with other ranks. Where a block ends has no effect on the weights.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import torch

from hsidsl.runtime import ranks
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.runs import Json
from hsidsl.runtime.training import signals
from hsidsl.runtime.training.learner import Learner
from hsidsl.runtime.training.logs import Watcher

BLOCK_SECONDS = 0.25
CHECKPOINT_SECONDS = 30.0
CHECKPOINT_SHARE = 0.01  # of the time, at most
VALIDATION_SHARE = 0.03
MOST_VALIDATIONS = 40


@dataclass
class Position:
    """How far training has come. It is the same on every rank."""

    step: int = 0
    seconds: float = 0.0
    best_step: int = 0
    validation: float | None = None  # at the best step
    lowest: float | None = None  # of all the scores
    validated_step: int = 0
    validated_share: float = 0.0
    validation_seconds: float = 0.0  # the cheapest so far, since a stall says nothing about the next


class Loop:
    def __init__(
        self, learner: Learner, position: Position, save: Callable[[], None], watchers: Sequence[Watcher]
    ) -> None:
        self.learner, self.plan, self.at = learner, learner.plan, position
        self.save, self.watchers = save, watchers
        self.saved_step, self.next_save = position.step, position.seconds + CHECKPOINT_SECONDS
        self.first_step = position.step
        self.unsaved = False
        self.pace = 0.0  # seconds a step, in the last block
        self.origin = time.monotonic() - position.seconds

    @property
    def share(self) -> float:
        return self.plan.share(self.at.step, self.at.seconds)

    def run(self) -> None:
        """Train to the end of the budget, and leave a checkpoint there."""
        with signals.deferred() as received:
            while self.share < 1 and not self._signal(received):
                entries = self._take_steps(self._block_length())
                if self._validation_is_due():
                    entries[-1]["validation"] = self._validate()
                self._tell(entries)
                # An early checkpoint gives a run that diverges something to keep.
                if self.at.seconds >= self.next_save or (self.at.validated_step and not self.saved_step):
                    self._checkpoint()
            if self.share >= 1 and self.at.validated_step < self.at.step:
                self._validate()  # the budget was lowered to end the run here
            self._checkpoint()
            number = self._signal(received)
        if number:
            name, step = self.learner.task.name, self.at.step
            raise signals.Stopped(f"{name}: saved at step {step}. Run the same command to continue.", number)

    def _block_length(self) -> int:
        if not self.pace:
            return 1
        at = self.at
        limits = [BLOCK_SECONDS / self.pace, self.plan.steps_left(at.step, at.seconds, self.pace)]
        limits.append(at.step - self.first_step)  # grow gradually, in case the first steps were cheap
        if interval := self._validation_interval():
            limits.append(interval - at.step % interval)
        return max(math.ceil(min(limits)), 1)

    def _take_steps(self, count: int) -> list[Json]:
        at, started = self.at, time.monotonic()
        rates = [self.plan.rate_at(at.step + i, at.seconds + i * self.pace) for i in range(count)]
        try:
            logged = [self.learner.step(at.step + i, rate) for i, rate in enumerate(rates)]
        except (RuntimeError, ValueError) as error:
            # A task that samples from its own model can trip over the weights before we see the loss.
            if isinstance(error, torch.OutOfMemoryError) or self.learner.is_finite():
                raise
            self._stop(f"the weights stopped being finite after step {at.step}", self._lower_the_rate())
        rows = [dict(zip(self.learner.logged, row, strict=True)) for row in torch.stack(logged).tolist()]

        spent = time.monotonic() - started
        if self._compiling():
            self.origin += spent  # or compiling could use up the whole of a short budget
        at.seconds, self.pace = self._agree(max(spent / count, 1e-6))
        entries = [
            {"step": at.step + i + 1, "seconds": round(at.seconds - (count - i - 1) * self.pace, 4)}
            | {"rate": rate, **row}
            for i, (rate, row) in enumerate(zip(rates, rows, strict=True))
        ]
        for i, row in enumerate(rows):
            if not math.isfinite(row["loss"]):
                self._tell(entries[: i + 1])
                step = at.step + i + 1
                self._stop(f"the loss is {row['loss']} at step {step}", self._cause(step))
        at.step, self.unsaved = at.step + count, True
        return entries

    def _compiling(self) -> bool:
        return self.learner.compiles and self.at.step == self.first_step

    def _validation_interval(self) -> int | None:
        """In steps, when the budget is in steps alone: then the clock may decide nothing."""
        if self.plan.minutes or not self.plan.steps:
            return None
        cheap = self.learner.task.validation_cost / VALIDATION_SHARE
        return math.ceil(max(cheap, self.plan.steps / MOST_VALIDATIONS))

    def _validation_is_due(self) -> bool:
        at = self.at
        if self.share >= 1:
            return True
        if interval := self._validation_interval():
            return at.step % interval == 0
        cheap = at.validation_seconds / VALIDATION_SHARE / (at.seconds / self.share if at.seconds else 1)
        return self.share - at.validated_share >= max(cheap, 1 / MOST_VALIDATIONS)

    def _validate(self) -> float:
        self._require_finite_weights()
        at, started = self.at, time.monotonic()
        score = self.learner.validate()
        lowest = min(value for value in (score, at.validation, at.lowest) if value is not None)
        if math.isfinite(score) and score <= lowest + self.learner.task.tie * abs(lowest):
            at.validation, at.lowest, at.best_step = score, lowest, at.step
            self.learner.keep_as_best()
        at.validated_step, at.validated_share, self.unsaved = at.step, self.share, True
        _, spent = self._agree(time.monotonic() - started)
        at.validation_seconds = min(spent, at.validation_seconds or spent)
        return score

    def _checkpoint(self) -> None:
        if not self.unsaved:
            return
        self._require_finite_weights()
        started = time.monotonic()
        self.save()
        now, spent = self._agree(time.monotonic() - started)
        self.saved_step, self.unsaved = self.at.step, False
        self.next_save = now + max(CHECKPOINT_SECONDS, spent / CHECKPOINT_SHARE)

    def _tell(self, entries: list[Json]) -> None:
        at, share = self.at, self.share
        left = max(self.plan.steps_left(at.step, at.seconds, self.pace) * self.pace, 0)

        def tell() -> None:
            for watch in self.watchers:
                watch(entries, share, left)

        ranks.on_first(tell)

    def _agree(self, duration: float) -> tuple[float, float]:
        """The first rank's training clock and its measure of `duration`."""
        return ranks.gather((time.monotonic() - self.origin, duration))[0]

    def _signal(self, received: list[int]) -> int:
        return max(ranks.gather(received[0] if received else 0))

    def _require_finite_weights(self) -> None:
        if not self.learner.is_finite():
            self._stop(f"the weights are not finite at step {self.at.step}", self._cause(self.at.step))

    def _cause(self, step: int) -> str:
        # A gradient that is not finite shows in the next step's loss, so the batch before is a suspect too.
        failures = [self.learner.fails_untrained(suspect) for suspect in range(max(step - 2, 0), step)]
        if any(ranks.gather(any(failures))):
            return (
                "An untrained network fails on the same batch, so the rate is not the cause: look for huge "
                "values in the data, and for a weight, drift or schedule that is unbounded."
            )
        return self._lower_the_rate()

    def _lower_the_rate(self) -> str:
        return f"Training diverged: lower training.rate (now {self.plan.rate:g})."

    def _stop(self, symptom: str, cause: str) -> NoReturn:
        kept = "Nothing was saved."
        if self.saved_step:
            kept = (
                f"The last good weights are in the checkpoint of step {self.saved_step}. Set "
                f"training.steps = {self.saved_step} to finish with them, or retrain with another --run."
            )
        raise UserError(f"{self.learner.task.name}: {symptom}. {cause} {kept}")
