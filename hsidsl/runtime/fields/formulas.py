"""A program's formulas of x0 and x1, joined to what only the data tells: each field's channels and mask."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from torch import Tensor

from hsidsl.runtime.domains.values import Member, Values
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.field_set import FieldSet
from hsidsl.runtime.fields.transforms import Angle


@dataclass(frozen=True)
class Formula:
    function: Callable[..., Values]  # of x0 and x1
    reads: tuple[str, ...]  # the ends that it depends on
    subject: str = "a formula"
    sides: Mapping[str, FieldSet] | None = None

    def on(self, sides: Mapping[str, FieldSet], subject: str) -> "Formula":
        return replace(self, sides=sides, subject=subject)

    def __call__(self, x0: Tensor | None, x1: Tensor | None) -> Tensor:
        """(batch, …), from ends in physical units as (batch, *grid, channel), on any grid of the domain."""
        return self.values(x0, x1).tensor()

    def values(self, x0: Tensor | None, x1: Tensor | None) -> Values:
        assert self.sides is not None, "use a loaded bridge's `questions`, whose formulas know the fields"
        ends = (("x0", x0), ("x1", x1))
        spaces = tuple(space for side in self.sides.values() for space in side.spaces.placements)
        try:
            return self.function(
                *(
                    None if x is None else replace(_values(x, self.sides[end]), spaces=spaces)
                    for end, x in ends
                )
            )
        except UserError as error:
            raise UserError(f"{self.subject} does not fit the data: {error}") from None

    @property
    def reads_angles(self) -> bool:
        """Then its averages go round the circle, and are not affine."""
        assert self.sides is not None
        return any(channel.period for end in self.reads for channel in self.sides[end].scales)


def _values(x: Tensor, side: FieldSet) -> Values:
    grid, channels = side.grid.resized(x.shape[1:-1]), side.physical_scales
    if (mask := side.mask_on(grid)) is not None:
        missing = mask[..., [not channel.is_sine for channel in side.scales]]
        x = x.masked_fill(missing.to(x.device), float("nan"))
    edges = itertools.accumulate(
        (each.channels * (1 + bool(each.complex)) for each in side.layouts), initial=0
    )
    members = tuple(
        Member(layout.field.key, slice(start, stop), not any(layout.stored), layout.field.space)
        for layout, (start, stop) in zip(side.layouts, itertools.pairwise(edges), strict=True)
    )
    turns = tuple((t.start, t.period) if isinstance(t := c.transform, Angle) else None for c in channels)
    values = replace(Values.of(x, grid, side.grid), members=members, turns=turns)
    if len(spaces := {member.space for member in members if not member.scalar} or {members[0].space}) == 1:
        shared = tuple(member._replace(space=None) for member in members)
        values = replace(values.on(spaces.pop()), members=shared)
    return values.anywhere() if all(member.scalar for member in members) else values
