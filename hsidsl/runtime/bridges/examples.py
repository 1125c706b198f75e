"""The pairs that a bridge learns from: matched as its coupling says, and read by its instrument."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from hsidsl.runtime.bridges.own_spaces import noise_for
from hsidsl.runtime.bridges.pairing import transport
from hsidsl.runtime.bridges.setup import Setup
from hsidsl.runtime.data import Dataset, Pairs
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.subsets import spread_out
from hsidsl.runtime.training import Order

FOLLOWED_STEPS = 16


class Examples:
    def __init__(self, setup: Setup, name: str, data: Dataset, device: torch.device) -> None:
        self.bridge, self.pairing, self.seed = (
            setup.bridges[name],
            setup.coupling.pairing,
            setup.training.seed,
        )
        self.space, self.device = setup.state_space(name, data.sides), device
        self.noise = noise_for(setup.covariance, self.space.target, device)
        # Copies of training cases would hide overfitting, and make the calibrated spread too narrow.
        if self.pairing == "paired" and len(new := data.validation.without_copies_of(data.train)):
            data = replace(data, validation=new)
        self.train, self.validation = data.train, data.validation

    def for_fitting(self, most: int) -> tuple[Tensor, Tensor, Tensor]:
        """Training cases spread over the set: clean sources, the same as measured, and targets."""
        chosen = spread_out(len(self.train), most)
        draws = Draws([("fit",)], len(chosen), self.device)
        clean, wanted = self._pairs(self.train, lambda stream: chosen, draws, matched=False)
        return clean, self._measured(clean, draws), wanted

    def for_step(self, step: int, draws: Draws, order: Order) -> tuple[Tensor | None, Tensor]:
        """Clean sources, or None where they are noise that is yet to be drawn, and their targets."""
        train = self.train
        if self.pairing == "optimal_transport":  # one plan for all ranks
            everyone = Draws([("source", self.seed, step)], draws.count, self.device)
            clean, wanted = self._pairs(train, lambda stream: order(len(train), stream, whole=True), everyone)
            return clean[draws.rows], wanted[draws.rows]
        if self.space.source is None:
            return None, train.take(order(len(train)), self.bridge.wanted)
        return self._pairs(train, lambda stream: order(len(train), stream), draws)

    def in_training(self, clean: Tensor | None, draws: Draws) -> Tensor:
        """The sources as the model is given them."""
        if clean is None:
            return self.noise.draw(draws, self.space.channels)
        return self._measured(clean, draws, vary=True)

    def held_out(self, indices: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        clean, wanted = self._pairs(self.validation, lambda stream: indices.roll(stream), draws)
        return self._measured(clean, draws), wanted

    def noise_for(self, given: Tensor, draws: Draws) -> Tensor:
        return self.noise.at(self.space.grid.place_of(given)).draw(draws, self.space.channels)

    def trajectories(self, most: int) -> list[tuple[Tensor, Tensor]]:
        """Held-out pairs at successive steps from up to `most` starts."""
        pairs, bridge, steps = self.validation, self.bridge, []
        length = min(int(pairs.horizons.max()), FOLLOWED_STEPS)
        starts = (pairs.horizons >= length).nonzero()[:, 0]
        starts = starts[spread_out(len(starts), most)]
        for step in range(1, length + 1):
            clean, wanted = pairs.placed(starts, bridge.given, step), pairs.take(starts, bridge.wanted, step)
            steps.append(
                (self._measured(clean, Draws([("followed", step)], len(starts), self.device)), wanted)
            )
        return steps

    def _pairs(
        self, pairs: Pairs, indices: Callable[[int], Tensor], draws: Draws, matched: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Clean sources and their targets. `indices` gives the cases of one of two independent streams."""
        wanted = pairs.take(indices(0), self.bridge.wanted)
        if self.space.source is None:
            clean = self.noise.draw(draws, self.space.channels)
        else:
            clean = pairs.placed(indices(int(self.pairing != "paired")), self.bridge.given)
        if self.pairing == "optimal_transport" and matched:
            wanted = transport(clean, wanted, self.space.grid.shares(None, wanted.device))
        return clean, wanted

    def _measured(self, clean: Tensor, draws: Draws, vary: bool = False) -> Tensor:
        return self.space.source.measure(clean, draws, vary) if self.space.source else clean
