"""What a run knows of taking its own results as inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.examples import Examples
from hsidsl.runtime.bridges.features import mean_square
from hsidsl.runtime.bridges.objective import Objective
from hsidsl.runtime.runs import Json


@dataclass(frozen=True)
class Stepping:
    lag: int = 0
    steady: Sequence[str] = ()  # the keys of inputs that have times, and never changed in training
    persistence: float = 0.0  # the correlation between the errors of a rollout's steps

    @classmethod
    def of(cls, facts: Json, lag: int) -> "Stepping":
        return cls(lag, facts.get("steady", ()), facts.get("persistence", 0.0))


def fit_stepping(model: Objective, examples: Examples) -> Json:
    """A Stepping as a run's facts."""
    if not (examples.train.lag and examples.space.source):
        return {}
    facts: Json = {"steady": examples.train.steady(examples.bridge.given)}
    paired = isinstance(model, ConditionalModel) and examples.pairing == "paired"
    if isinstance(model, ConditionalModel) and paired and len(steps := examples.trajectories()) > 1:
        facts["persistence"] = _persistence(model, steps)
    return facts


def _persistence(model: ConditionalModel, steps: Sequence[tuple[Tensor, Tensor]]) -> float:
    """The mean correlation between μ's errors at different steps.

    A model's own error changes as slowly as the state does, so it adds up where true noise would cancel.
    """
    guesses = ((model.guess(given), truth) for given, truth in steps)
    errors = torch.stack([((truth - guess.mean) / guess.scale).nan_to_num() for guess, truth in guesses])
    relative = (errors / (mean_square(errors).sqrt() + 1e-30)).flatten(1)
    products = relative @ relative.T
    return float(((products.sum() / products.trace() - 1) / (len(steps) - 1)).nan_to_num().clamp(0, 1))
