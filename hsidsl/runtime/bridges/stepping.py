"""What a run knows of taking its own results as inputs, from following held-out trajectories."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.bridges.colouring import ROUNDING
from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.examples import Examples
from hsidsl.runtime.bridges.features import case_size, mean_square
from hsidsl.runtime.bridges.objective import Objective
from hsidsl.runtime.bridges.simulation import snapped
from hsidsl.runtime.domains import weighed
from hsidsl.runtime.domains.basis import Basis, basis_of
from hsidsl.runtime.fields.feedback import advance, kept
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.runs import Json

Pair = tuple[Tensor, Tensor]

RUNAWAY = 100.0  # standard deviations
SMALL_SHARE = 0.01  # of the variance that μ's network was to explain
CHAOTIC = 0.5  # standard deviations of error, past which the spread no longer depends on a step's noise
TRIED_MEMORIES = {False: (-0.4, -0.8), True: (0.5, 0.8, 0.95, 1.0)}  # by whether none leaves it too narrow
TOLERATED = 0.06  # a spread this near the error needs no memory


@dataclass(frozen=True)
class Stepping:
    lag: int = 0
    steady: Sequence[str] = ()  # the keys of inputs that have times, and never changed in training
    memory: float = 0.0  # the correlation of a member's random numbers with those of its step before
    anchored: bool = False  # or with those of its first step, in a migrated run
    amplitudes: Tensor | None = None  # of μ's error in each mode, if a Gaussian draw of it will do

    @classmethod
    def of(cls, facts: Json, lag: int, device: torch.device) -> "Stepping":
        own = facts.get("stepping", {})
        amplitudes = torch.tensor(own["amplitudes"], device=device) if "amplitudes" in own else None
        return cls(lag, **own | {"amplitudes": amplitudes})


def steps_forward(examples: Examples) -> bool:
    """Whether the target is a later state of the source, which a rollout can take for the next one."""
    source, target = examples.space.source, examples.space.target
    if not source or source.sparse or examples.bridge.given != "x0" or examples.pairing != "paired":
        return False
    timed = examples.train.lag or all(layout.field.time is not None for layout in target.layouts)
    return bool(timed) and {c.key for c in target.scales} <= {c.key for c in source.scales}


def scattered(model: Objective, given: Tensor, amplitudes: Tensor, white: Tensor) -> Pair:
    """μ, and μ with a Gaussian error. It is coloured last, or the local scale would leak into faint modes."""
    (mean, size, local), basis = _conditioned(model, given), _basis(model, given)
    modes = basis.analyse(weighed(white * local, basis.density, -0.5)) * math.sqrt(basis.points)
    return mean, mean + size * basis.synthesise(modes * amplitudes)


def rollout_error(model: ConditionalModel, steps: Sequence[Pair]) -> Tensor:
    """The geometric mean over lead times of μ's root mean square error, when it is fed back in."""
    errors = [
        _distance(x, truth)
        for x, truth in _followed(model, steps, lambda given: model.regression(given).mean)
    ]
    return (torch.stack(errors) + 1e-6).log().mean().exp()


def fit_stepping(model: Objective, examples: Examples, chunks: Sequence[Pair], starts: int) -> Json:
    """A Stepping as a run's facts, from the held-out pairs in `chunks` and rollouts from so many `starts`."""
    if not (examples.train.lag and examples.space.source):
        return {}
    facts: Json = {"steady": examples.train.steady(examples.bridge.given)}
    if not (isinstance(model, ConditionalModel) and chunks and steps_forward(examples)):
        return {"stepping": facts}
    guesses = [(_conditioned(model, given), truth) for given, truth in chunks]
    errors = torch.cat([(truth - mean).nan_to_num() for (mean, _, _), truth in guesses])
    sizes = torch.cat([size for (_, size, _), _ in guesses])
    basis = _basis(model, torch.cat([given for given, _ in chunks]))
    amplitudes = (basis.pooled(basis.analyse(errors).square().mean(0)) / sizes.square().mean(0)).sqrt()
    small = mean_square(errors) <= SMALL_SHARE * model.regression.spread**2 + ROUNDING**2
    atoms = any(channel.has_gap or channel.transform.values for channel in model.space.target.scales)
    if small.all() and not (model.shaped or atoms) and model.space.grid.placed:
        facts["amplitudes"] = amplitudes.tolist()
    if len(steps := examples.trajectories(starts)) > 1:
        copies = 2 * max(starts // len(steps[0][0]), 1)
        steps = [(given.repeat_interleave(copies, 0), x.repeat_interleave(copies, 0)) for given, x in steps]
        facts["memory"] = _memory(lambda memory: _excess(model, steps, amplitudes, memory))
    return {"stepping": facts}


def _memory(excess: Callable[[float], float]) -> float:
    """The correlation at which the spread matches the error, or the nearest that is tried.

    A model's own errors last while the state does, so they add up, and an instrument's cancel.
    """
    memory, found = 0.0, excess(0.0)
    for other in TRIED_MEMORIES[found < 0] if abs(found) > TOLERATED else ():
        if (there := excess(other)) * found <= 0:
            return memory + (other - memory) * found / (found - there)
        if abs(there) > abs(found) - TOLERATED / 4:
            break
        memory, found = other, there
    return memory


def _excess(model: ConditionalModel, steps: Sequence[Pair], amplitudes: Tensor, memory: float) -> float:
    """The logarithm of spread over skill, averaged over lead times. Rows come in equal pairs."""
    truth = steps[0][1]
    random = Draws([("memory",)], len(truth), truth.device)
    white = random.normal(*truth.shape[1:])

    def drawn(given: Tensor) -> Tensor:
        nonlocal white
        white = memory * white + math.sqrt(1 - memory**2) * random.normal(*white.shape[1:])
        return scattered(model, given, amplitudes, white)[1]

    logs: list[Tensor] = []
    for x, truth in _followed(model, steps, drawn):
        missed, apart = _distance(x, truth), _distance(x[::2], x[1::2].where(~truth[::2].isnan(), math.nan))
        if len(logs) > 1 and missed > CHAOTIC:
            break
        logs.append(-(2 * ((missed + 1e-12) / (apart + 1e-12)) ** 2 - 1).clamp_min(0.1).log() / 2)
    return float(torch.stack(logs[1:]).mean())


def _followed(model: Objective, steps: Sequence[Pair], step: Callable[[Tensor], Tensor]) -> Iterator[Pair]:
    """Each result and its truth, from the first input and then from the last result, with each forcing."""
    source, target, grid = model.space.source, model.space.target, model.space.grid
    assert source is not None
    x, forced = None, kept(source, target)
    for own, truth in steps:
        if x is None:
            given = own
        else:
            given = advance(given[..., : source.channels], x, source, target)
            given[..., forced] = own[..., forced]
            given = torch.cat([given, own[..., source.channels :]], -1)  # with its mesh, if it has its own
        x = snapped(step(given).nan_to_num(RUNAWAY).clamp(-RUNAWAY, RUNAWAY), target)
        yield (x := target.masked(target.confined(x), grid)), truth


def _basis(model: Objective, given: Tensor) -> Basis:
    grid = model.space.grid
    return basis_of(grid, given.device).at(grid.place_of(given))


def _distance(x: Tensor, other: Tensor) -> Tensor:
    """Averaged over the cases before it is squared, so that no few of them decide."""
    return (x - other).nan_to_num().square().flatten(1).mean(1).sqrt().mean()


def _conditioned(model: Objective, given: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """μ, the size of its error in each case, and that size at each point relative to the case's."""
    assert isinstance(model, ConditionalModel)
    found = model.calibrated_guess(given)
    return found.mean, case_size(found.scale), found.local_scale / case_size(found.local_scale)
