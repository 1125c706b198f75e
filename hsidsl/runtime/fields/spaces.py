"""The fields of one end, each on its own named space. See `domains/placement.py`."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from hsidsl.runtime.domains import NO_SPACE, Grid, Placement
from hsidsl.runtime.fields.channels import Channel, by_field
from hsidsl.runtime.fields.layout import Layout
from hsidsl.runtime.fields.observations import ReadingNoise, WholeField
from hsidsl.runtime.fields.sensors import FixedSensors

if TYPE_CHECKING:
    from hsidsl.runtime.fields.field_set import FieldSet


@dataclass(frozen=True)
class Part:
    """Fields of an end that share a space. A scalar's is no space."""

    label: str  # in the names of outputs
    placement: Placement
    layouts: tuple[Layout, ...]
    channels: slice  # among the model's
    physical: slice

    def own(self, x: Tensor) -> Tensor:
        """Its fields on its own points, out of the end's in the model's units."""
        return self.placement.gathered(x[..., self.channels])

    def side(self, whole: "FieldSet") -> "FieldSet":
        """As if its space were the program's only one."""
        from hsidsl.runtime.fields.field_set import pack_mask

        placement, noise, scalar = self.placement, whole.observation.noise, self.placement.own == NO_SPACE
        layouts = [replace(one, field=replace(one.field, space=None)) for one in self.layouts]
        mask = None if whole.mask is None else placement.picked(whole.mask[..., self.channels]).numpy()
        return replace(
            whole,
            grid=placement.own,
            layouts=tuple(replace(one, stored=()) if scalar else one for one in layouts),
            scales=whole.scales[self.channels],
            observation=WholeField(ReadingNoise(noise.std[self.channels], noise.scalar[self.channels])),
            packed_mask=None if mask is None else pack_mask(mask),
            envelopes=(),
        )


class Spaces:
    """It has a part for each field, and none if the program names no spaces."""

    def __init__(self, layouts: Sequence[Layout], scales: Sequence[Channel]) -> None:
        counts = [layout.channels * (1 + bool(layout.complex)) for layout in layouts]
        sizes = map(len, by_field(scales, counts))
        self.parts = [
            Part(label, space if any(layout.stored) else space.as_scalar, (layout,), *slices)
            for layout, label, *slices in zip(
                layouts, _labels(layouts), _slices(list(sizes)), _slices(counts), strict=True
            )
            if (space := layout.field.space)
        ]
        self.placements = list(dict.fromkeys(part.placement for part in self.parts))
        self.copies = any(placement.copies for placement in self.placements)

    def __bool__(self) -> bool:
        return bool(self.parts)

    @property
    def apart(self) -> list[Part]:
        """Each field, unless they share one domain."""
        return self.parts if len(self.placements) > 1 else []

    @property
    def outputs(self) -> list[Part]:
        """Those, or else all as one with no label."""
        return self.apart or [self._whole(self.placements[0])]

    def of_channel(self, channel: int) -> Part:
        return next(part for part in self.parts if channel < part.channels.stop)

    def evened(self, x: Tensor) -> Tensor:
        """With the copies of each point at their average."""
        return self._each(x, lambda at, own: at.spread(at.gathered(own)))

    def copied(self, x: Tensor) -> Tensor:
        """With the copies of each point at the value of one, as the noise of a reading must be."""
        return self._each(x, lambda at, own: at.spread(at.picked(own)))

    def thinned(self, x: Tensor, scalars: bool = False) -> Tensor:
        """NaN at all but one copy of each point, so that each is read, or scored, once."""

        def thin(at: Placement, own: Tensor) -> Tensor:
            return own.masked_fill(at.spare(x.device), math.nan) if scalars or at.own != NO_SPACE else own

        return self._each(x, thin)

    def shares(self, device: torch.device) -> Tensor:
        """In a score, of each copy that `thinned` leaves: (channel, point of the host, 1)."""
        found = []
        for part in self.parts:
            at, own = part.placement, part.placement.own.shares(None, device)
            shares = at.spread(torch.ones(1, *at.own.shape, 1, device=device) if own is None else own)
            found += [shares.reshape(-1, 1)] * (part.channels.stop - part.channels.start)
        return torch.stack(found)

    def instrumented(self, whole: "FieldSet") -> "FieldSet":
        """An end with sensors, whose fields share one space, on that space's own points."""
        at = next(one for one in self.placements if one.own != NO_SPACE)
        own = whole.observation
        if isinstance(own, FixedSensors) and at.own != at.host:
            places = at.host.nearest(torch.tensor(own.positions, dtype=torch.float64))
            points = at.own.points().flatten(0, -2)[at.tables(places.device)[0][places]]
            own = replace(own, trained=at.own, positions=tuple(map(tuple, points.tolist())))
        return replace(self._whole(at).side(whole), observation=own)

    def _whole(self, placement: Placement) -> Part:
        layouts, last = tuple(part.layouts[0] for part in self.parts), self.parts[-1]
        return Part("", placement, layouts, slice(0, last.channels.stop), slice(0, last.physical.stop))

    def _each(self, x: Tensor, change: Callable[[Placement, Tensor], Tensor]) -> Tensor:
        if not self.copies:
            return x
        parts = ((part.placement, x[..., part.channels]) for part in self.parts)
        return torch.cat([change(at, own) if at.copies else own for at, own in parts], -1)


def as_returned(side: "FieldSet", grid: Grid | None = None) -> "FieldSet":
    """As its results are named. Scalars beside a lone mesh are apart from it, as if it were a named space."""
    if side.spaces or side.grid.regular or all(any(layout.stored) for layout in side.layouts):
        return side
    at = Placement("mesh", grid := grid or side.grid, grid, None)
    layouts = tuple(replace(one, field=replace(one.field, space=at)) for one in side.layouts)
    return replace(side.on(grid), layouts=layouts)


def by_space(side: "FieldSet | None", channels: Sequence[int]) -> dict[Placement | None, list[int]]:
    found: dict[Placement | None, list[int]] = {}
    for channel in channels:
        space = side.spaces.of_channel(channel).placement if side and side.spaces else None
        found.setdefault(space, []).append(channel)
    return found


def own_points(side: "FieldSet", channel: int, x: Tensor) -> Tensor:
    """An end's values at the points of one channel's space."""
    return side.spaces.of_channel(channel).placement.picked(x) if side.spaces else x


def sensors_on_host(sensors: FixedSensors, at: Placement) -> FixedSensors:
    """Each reads the chosen copy of its point."""
    if at.own == at.host:
        return sensors
    places = at.own.nearest(torch.tensor(sensors.positions, dtype=torch.float64))
    points = at.host.points().flatten(0, -2)[at.tables(places.device)[1][places]]
    return replace(sensors, trained=at.host, positions=tuple(map(tuple, points.tolist())), stride=None)


def _slices(counts: list[int]) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise(itertools.accumulate(counts, initial=0)))


def _labels(layouts: Sequence[Layout]) -> list[str]:
    """Keys as names that every format takes. One array may be read twice, at two times."""
    names = [re.sub(r"\W+", "_", one.field.key, flags=re.ASCII).strip("_") or "field" for one in layouts]
    return [f"{name}_{place}" if names.count(name) > 1 else name for place, name in enumerate(names)]
