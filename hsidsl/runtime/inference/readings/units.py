"""Readings in other units than the training data's."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from hsidsl.runtime.console import note
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.inference.readings.stacked import signs
from hsidsl.runtime.io import conversion


def conversions(
    name: str,
    stated: Sequence[str | None],
    observe: Callable[..., Tensor],
    sides: Sequence[FieldSet | None],
    ends: Sequence[Tensor | None],
) -> tuple[Tensor, Tensor]:
    """The scale and offset of each of Y's numbers, from the units `stated` for all of them or for each.

    A number has a field's units if it changes as the field's values do when they are rescaled and shifted,
    as a value, an average or a maximum does. Other formulas' units are unknown, and nothing is converted.
    """
    if not any(stated):
        return torch.ones(()), torch.zeros(())
    fields = [None if x is None else x + signs(x.shape[1:], x.device)[:1] for x in ends]
    channels = [_of_channels(side) if side else [] for side in sides]
    before = observe(*fields)
    scale, offset = torch.ones_like(before), torch.zeros_like(before)
    for units, difference in {one for own in channels for one in own if one[0]}:
        changed = [
            None if x is None else x + (x + 1) * x.new_tensor([one == (units, difference) for one in own])
            for x, own in zip(fields, channels, strict=True)
        ]
        after = observe(*changed)
        alike = torch.isclose(after, 2 * before + 1, rtol=1e-9, atol=1e-9)
        for theirs in filter(None, set(stated)):
            chosen = (
                alike & torch.tensor([one == theirs for one in stated])
                if len(stated) == len(alike)
                else alike
            )
            if not alike.any():
                with suppress(UserError):
                    if conversion(theirs, units)[0] != 1 and not torch.equal(after, before):
                        note(f"`{name}` is in {theirs}, and is not converted. Its formula takes {units}")
            elif chosen.any():
                try:
                    scale[chosen], offset[chosen] = conversion(theirs, units, difference)
                except UserError as error:
                    raise UserError(
                        f"`{name}` is not in the units of the field that it reads: {error}"
                    ) from None
    return scale, offset


def _of_channels(side: FieldSet) -> list[tuple[str | None, bool]]:
    """Each physical channel's units, and whether its values are differences."""
    found = []
    for layout in side.layouts:
        labels, count = layout.labels, layout.channels * (1 + bool(layout.complex))
        each = (
            labels.column_units
            if labels and len(labels.column_units) == count
            else [labels.units if labels else None] * count
        )
        found += [(units, bool(labels and labels.difference)) for units in each]
    return found
