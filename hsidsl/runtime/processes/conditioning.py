"""Learning the control that conditions a process on Y."""

import math
from fractions import Fraction

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes import importance
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.processes.condition import Condition
from hsidsl.runtime.processes.control import Control, perceptron
from hsidsl.runtime.processes.examples import examples
from hsidsl.runtime.processes.features import VALIDATION_VALUES, Features, input_scales
from hsidsl.runtime.processes.guide import BrownianGuide, Guide
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.pilot import Pilot, stable_pilot
from hsidsl.runtime.processes.pool import EARLY_ROUNDS, ROUND_STEPS, Perceptron, PoolTask
from hsidsl.runtime.processes.probes import probe_states, summary, weight_setting
from hsidsl.runtime.processes.route_guide import RouteGuide
from hsidsl.runtime.processes.sampler import Sampler
from hsidsl.runtime.processes.scout import Routes, scout
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.processes.tubes import Problem
from hsidsl.runtime.runs import Json

GROUP = 16  # steered paths for each value of Y, when one training serves them all
CANDIDATES = 12  # values of Y drawn for each one that is trained on
MOST_EXPLORED = 8  # numbers in Y; with more, the weights of paths to rare values degenerate
LEAST_ESS = 0.3
TYPICAL_PATHS = 128
MOST_ROUTED = 16  # coordinates; routes cost the cube of their number
STARTS, SLOTS = 128, 24  # of the search for one value's routes, and the most that it keeps
BANK, BANK_STARTS, BANK_SLOTS = 128, 8, 4  # values that training goes round, and the same for each
TUBE_NUMBERS = 2**23
ROUTED_ROUND_STEPS = 60  # such paths cost far more than a step of the optimiser


class ConditionTask(PoolTask):
    """Its `choices` are the steps that it trains on, and its guide: "routes" or "brownian"."""

    def __init__(
        self, name: str, chain: Chain, condition: Condition, network: Perceptron, versions: Json
    ) -> None:
        self.condition, self.written = condition, chain
        routed = _has_routes(chain, condition)
        self.choices = {"steps": _steps_for(chain, condition), "guide": "routes" if routed else "brownian"}
        observation = self.observation
        self.given = None if condition.given is None else observation.values(condition.given)
        if condition.event:
            self.given = chain.start[:, :0]
        unbounded = chain.changed(bounds=None) if chain.bounds else chain
        settings = {
            "functions": versions,
            "Y": summary(observation.function(unbounded.physical(probe_states(chain)))),
            "noise": observation.noise.tolist(),
            "given": None if condition.amortised or self.given is None else self.given.tolist(),
            "times": condition.times,
            "above": condition.above,
            "below": condition.below,
            "weight": weight_setting(condition.weight, chain),
            "window": condition.window,
            "method": condition.method,
        }
        super().__init__(name, self.chain, network, settings, unbounded)

    @property
    def choices(self) -> Json:
        return self._choices

    @choices.setter
    def choices(self, choices: Json) -> None:
        if getattr(self, "_choices", None) == choices:
            return
        process = self.written.process
        if not process.refine and choices["steps"] != process.steps:
            raise UserError(
                f"the run was trained with `steps` left out, and chose {choices['steps']}. Leave it out "
                "again, or train afresh with another --run."
            )
        self._choices, self.routed = choices, choices["guide"] == "routes"
        self.chain = self.written.changed(
            steps=choices["steps"], bounds=self.routed and process.bounds or None
        )
        self.observation = Observation(self.chain, self.condition)
        self.measured = {}
        self.round_steps = ROUTED_ROUND_STEPS if self.routed else ROUND_STEPS
        self._pilot: Pilot | None = None
        self._bank: tuple[Tensor, RouteGuide] | None = None

    @property
    def varied(self) -> bool:
        """Whether one training serves many values, of Y or of the parameters."""
        return self.condition.amortised or bool(self.chain.process.parameters)

    def prepare(self) -> None:
        pilot = stable_pilot(self.chain)
        self.choices = self.choices | {"steps": pilot.chain.steps}
        self._pilot = pilot

    def measure(self) -> None:
        pilot = self._pilot or Pilot(self.chain)
        measured = pilot.marginals | pilot.increments | self.observation.linearity(pilot)
        free = Statistics(measured)
        if self.given is not None and not self.condition.event:
            self.observation.require_density(self.given, free)
        if self.routed and not self.varied:
            assert self.given is not None
            measured |= self.routes(free, self.given).stored(SLOTS)
        free = Statistics(measured)
        self.measured = measured | input_scales(*self._typical(free, pilot), self.observation.numbers, free)

    def model(self, statistics: Statistics) -> Control:
        inputs, directions = Features.counts(self.observation, self.condition.amortised, self.routed)
        net = perceptron(inputs, (3 + directions) * self.chain.size, self.width, self.depth)
        return Control(net, statistics, self.condition, self.chain.steps)

    def sampler(self, statistics: Statistics, control: Control | None) -> Sampler:
        features = Features(self.observation, statistics, self.condition.amortised)
        return Sampler(self.observation, features, control, self.condition.guided)

    def routes(self, statistics: Statistics, value: Tensor) -> Routes:
        """To one value. Those to a value that is given in the spec were found once, and are stored."""
        if stored := Routes.within(statistics):
            return stored
        return scout(Problem(self.observation, statistics, value), self._tubes(STARTS), SLOTS)

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self._bank = None  # it followed the statistics of a new model, and not the stored ones

    def simulate(self, model: Control, seed: int) -> tuple[list[Tensor], Tensor]:
        """An unconditioned path is an exact bridge to its own Y. Steered paths need weights."""
        if self.routed:
            return self._simulate_routes(model, seed)
        free, groups = 0, 1
        if self.varied:
            steering = self.condition.guided and self.observation.outputs <= MOST_EXPLORED
            free = (self.paths // 4 if steering else self.paths) * self.condition.amortised
            groups = (self.paths - free) // GROUP
            noises, y = self._values(model.statistics.y_std, free, groups, seed)
            y = torch.cat([y[:free], y[free:].repeat_interleave(GROUP, 0)])
        else:
            assert self.given is not None
            noises, y = self.given.new_empty(self.chain.steps, 0, 1), self.given.expand(self.paths, -1)
        guide, draws = (
            BrownianGuide(self.observation, model.statistics),
            self.draws(self.paths, "paths", seed),
        )
        paths = self.sampler(model.statistics, model).walk(guide, y, draws, noises)
        found = paths.states[-1].isfinite().all(1).double()
        if groups:
            steered = paths.log_weights[free:].reshape(groups, -1)
            found[free:] = importance.tempered(steered, LEAST_ESS).flatten()
        return examples(self.observation, self.condition, model, paths, y, found)

    def validate(self, model: Control) -> float:
        guide: Guide
        if self.routed:
            values, guide = self._training_values(model.statistics)
            values, guide = values[:VALIDATION_VALUES], guide.take(slice(VALIDATION_VALUES))
        else:
            chosen = model.statistics.y_validation if self.varied else self.given
            assert chosen is not None
            values, guide = chosen, BrownianGuide(self.observation, model.statistics)
        y = values.repeat_interleave(self.paths // len(values), 0)
        sampler, draws = self.sampler(model.statistics, model), self.draws(len(y), "validate")
        # A few paths of the guide's own show a route that the network has dropped.
        paths = sampler.walk(guide, y, draws, unaided=self.routed / 16)
        return importance.divergence(paths.log_weights.reshape(len(values), -1), paths.aided)

    def _simulate_routes(self, model: Control, seed: int) -> tuple[list[Tensor], Tensor]:
        """Some paths follow the guide alone, and each route keeps some weight, so that none is forgotten."""
        values, guide = self._training_values(model.statistics)
        if self.varied:
            order = self.draws(len(values), "values", seed).uniform().argsort()[: self.paths // (2 * GROUP)]
            values, guide = values[order], guide.take(order)
        y, youth = (
            values.repeat_interleave(self.paths // len(values), 0),
            1 / (1 + (self.round / EARLY_ROUNDS) ** 2),
        )
        sampler, draws = self.sampler(model.statistics, model), self.draws(len(y), "paths", seed)
        paths = sampler.walk(
            guide,
            y,
            draws,
            y.new_empty(self.chain.steps, 0, 1),
            unaided=0.1 + 0.8 / (1 + self.round / 2) ** 2,
        )
        log_weights = paths.log_weights.reshape(len(values), -1)
        power = importance.tempering(log_weights, LEAST_ESS / 2)
        weights = importance.balanced(
            power * log_weights, guide.misfits(paths.states, paths.ends).argmin(0), guide.doubts, youth / 2
        )
        return examples(self.observation, self.condition, model, paths, y, weights.flatten())

    def _training_values(self, statistics: Statistics) -> tuple[Tensor, RouteGuide]:
        if self._bank is None:
            values = self.given
            if self.varied:
                count = max(self._tubes(BANK * BANK_STARTS) // BANK_STARTS, 4)
                _, values = self._values(None, count // 2, count - count // 2, "bank")
                values = values[self.draws(count, "bank order").uniform().argsort()]
                values = values[values.isfinite().all(1)]
            assert values is not None
            problem = Problem(self.observation, statistics, values)
            routes = (
                scout(problem, BANK_STARTS, BANK_SLOTS) if self.varied else self.routes(statistics, values)
            )
            self._bank = values, RouteGuide(problem, routes)
        return self._bank

    def _tubes(self, wanted: int) -> int:
        return max(min(wanted, TUBE_NUMBERS // (self.chain.steps * (self.chain.size + 1) ** 2)), 16)

    def _typical(self, free: Statistics, pilot: Pilot) -> tuple[Tensor, Tensor]:
        """States and values like those that training meets."""
        draws, guide = pilot.draws("typical", TYPICAL_PATHS), None
        if self.condition.amortised:
            exploring = torch.arange(draws.count, device=self.chain.device) % 2 * self.condition.guided
            noises, y = self.observation.simulate(draws, exploring)
            states = self.observation.chain_for(y).simulate(noises)
        else:
            assert self.given is not None
            y = torch.cat([self.given.expand(draws.count, -1), self.chain.draw_parameters(draws)], 1)
            if self.routed:
                values, guide = self._training_values(free)
                y = values.repeat_interleave(max(draws.count // len(values), 1), 0)
                draws = pilot.draws("typical", len(y))
            paths = self.sampler(free, None).walk(guide or BrownianGuide(self.observation, free), y, draws)
            states = paths.states.where(paths.log_weights.isfinite()[:, None], math.nan)
        alive = states.isfinite().all(2).all(0) & y.isfinite().all(1)
        if alive.sum() < 2:
            raise UserError(
                "no path can be steered to the value given, or into the event. The process cannot reach it, "
                "or Y or the diffusion is flat or undefined on the way. An exact Y must vary with the state; "
                "else set `noise`."
            )
        return states[:, alive], y[alive]

    def _values(
        self, spread: Tensor | None, free: int, groups: int, seed: int | str
    ) -> tuple[Tensor, Tensor]:
        """Unconditioned paths' noises, and values for those and for each group, which favours rare ones."""
        if self.given is not None and not self.condition.amortised:
            parameters = self.chain.draw_parameters(self.draws(free + groups, "values", seed))
            noises = parameters.new_empty(self.chain.steps, 0, 1)
            return noises, torch.cat([self.given.expand(len(parameters), -1), parameters], 1)
        draws = self.draws(free + CANDIDATES * groups, "values", seed)
        exploring = torch.arange(draws.count, device=self.chain.device) >= free
        noises, y = self.observation.simulate(draws, exploring)
        scaled = y / (y.nan_to_num(0, 0, 0).std(0) if spread is None else spread).clamp_min(1e-300)
        nearest = torch.cdist(scaled[free:], scaled[:free].nan_to_num(1e30)).amin(1)
        rarity = nearest.clamp(0.02, 1).nan_to_num()
        chosen = (rarity / -draws.uniform()[free:].log()).topk(groups).indices
        return noises[:, :free], torch.cat([y[:free], y[free:][chosen]])


def _has_routes(chain: Chain, condition: Condition) -> bool:
    """Routes need a matrix over the state at each step: for each path, unless all paths can share one."""
    if not condition.guided or chain.on_sphere or chain.process.denoising:
        return False
    if chain.size <= MOST_ROUTED or chain.degenerate or chain.bounds:
        return True
    shared = len(chain.increment(0, probe_states(chain)).factor.scale) == 1 and not callable(
        chain.process.matrix
    )
    linear = (condition.linear or condition.observe is None) and not condition.event
    return shared and linear and len(chain.shape) == 1 and not chain.process.grid


def _steps_for(chain: Chain, condition: Condition) -> int:
    """The fewest steps, if they are left open, that end at every time which is read."""
    process = chain.process
    if not process.refine or condition.times is None or condition.any_time:
        return chain.steps
    shares = (chain.tensor(condition.times).flatten() / process.horizon).tolist()
    unit = math.lcm(*(Fraction(share).limit_denominator(10**5).denominator for share in shares))
    return unit * math.ceil(chain.steps / unit)
