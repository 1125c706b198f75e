"""A rollout, a step at a time. It holds one step's members, so its memory does not grow with its length."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from hsidsl.runtime.bridges.simulation import Ensemble
from hsidsl.runtime.bridges.stepping import RUNAWAY, scattered
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.feedback import advance, kept
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.resolution import Regridding
from hsidsl.runtime.randomness import Correlated, Draws, Key, members

Later = Callable[[int], Tensor]  # the cases' inputs at a step, of which only what is not fed back is used


class Rollout:
    """Iterating gives each step's ensemble on the caller's grid, without end.

    A filter takes the steps itself: it calls `draw`, changes the members, and gives them to `feed`.
    """

    def __init__(
        self,
        bridge: Ensembles,
        given: Tensor,
        grid: Grid,
        draws: int,
        sampler: str | None = None,
        seed: int = 0,
        first_case: int = 0,
        later: Later | None = None,
    ) -> None:
        """`given` and `later` are measured, standardised cases on any `grid` of the domain."""
        self.bridge, self.draws, self.seed, self.first_case = bridge, draws, seed, first_case
        self.sampler, self.given, self.later = sampler, given, later
        self.outside = Regridding(bridge.simulator, grid)
        self.step = 1  # the next to be drawn
        # What each member's next step starts from, (case, draw, *grid, channel) on the training grid.
        self.inputs = self.outside.entering(given)[:, None].expand(-1, draws, *[-1] * (given.ndim - 1))
        self._drift = self.inputs.new_zeros(())
        self._members = members(range(first_case, first_case + len(given)), draws).flatten(0, 1)
        # The random numbers that the next step recalls, and the latest, by the first member of a chunk.
        self._recalled: dict[int, list[Tensor]] = {}
        self._latest: dict[int, list[Tensor]] = {}

    def __iter__(self) -> Iterator[Ensemble]:
        start = (self.given, self.outside.grid, self.sampler, self.seed, self.first_case)
        found, shown = self.bridge.widened(self.draw(), *start)
        while True:
            yield shown
            self.feed(found.samples)
            found = self.draw()
            shown = self.shown(found)

    def shown(self, found: Ensemble) -> Ensemble:
        """This step's draws on the caller's grid, with the doubts of the steps so far."""
        doubt = self._doubt()
        return self.bridge.leaving(self.bridge.shifted(found, doubt) if doubt.ndim else found, self.outside)

    def restart(self, inputs: Tensor) -> None:
        """Take this step from other inputs, which readings have cleared of doubt."""
        self.inputs, self._drift = inputs, inputs.new_zeros(())

    def draw(self, inputs: Tensor | None = None) -> Ensemble:
        """This step from each member's input, or from other `inputs` of that shape, on the training grid.

        A member's random numbers are the same however often it is called.
        """
        bridge, shape = self.bridge, self.inputs.shape[:2]
        sampler, amplitudes = bridge.simulator.sampler(self.sampler), bridge.stepping.amplitudes
        given = (self.inputs if inputs is None else inputs).flatten(0, 1)
        if self.sampler is None and not bridge.simulator.repeats(sampler) and amplitudes is not None:
            each = bridge.finished(self._gaussian(given, amplitudes), given)
        else:
            each = bridge.draw(given, 1, sampler, lambda rows, _: self._randomness(rows))
        mean = None if each.mean is None else each.mean.unflatten(0, shape)
        if mean is not None and self.step == 1 and inputs is None:
            # In a batch of the cases alone, it is rounded exactly as it is with no rollout.
            mean = bridge.draw(self.inputs[:, 0], 0, sampler, bridge.simulator.randomness(self.seed)).mean
        elif mean is not None:
            mean = bridge.target.average(mean, 1)
        return replace(each, mean=mean, samples=each.samples[:, 0].unflatten(0, shape))

    def feed(self, samples: Tensor) -> None:
        """Move on to the next step, from these results of this one and with that step's forcing."""
        bridge, source = self.bridge, self.bridge.source
        assert source is not None
        latest = Regridding(bridge.simulator, bridge.grid).leaving(Ensemble(None, samples)).samples
        if latest.nan_to_num().abs().max() > RUNAWAY:
            raise UserError(
                f"the rollout ran away at step {self.step}, to over {RUNAWAY:g} standard deviations. "
                "Train for longer, or on states like these."
            )
        if self.step == 1 or not bridge.stepping.anchored:
            self._recalled, self._latest = self._latest, {}
        self.step += 1
        self.inputs = advance(self.inputs, latest, source, bridge.target)
        if self.later and (forced := kept(source, bridge.target)):
            self.inputs[..., forced] = self.outside.entering(self.later(self.step))[:, None, ..., forced]

    def _doubt(self) -> Tensor:
        """Shifts for unfamiliar inputs add up beside the members. Fed back, each would enlarge the next."""
        if extrapolation := self.bridge.doubting(self.sampler, self.draws):
            # A member keeps its random numbers, since the model keeps its errors.
            given, key = self.inputs.flatten(0, 1), ("doubt", self.seed)
            if (
                shifts := extrapolation.shifts(given, key, self._members[:, None], fed_back=True)
            ) is not None:
                self._drift = extrapolation.limited(self._drift + shifts[:, 0].unflatten(0, (-1, self.draws)))
        return self._drift

    @torch.no_grad()
    def _gaussian(self, given: Tensor, amplitudes: Tensor) -> Ensemble:
        """Where μ leaves next to nothing, the denoiser would be most of the work, for no gain."""
        parts, rows = [], max(self.bridge.grid.rows_per_chunk(given.device) // 4, 1)
        whites = self._randomness(torch.arange(len(given))).normal(*amplitudes.shape)
        for part, white in zip(given.split(rows), whites.split(rows), strict=True):
            parts.append(
                self.bridge.simulator.replayed(
                    len(part), scattered, self.bridge.model, part, amplitudes, white
                )
            )
        mean, samples = map(torch.cat, zip(*parts, strict=True))
        return Ensemble(mean, samples[:, None])

    def _randomness(self, rows: Tensor) -> Draws:
        bridge, chunk, numbers = self.bridge, int(rows[0]), self._members[rows]
        key: Key = ("sample", self.seed)  # so that the first step has the draws that no rollout has
        if self.step > 1:
            key, numbers = (*key, self.step), torch.stack([self.first_case * self.draws + rows, 0 * rows], 1)
        fresh = bridge.simulator.rows(key, numbers, bridge.device)
        random = Correlated(fresh, self._recalled.get(chunk, ()), bridge.stepping.memory)
        if random.correlation:
            self._latest[chunk] = random.given
        return random
