"""The parts of a bridge's model that posteriors.py can switch off, by patching: the product has no switch."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from hsidsl.runtime import networks
from hsidsl.runtime.bridges import calibration, conditional, curriculum, defaults, early_stopping, task
from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.denoiser import Denoiser
from hsidsl.runtime.bridges.local_scale import LocalScale
from hsidsl.runtime.bridges.solvers import exponential, spacing
from hsidsl.runtime.bridges.stepping import Stepping
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.training import Task

VARIATION, LIKELIER = "variation over the truth's", "draws likelier than the truth"
THICKNESS = "thickness over the truth's"


class Part(NamedTuple):
    off: Any  # a context in which the model lacks it
    problem: str  # that it is meant for
    figure: str
    trained: bool = True  # False if it acts only on a finished run
    budget: str = ""  # where the problem's usual one would not show it


def _around(owner: Any, name: str, change: Callable[..., Any]) -> Any:
    """Calls `change(original, *arguments)` in place of a function or method."""
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *given, **named: change(original, *given, **named))


def _after(owner: Any, name: str, change: Callable[[Any, Any], Any]) -> Any:
    """A method then returns `change(self, result)`."""
    return _around(owner, name, lambda method, self, *a, **k: change(self, method(self, *a, **k)))


def _blank(fields: list[torch.Tensor], which: int) -> list[torch.Tensor]:
    return [0 * x if x is fields[which] else x for x in fields]


def _whole_mean(build: Callable[..., Any], settings: Any, *others: Any) -> Any:
    if settings.depth < defaults.VECTOR_DEPTH:
        settings = replace(settings, width=2 * settings.width, depth=defaults.VECTOR_DEPTH)
    return build(settings, *others)


PARTS = {
    "fine_structure": Part(
        _after(conditional, "fine_structure", lambda _, fields: [0 * x for x in fields]), "steps", VARIATION
    ),
    "shrunk_field": Part(_after(ConditionalModel, "_field", lambda _, x: _blank(x, 0)), "vector", LIKELIER),
    "low_noise": Part(patch.object(Denoiser, "finest", 0.15), "moons", THICKNESS),
    "difficulty": Part(_after(ConditionalModel, "difficulty", lambda _, x: x**0), "moons", THICKNESS),
    "shorter_steps": Part(patch.object(exponential, "SHAPED_STEP", math.inf), "steps", VARIATION, False),
    "forgetting": Part(patch.object(spacing, "FORGETTING", 0.0), "fronts", VARIATION, False),
    "clear_gap": Part(patch.object(ConditionalModel, "clear_gap", 0.0), "channels", VARIATION),
    "profile": Part(
        _after(ConditionalModel, "_profile_of", lambda _, x: x**0), "walls", "worst point's spread over skill"
    ),
    "period": Part(
        _after(curriculum.Curriculum, "review", lambda self, _: setattr(self, "period", 1)),
        "smooth",
        "mean's error",
        budget="minutes = 0.2",
    ),
    "local_scale": Part(_after(LocalScale, "forward", lambda _, logs: 0 * logs), "calm_cases", "CRPS"),
    "calm": Part(patch.object(conditional, "CALM", math.inf), "calm_parts", "CRPS"),
    "rescaled": Part(
        _after(conditional, "rescaled", lambda _, x: 0 * x), "widened_modes", "size over the truth's"
    ),
    "temperature": Part(patch.object(calibration, "TEMPERATURES", (1.0,)), "few_signs", VARIATION),
    "kriging_power": Part(
        _around(LocalScale, "forward", lambda forward, self, x, variance: forward(self, x, variance**0)),
        "readings",
        "CRPS",
    ),
    "least_kriged": Part(patch.object(calibration, "LEAST_KRIGED", 0.0), "readings", "CRPS"),
    "inflation": Part(
        patch.object(ConditionalModel, "calibrate", lambda *_: None), "few", "spread over skill", False
    ),
    "turning": Part(patch.object(curriculum.Curriculum, "_choose_turns"), "few", "mean's error"),
    "views": Part(patch.object(calibration, "choose_views"), "smooth", "mean's error"),
    "early_stopping": Part(
        patch.object(early_stopping, "OVERFITTED", math.inf), "vector", LIKELIER, budget="steps = 4000"
    ),
    "long_averaging": Part(
        patch.object(task, "NOISY_HALF_LIFE_SHARE", Task.half_life_share), "two_modes", "share of +x0"
    ),
    "small_mean": Part(_around(networks, "build", _whole_mean), "vector", "CRPS"),
    "weight_decay": Part(patch.object(defaults, "VECTOR_WEIGHT_DECAY", Task.weight_decay), "vector", "CRPS"),
    "tie": Part(patch.object(task.BridgeTask, "tie", Task.tie), "vector", LIKELIER),
    "memory": Part(
        _after(Ensembles, "__init__", lambda self, _: setattr(self, "stepping", Stepping(1))),
        "rollout",
        "spread over skill",
        False,
    ),
}
