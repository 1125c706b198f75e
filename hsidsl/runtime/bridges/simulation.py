"""Running a bridge's SDE for many cases, on the training grid and in standardised units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.interpolant import Sampler
from hsidsl.runtime.bridges.marginal import MarginalModel
from hsidsl.runtime.bridges.objective import Conditioned, Objective
from hsidsl.runtime.bridges.own_spaces import noise_for
from hsidsl.runtime.bridges.residual_drift import ResidualDrifts
from hsidsl.runtime.bridges.setup import Setup
from hsidsl.runtime.bridges.solvers import solve
from hsidsl.runtime.bridges.solvers.drift import Drift
from hsidsl.runtime.devices import sent
from hsidsl.runtime.domains import weighed
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.randomness import Correlated, Draws, Rows
from hsidsl.runtime.replay import Replay, see_into
from hsidsl.runtime.tracing import gradients_on_request, is_tracing

T = TypeVar("T")
Randomness = Callable[[Tensor, Tensor], Draws]  # for rows of these cases and draws

KEPT_GRAPHS = 4  # μ's and the solver's, for whole chunks and for the last
# With more, each kernel should outlast its launch, and a graph would only hold on to gigabytes.
MOST_REPLAYED_POINTS = 2**19

see_into(Conditioned, ResidualDrifts, Rows, Correlated)


@dataclass(frozen=True)
class Ensemble:
    mean: Tensor | None  # (case, *grid, channel); None where only the draws can tell it
    samples: Tensor  # (case, draw, *grid, channel)
    evaluations: int = 0  # of the networks that each draw ran. μ runs once more for each case
    path: tuple[Tensor, Tensor] | None = None  # times, and draw 0's states (case, time, *grid, channel)


class Solved(NamedTuple):
    drawn: Tensor
    evaluations: int
    recalled: list[Tensor]  # the random numbers that a rollout's next step follows on from
    times: list[float]
    states: list[Tensor]  # of the rows that are traced


class Simulator:
    rows = Rows

    def __init__(self, setup: Setup, name: str, model: Objective, device: torch.device) -> None:
        self.name, self.bridge, self.model, self.device = name, setup.bridges[name], model, device
        self.grid, self.noise = setup.grid, noise_for(setup.covariance, model.space.target, device)
        self.source, self.target = model.space.source, model.space.target
        # One marginal model serves both directions.
        self.mirrored = self.bridge.given != setup.bridges[setup.task_of(name)].given
        if self.mirrored:
            assert self.source is not None
            self.source, self.target = self.target, self.source
        self.calls = 0
        self.replay = Replay(f"sampling `{name}`", device, kept=KEPT_GRAPHS)
        for network in model.evaluated():
            network.register_forward_hook(self._count)

    def sampler(self, name: str | None) -> Sampler:
        samplers = self.bridge.samplers
        if name is not None and name not in samplers:
            raise UserError(f"there is no sampler `{name}`. The spec has {', '.join(samplers)}.")
        sampler = samplers[name or next(iter(samplers))]
        space = self.model.space
        # Given x0 = gaussian, x1 is no better known: the first z is what makes the draws differ.
        if not (self.source or space.marginal):
            return replace(sampler, start="noise")
        # Nor can x0 alone, in channels of its own, be carried to the whole law of x1.
        carried = isinstance(self.model, MarginalModel) and not space.shared
        usual: Literal["noise", "zero"] = "noise" if carried or sampler.solver == "exponential" else "zero"
        return replace(sampler, start=sampler.start or usual)

    def repeats(self, sampler: Sampler) -> bool:
        return self.source is not None and sampler.start == "zero" and not sampler.epsilon

    def randomness(self, seed: int | str, first_case: int = 0) -> Randomness:
        """A draw depends on the seed and its own case and number alone."""
        return lambda case, draw: self.rows(
            ("sample", seed), torch.stack([first_case + case, draw], 1), self.device
        )

    @gradients_on_request
    def simulate(
        self,
        given: Tensor,
        draws: int,
        sampler: Sampler,
        randomness: Randomness,
        trace: bool = False,
    ) -> Ensemble:
        """With no draws, only the mean."""
        limit = self.grid.rows_per_chunk(self.device)
        distinct = min(draws, 1) if self.repeats(sampler) else draws
        means, paths, evaluations = [], [], 0
        samples = given.new_empty(len(given) * distinct, *self.grid.shape, self.target.channels)
        for first in range(0, len(given), limit):
            cases = given[first : first + limit]
            conditioned = self._conditioned(cases)
            means.append(conditioned.mean)
            rows = torch.arange(len(cases) * distinct)
            for part in rows.split(limit) if distinct else ():
                case, draw = part // distinct, part % distinct
                random = randomness(first + case, draw)
                request = (conditioned, cases, sent(case, self.device), sampler, random)
                solved = (
                    self._solve(*request, draw == 0)
                    if trace
                    else self.replayed(len(part), self._solve, *request)
                )
                if isinstance(random, Correlated):  # A graph draws from a copy of it.
                    random.given[:] = solved.recalled
                start, evaluations = first * distinct + int(part[0]), solved.evaluations
                samples[start : start + len(part)] = solved.drawn
                paths += [torch.stack(solved.states, 1)] if trace else []
        if not (is_tracing() or samples.isfinite().all()):
            raise UserError(
                f"the `{sampler.solver}` solver diverged. Give it more steps, or use solver = exponential."
            )
        samples = samples.unflatten(0, (len(given), distinct)).expand(-1, draws, *samples.shape[1:])
        mean = None if means[0] is None else torch.cat([part for part in means if part is not None])
        return Ensemble(
            mean, samples, evaluations, (torch.tensor(solved.times), torch.cat(paths)) if paths else None
        )

    def replayed(self, rows: int, function: Callable[..., T], *arguments: Any) -> T:
        """As one graph on a GPU, if it comes again and again for so many rows."""
        if is_tracing() or torch.is_grad_enabled() or rows * self.grid.size > MOST_REPLAYED_POINTS:
            return function(*arguments)
        return self.replay(function, *arguments)

    def _conditioned(self, given: Tensor) -> Conditioned:
        model = self.model
        # A graph would make every factorisation that kriging might need, and most cases need one.
        if not isinstance(model, ConditionalModel) or (model.features and model.features.kriging):
            return model.condition(given)
        return model.condition(given, self.replayed(len(given), model.calibrated_guess, given))

    def _solve(
        self,
        conditioned: Conditioned,
        given: Tensor,
        cases: Tensor,
        sampler: Sampler,
        random: Draws,
        traced: Tensor | None = None,
    ) -> Solved:
        """Every step for one chunk of rows. All chunks have the same times, so one graph serves them."""
        drift, self.calls = self.drift(conditioned, given, cases, random), 0
        times, states = [0.0], [] if traced is None else [self._wanted(drift.origin)[traced]]
        noise = self._noise(random, self.grid.place_of(given), cases)
        for t, state in solve(drift, self.bridge.interpolant, sampler, noise):
            if traced is not None:
                times.append(t)
                states.append(self._wanted(state)[traced])
        drawn = self._wanted(state)
        if conditioned.mean is not None and conditioned.scale is not None:
            drawn = conditioned.mean[cases].lerp(drawn, conditioned.scale[cases])
        return Solved(
            drawn, self.calls, random.given if isinstance(random, Correlated) else [], times, states
        )

    def drift(self, conditioned: Conditioned, given: Tensor, cases: Tensor, random: Draws) -> Drift:
        """For rows that start from these of the `given` cases."""
        space = self.model.space
        source = given[cases] if self.source else self.noise.draw(random, space.channels)
        if self.mirrored:
            return conditioned.drift(
                cases, space.embed_target(source.nan_to_num()).double(), random
            ).reversed()
        return conditioned.drift(cases, space.embed_source(source).double(), random)

    def admissible(self, x: Tensor) -> Tensor:
        """A draw takes only the values that the target can: one of two, or one for the whole grid."""
        return snapped(self.pooled(x), self.target)

    def pooled(self, x: Tensor) -> Tensor:
        if self.target.spaces or not (any(self.target.scalar) or any(self.target.joined)):
            return self.target.spaces.evened(x)
        grid = self.grid.resized(x.shape[-1 - self.grid.ndim : -1])
        if any(self.target.joined):
            x = torch.where(torch.tensor(self.target.joined, device=x.device), grid.joined(x), x)
        shares = grid.shares(None, x.device) if grid.placed else None
        average = weighed(x, shares).mean(tuple(range(-1 - self.grid.ndim, -1)), keepdim=True)
        return torch.where(torch.tensor(self.target.scalar, device=x.device), average, x)

    def _noise(self, random: Draws, place: Tensor | None, cases: Tensor) -> Callable[[], Tensor]:
        noise = self.noise.at(None if place is None else place[cases])
        return lambda: noise.draw(random, self.model.space.channels).double()

    def _wanted(self, state: Tensor) -> Tensor:
        channels = self.target.channels
        return (state[..., :channels] if self.mirrored else state[..., -channels:]).float()

    def _count(self, *_: Any) -> None:
        self.calls += 1


def snapped(x: Tensor, side: FieldSet) -> Tensor:
    """Each two-valued channel at the nearer of its values."""
    if not any(side.levels):
        return x
    low, high = x.new_tensor([pair or (0, 0) for pair in side.levels]).T
    return torch.where(high > low, torch.where(x > (low + high) / 2, high, low), x)
