"""Inputs that are tensors already, in the form that results have, and whose gradients are to be kept."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.guard import Refusal, Refusals, judge
from hsidsl.runtime.fields.layout import Layout
from hsidsl.runtime.randomness import Draws


@dataclass(frozen=True)
class HeldInputs:
    """Standardised cases on the training grid, with the guard's verdicts."""

    side: FieldSet
    grid: Grid
    given: Tensor
    refusals: Refusals

    @staticmethod
    def judged(given: Tensor, side: FieldSet) -> "HeldInputs":
        infinite = given.isinf().flatten(1).any(1).nonzero()[:, 0].tolist()
        refusals = judge(given.__getitem__, len(given), side, side.grid)
        refusals |= {case: Refusal(f"case {case} has infinite values") for case in infinite}
        return HeldInputs(side, side.grid, given, refusals)

    def __len__(self) -> int:
        return len(self.given)

    def take(self, indices: Tensor) -> Tensor:
        return self.given[indices]


def standardised(inputs: Any, side: FieldSet) -> Tensor:
    """(case, *grid, channel), with only the readings that the model was trained to use."""
    by_key = _by_key(side)
    if isinstance(inputs, Tensor) and len(by_key) == 1:
        inputs = dict.fromkeys(by_key, inputs)
    if not (isinstance(inputs, Mapping) and all(isinstance(inputs.get(key), Tensor) for key in by_key)):
        wanted = "a tensor" if len(by_key) == 1 else "a dictionary of tensors"
        raise UserError(f"the module takes {wanted} for {', '.join(f'`{key}`' for key in by_key)}")
    if len({inputs[key].shape[:1] for key in by_key}) > 1:
        raise UserError("the inputs differ in their number of cases, which is each one's first axis")
    parts = {key: iter(_fields(inputs[key], layouts, side.grid)) for key, layouts in by_key.items()}
    physical = torch.cat([next(parts[layout.field.key]) for layout in side.layouts], -1)
    x = side.standardise(physical.masked_fill(physical.isnan(), math.nan))  # a gap's gradient is then 0
    return side.usable(side.masked(x, side.grid), side.grid)


def example_inputs(side: FieldSet) -> dict[str, Tensor]:
    """One case of constant fields, as the instrument reads them."""
    draws, shape = Draws([("example",)], 1), side.grid.shape
    x = side.measure(draws.normal(*[1] * len(shape), side.channels).expand(1, *shape, -1) / 2, draws)
    channels, found = iter(side.physical(side.masked(x, side.grid)).unbind(-1)), defaultdict(list)
    for layout in side.layouts:
        for _ in range(layout.channels):
            value = torch.complex(next(channels), next(channels)) if layout.complex else next(channels)
            value = layout.field.space.picked(value[..., None])[..., 0] if layout.field.space else value
            found[layout.field.key].append(value if any(layout.stored) else value.flatten(1)[:, 0])
    return {key: torch.stack(parts, -1) if len(parts) > 1 else parts[0] for key, parts in found.items()}


def _by_key(side: FieldSet) -> dict[str, list[Layout]]:
    """One array may be read twice, at two times. Its tensor then has the channels of both."""
    found = defaultdict(list)
    for layout in side.layouts:
        found[layout.field.key].append(layout)
    return found


def _fields(x: Tensor, layouts: list[Layout], grid: Grid) -> tuple[Tensor, ...]:
    first, counts = layouts[0], [layout.channels for layout in layouts]
    space, grid = first.field.space, first.field.grid(grid)
    points = grid.array_shape if any(first.stored) else ()
    shape = (*points, *[sum(counts)] * (sum(counts) > 1))
    if x.ndim == 0 or not len(x) or x.shape[1:] not in (shape, (*points, sum(counts))):
        wanted = ", ".join(["case", *map(str, shape)])
        cure = "A module takes the training grid, with the axes in the order of the results"
        raise UserError(f"`{first.field.key}` has the shape {tuple(x.shape)}, not ({wanted}). {cure}")
    if x.is_complex() and not first.complex:
        raise UserError(f"`{first.field.key}` is complex, but the training data were real")
    x = torch.view_as_real(x.to(torch.complex128)) if first.complex else x.double()
    x = x.reshape(len(x), *(points or [1] * grid.ndim), -1).expand(-1, *grid.shape, -1)
    x = space.spread(x) if space else x
    return x.split([count * (1 + bool(first.complex)) for count in counts], -1)
