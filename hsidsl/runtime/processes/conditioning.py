"""Learning the control that conditions a process on Y."""

import math
from dataclasses import replace
from fractions import Fraction

import torch
from torch import Tensor, nn

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes import importance
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.processes.condition import Condition
from hsidsl.runtime.processes.control import Control, Pixelwise, perceptron
from hsidsl.runtime.processes.examples import examples
from hsidsl.runtime.processes.features import VALIDATION_VALUES, Features, input_scales
from hsidsl.runtime.processes.forecast_guide import PIXEL_INPUTS, ForecastGuide, forecast_errors, reader
from hsidsl.runtime.processes.guide import BrownianGuide, Guide
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.pilot import Pilot, stable_pilot
from hsidsl.runtime.processes.pool import EARLY_ROUNDS, ROUND_STEPS, Perceptron, PoolTask
from hsidsl.runtime.processes.probes import probe_states, summary, weight_setting
from hsidsl.runtime.processes.recorded_walks import RecordedWalks
from hsidsl.runtime.processes.relaxation import relaxed_routes
from hsidsl.runtime.processes.route_guide import RouteGuide
from hsidsl.runtime.processes.sampler import Paths, Sampler
from hsidsl.runtime.processes.scout import Routes, scout
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.processes.tethered_guide import TetheredGuide
from hsidsl.runtime.processes.tubes import Problem
from hsidsl.runtime.runs import Json

GROUP = 16  # steered paths for each value of Y, when one training serves them all
CANDIDATES = 12  # values of Y drawn for each one that is trained on
MOST_EXPLORED = 8  # numbers in Y; with more, the weights of paths to rare values degenerate
LEAST_ESS = 0.3
TYPICAL_PATHS = 128
MOST_LINEARISED = 16  # coordinates; a Riccati recursion costs the cube of their number
STARTS, SLOTS = 128, 24  # of the search for one value's routes, and the most that it keeps
BANK, BANK_STARTS, BANK_SLOTS = 128, 8, 4  # values that training goes round, and the same for each
TUBE_NUMBERS, CURVE_NUMBERS = 2**23, 2**19
EVEN = 0.4  # of the weight, which tethered routes share by their costs alone
LONG_ROUND_STEPS = 60  # where paths cost far more than a step of the optimiser


class ConditionTask(PoolTask):
    """Its `choices` are the steps that it trains on, and its guide.

    "linearised" makes the chain linear round the routes. "tethered" and "forecast" add routes to a plain
    guide. "brownian" has none: it serves `method = reference`, and runs of format 2.
    """

    def __init__(
        self, name: str, chain: Chain, condition: Condition, network: Perceptron, versions: Json
    ) -> None:
        self.condition, self.written, self.walks = condition, chain, RecordedWalks(name, chain.device)
        steps = _steps_for(chain, condition)
        self.choices = {"steps": steps, "guide": _guide_for(chain.changed(steps=steps), condition)}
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
        if 16 < chain.size <= 64 and not chain.process.denoising:
            # Many paths of such a state take little longer than a few, and each route needs its share.
            self.defaults, self.states_per_round = (
                replace(self.defaults, batch=512, rate=3e-3),
                3 * ROUND_STEPS * 512,
            )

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
        self._choices, guide = choices, choices["guide"]
        self.linearised, self.searches = guide == "linearised", guide != "brownian"
        self.routed = self.linearised or (self.searches and not self.condition.amortised)
        """Whether training follows routes. Unconditioned paths take every one to their own values of Y."""
        self.chain = self.written.changed(
            steps=choices["steps"], bounds=self.linearised and process.bounds or None
        )
        self.observation = Observation(self.chain, self.condition)
        self.measured = {}
        self.round_steps = LONG_ROUND_STEPS if guide in ("linearised", "forecast") else ROUND_STEPS
        self._pilot: Pilot | None = None
        self._bank: tuple[Tensor, RouteGuide] | None = None
        self._guide: Guide | None = None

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
        if self.choices["guide"] == "forecast":
            measured |= forecast_errors(self.observation, pilot)
        free = Statistics(measured)
        if self.given is not None and not self.condition.event:
            self.observation.require_density(self.given, free)
        if self.routed and not (self.linearised and self.varied):
            measured |= self.routes(free, self._usual_value).stored(SLOTS)
        free = Statistics(measured)
        self.measured = measured | input_scales(*self._typical(free, pilot), self.observation.numbers, free)

    def model(self, statistics: Statistics) -> Control:
        inputs, directions = Features.counts(self.observation, self.condition.amortised, self.linearised)
        size, outputs = self.chain.size, 3 + directions
        net: nn.Module
        if self.choices["guide"] == "forecast":
            net = Pixelwise(3, PIXEL_INPUTS + directions, size, outputs, max(self.width // 4, 16), self.depth)
        else:
            net = perceptron(inputs, outputs * size, self.width, self.depth)
        return Control(net, statistics, self.condition, self.chain.steps)

    def sampler(self, statistics: Statistics, control: Control | None) -> Sampler:
        features = Features(self.observation, statistics, self.condition.amortised)
        return Sampler(self.observation, features, control, self.condition.guided)

    def routes(self, statistics: Statistics, value: Tensor) -> Routes:
        """To one value. Those to a value that is given in the spec were found once, and are stored."""
        if (stored := Routes.within(statistics)) and (not self.varied or value.equal(self._usual_value)):
            return stored
        problem = Problem(self.observation, statistics, value)
        if self.linearised:
            return scout(problem, self._tubes(STARTS), SLOTS)
        # One start in twenty finds the long way round a ring. A denoiser's modes have wide basins.
        starts = min(max(CURVE_NUMBERS // (self.chain.steps * self.chain.size), STARTS // 2), STARTS)
        starts = STARTS // 4 if self.chain.process.denoising else starts
        return relaxed_routes(problem, starts, SLOTS)

    def guide(self, problem: Problem, routes: Routes | None) -> Guide:
        if self.linearised and routes:
            return RouteGuide(problem, routes)
        kind = ForecastGuide if self.choices["guide"] == "forecast" else BrownianGuide
        plain = kind(problem.observation, problem.statistics)
        return TetheredGuide(plain, problem, routes) if routes else plain

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self._bank = self._guide = None  # they followed the statistics of a new model, not the stored ones

    def simulate(self, model: Control, seed: int) -> tuple[list[Tensor], Tensor]:
        """An unconditioned path is an exact bridge to its own Y. Steered paths need weights."""
        noises, values, guide = self._round(model.statistics, seed)
        free = noises.shape[1]
        y = torch.cat(
            [
                values[:free],
                values[free:].repeat_interleave((self.paths - free) // max(len(values) - free, 1), 0),
            ]
        )
        sampler, draws = self.sampler(model.statistics, model), self.draws(len(y), "paths", seed)
        paths = self.walks.walk(
            sampler, guide, y, draws, noises, self.routed * (0.1 + 0.8 / (1 + self.round / 2) ** 2)
        )
        weights = paths.states[-1].isfinite().all(1).double()
        if len(values) > free:
            weights[free:] = self._steered(
                paths, guide, paths.log_weights[free:].view(len(values) - free, -1)
            )
        return examples(self.observation, self.condition, model, paths, y, weights)

    def validate(self, model: Control) -> float:
        guide: Guide
        if self.linearised:
            values, guide = self._banked(model.statistics)
            values, guide = values[:VALIDATION_VALUES], guide.take(slice(VALIDATION_VALUES))
        else:
            values = model.statistics.y_validation if self.varied else self._usual_value
            guide = self._shared_guide(model.statistics)
        y = values.repeat_interleave(self.paths // len(values), 0)
        sampler, draws = self.sampler(model.statistics, model), self.draws(len(y), "validate")
        # A few paths of the guide's own show a route that the network has dropped.
        paths = sampler.walk(guide, y, draws, unaided=self.routed / 16)
        return importance.divergence(paths.log_weights.reshape(len(values), -1), paths.aided)

    @property
    def _usual_value(self) -> Tensor:
        """The one that is given, with each parameter in the middle of its range."""
        assert self.given is not None
        return torch.cat([self.given, self.chain.parameters], 1)

    def _round(self, statistics: Statistics, seed: int) -> tuple[Tensor, Tensor, Guide]:
        """Unconditioned paths' noises, values for those and for each steered group, and the guide."""
        none = self.chain.start.new_empty(self.chain.steps, 0, 1)
        if self.linearised:
            values, guide = self._banked(statistics)
            order = self.draws(len(values), "values", seed).uniform().argsort()[: self.paths // (2 * GROUP)]
            return none, values[order], guide.take(order)
        if not self.varied:
            return none, self._usual_value, self._shared_guide(statistics)
        steering = self.condition.guided and self.observation.outputs <= MOST_EXPLORED
        free = (self.paths // 4 if steering else self.paths) * self.condition.amortised
        noises, values = self._values(statistics.y_std, free, (self.paths - free) // GROUP, seed)
        return noises, values, self._shared_guide(statistics)

    def _steered(self, paths: Paths, guide: Guide, log_weights: Tensor) -> Tensor:
        """Their weights in training. Each route keeps some, so that none is forgotten."""
        if not guide.atlas:
            return importance.tempered(log_weights, LEAST_ESS).flatten()
        # Only the network's own paths can measure a tethered route, so it must go on drawing many of them.
        even = 0.5 / (1 + (self.round / EARLY_ROUNDS) ** 2) if self.linearised else EVEN
        power = importance.tempering(log_weights, LEAST_ESS)
        routes = guide.atlas.misfits(paths.states, paths.ends).argmin(0).view_as(log_weights)
        return importance.balanced(power * log_weights, routes, guide.atlas.doubts, even).flatten()

    def _shared_guide(self, statistics: Statistics) -> Guide:
        """Of all the paths in training, unless the chain is made linear for each value."""
        if self._guide is None:
            value = self._usual_value if self.routed else self.chain.parameters
            self._guide = self.guide(Problem(self.observation, statistics, value), Routes.within(statistics))
        return self._guide

    def _banked(self, statistics: Statistics) -> tuple[Tensor, RouteGuide]:
        """Most are rare values, as most groups of steered paths are: common ones are quickly learned."""
        if self._bank is None:
            if self.varied:
                count = max(self._tubes(BANK * BANK_STARTS) // BANK_STARTS, 4)
                _, values = self._values(None, count // 4, count - count // 4, "bank")
                values = values[self.draws(count, "bank order").uniform().argsort()]
                problem = Problem(self.observation, statistics, values[values.isfinite().all(1)])
                routes = scout(problem, BANK_STARTS, BANK_SLOTS)
            else:
                problem = Problem(self.observation, statistics, self._usual_value)
                routes = self.routes(statistics, problem.values)
            self._bank = problem.values, RouteGuide(problem, routes)
        return self._bank

    def _tubes(self, wanted: int) -> int:
        return max(min(wanted, TUBE_NUMBERS // (self.chain.steps * (self.chain.size + 1) ** 2)), 16)

    def _typical(self, free: Statistics, pilot: Pilot) -> tuple[Tensor, Tensor]:
        """States and values like those that training meets."""
        draws = pilot.draws("typical", TYPICAL_PATHS)
        if self.condition.amortised:
            exploring = torch.arange(draws.count, device=self.chain.device) % 2 * self.condition.guided
            noises, y = self.observation.simulate(draws, exploring)
            states = self.observation.chain_for(y).simulate(noises)
        else:
            assert self.given is not None
            y = torch.cat([self.given.expand(draws.count, -1), self.chain.draw_parameters(draws)], 1)
            guide: Guide
            if self.linearised:
                values, guide = self._banked(free)
                y = values.repeat_interleave(max(draws.count // len(values), 1), 0)
                draws = pilot.draws("typical", len(y))
            else:
                guide = self._shared_guide(free)
            paths = self.sampler(free, None).walk(guide, y, draws, unaided=self.routed)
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


def _guide_for(chain: Chain, condition: Condition) -> str:
    """A linear chain needs a matrix over the state at each step: for each path, unless all can share one."""
    if not condition.guided:
        return "brownian"
    if chain.on_sphere:
        return "tethered"
    if chain.process.denoising:
        return "tethered" if reader(Observation(chain, condition)) is None else "forecast"
    if chain.size <= MOST_LINEARISED or chain.degenerate or chain.bounds:
        return "linearised"
    scale = chain.increment(0, probe_states(chain)).factor.scale
    shared = len(scale) == 1 and not callable(chain.process.matrix)
    linear = (condition.linear or condition.observe is None) and not condition.event
    vector = len(chain.shape) == 1 and not chain.process.grid
    return "linearised" if shared and linear and vector else "tethered"


def _steps_for(chain: Chain, condition: Condition) -> int:
    """The fewest steps, if they are left open, that end at every time which is read."""
    process = chain.process
    if not process.refine or condition.times is None or condition.any_time:
        return chain.steps
    shares = (chain.tensor(condition.times).flatten() / process.horizon).tolist()
    unit = math.lcm(*(Fraction(share).limit_denominator(10**5).denominator for share in shares))
    return unit * math.ceil(chain.steps / unit)
