"""How far μ may be wrong at an input beyond the training data, as a random shift of each draw.

From the nearest familiar input, μ takes a step out to the given one. It is trusted as far as it repeats the
same step taken inside the data, as a linear law does, and the rest is in doubt. Faint combinations that are
out of range may instead be noise, so each draw also gets the effect of its own noise of that size.
"""

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.objective import Objective, per_row
from hsidsl.runtime.bridges.ranges import MOST_COMBINED, Description, Ranges
from hsidsl.runtime.data import Dataset, Pairs
from hsidsl.runtime.fields.sensors import FixedSensors
from hsidsl.runtime.randomness import Draws, Key, Rows
from hsidsl.runtime.runs import Json
from hsidsl.runtime.subsets import spread_out
from hsidsl.runtime.tracing import gradients_on_request, rows_where

FITTED_VALUES = 2**24
WIDEST = 3.0  # times the target's own spread


class Extrapolation:
    def __init__(self, model: ConditionalModel, facts: Json) -> None:
        assert model.features and model.space.source
        self.model, self.features, mean = model, model.features, model.features.mean
        self.source = model.space.source
        places = torch.tensor(facts["places"], dtype=torch.long, device=mean.device)
        self.description = Description.of(self.source, mean, places)
        parts = {key: mean.new_tensor(part) for key, part in facts["ranges"].items()}
        count = len(parts["centre"])
        self.ranges = Ranges(**parts | {"components": parts["components"].view(count, count)})

    @classmethod
    def of(cls, model: Objective, facts: Json) -> "Extrapolation | None":
        return (
            cls(model, facts["familiar"])
            if isinstance(model, ConditionalModel) and "familiar" in facts
            else None
        )

    def shown(self, given: Tensor) -> Tensor:
        """What the model is given in place of these inputs."""
        if not (self.source.sparse and len(self.ranges.centre)):
            return given
        return self.description.moved(given, self._clipped(self.description.values(given)))

    def mean(self, given: Tensor) -> Tensor:
        return self._mean(given, self._clipped(self.description.values(given)))

    @gradients_on_request
    def shifts(self, given: Tensor, key: Key, members: Tensor, fed_back: bool = False) -> Tensor | None:
        """(case, draw, *grid, channel), for the `members` of each case, or of one. None if all are familiar.

        What is `fed_back` in a rollout is noisy by its own spread, so only μ's bend is doubted.
        """
        own, ranges, draws = self.description.values(given), self.ranges, members.shape[1]
        values, noise = self._clipped(own), ranges.noise(own) * (not fed_back)
        edge = ranges.nearest(values)
        unfamiliar = (edge != values).any(1) | (noise > 0)
        if not len(out := rows_where(unfamiliar)):
            return None
        normal = Rows(key, members.flatten(0, 1), given.device).normal(2 + len(ranges.centre))
        normal = normal.unflatten(0, (-1, draws)).expand(len(given), -1, -1)[out]
        given, values, edge, noise = (x[out] for x in (given, values, edge, noise))
        within = ranges.nearest(2 * edge - values)
        values = 2 * edge - within if fed_back else values
        stops = torch.cat([values, edge, (edge + within) / 2, within])
        mean, at_edge, halfway, inside = self._mean(torch.cat([given] * 4), stops).chunk(4)
        # How μ bends on the way out, and how that differs from its bend inside, are two separate doubts.
        outer, inner = mean - 2 * at_edge + inside, 4 * (at_edge - 2 * halfway + inside)
        doubts = torch.stack([outer, outer - inner], 1)
        found = torch.einsum("cdk,ck...->cd...", normal[..., :2], doubts)
        if len(ranges.centre) and len(loud := rows_where(noise > 0)):
            others = values[loud, None].repeat(1, draws, 1)
            others[..., : len(ranges.centre)] += noise[loud, None, None] * normal[loud, :, 2:]
            moved = self._mean(given[loud].repeat_interleave(draws, 0), self._clipped(others.flatten(0, 1)))
            found[loud] += moved.unflatten(0, (-1, draws)) - mean[loud, None]
        found = self.limited(found).nan_to_num() * self.model.varies
        whole = found.new_zeros(len(unfamiliar), *found.shape[1:]).index_put((out,), found)
        return whole * per_row(unfamiliar, whole)

    def limited(self, shifts: Tensor) -> Tensor:
        return shifts / (self.sizes(shifts) / WIDEST).clamp_min(1)

    def sizes(self, shifts: Tensor) -> Tensor:
        """Of each field and channel, relative to the target's own spread."""
        squares = shifts.square().mean(tuple(range(-1 - self.source.grid.ndim, -1)), keepdim=True)
        return (squares / (self.model.regression.variance + 1e-12)).sqrt()

    def _clipped(self, values: Tensor) -> Tensor:
        """Interpolating between sensors magnifies their faint combinations."""
        return self.ranges.clipped(values) if self.source.sparse else self.ranges.completed(values)

    def _mean(self, given: Tensor, values: Tensor) -> Tensor:
        inputs = self.description.moved(given, values)
        chunks = inputs.split(self.source.grid.rows_per_chunk(given.device))
        return torch.cat([self.model.regression(self.features.familiar(x)).mean for x in chunks])


def fit_familiar(model: ConditionalModel, data: Dataset, name: str) -> Json:
    """What an Extrapolation needs to know of the side `name`."""
    assert model.features
    side, mean = data.sides[name], model.features.mean
    grid, fixed = side.grid, isinstance(side.observation, FixedSensors)

    def measured(pairs: Pairs, cases: Tensor, vary: bool) -> Tensor:
        draws = Draws([("familiar", int(cases[0]))], len(cases), mean.device)
        return side.measure(pairs.placed(cases, name), draws, vary)[..., : side.channels]

    read = ~measured(data.train, spread_out(data.train.count(name), 16), False).isnan().all(0)
    few = grid.size == 1 or ((fixed or model.features.design.perceptron) and read.sum() <= MOST_COMBINED)
    few = few and grid.placed  # Otherwise a sensor has no one point.
    taken, scalar = read.flatten(0, -2) & bool(few), torch.tensor(side.scalar, device=mean.device)
    taken[:, scalar] = False
    taken[0, scalar] = True
    description = Description.of(side, mean, taken.flatten().nonzero()[:, 0])

    def values(pairs: Pairs) -> list[Tensor]:
        chosen = spread_out(pairs.count(name), min(max(FITTED_VALUES // mean.numel(), 64), 2**14))
        parts = chosen.split(grid.rows_per_chunk(mean.device)) if len(chosen) else ()
        return [description.values(measured(pairs, part, not few)) for part in parts]

    held_out = values(data.validation) + (values(data.test) if data.test_is_held_out else [])
    trained, count = torch.cat(values(data.train)), len(description.places)
    ranges = Ranges.fit(trained, torch.cat([trained[:0], *held_out]), count * (1 < count <= MOST_COMBINED))
    return {"places": description.places.tolist(), "ranges": ranges.to_json()}
