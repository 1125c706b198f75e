"""What the formulas of a generated program compute with: fields, parts of them, and numbers, for a batch.

A point that is missing is marked beside the numbers and is not a NaN among them. So a mean skips the land in
an ocean, but not the logarithm of a negative number, and no gradient is spoilt by a gap.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.domains.domain import Domain, Subscripts
from hsidsl.runtime.domains.placement import Placement
from hsidsl.runtime.errors import UserError

Positions = tuple[tuple[float, ...], ...]


class Member(NamedTuple):
    """One of the fields of a bridge's end."""

    key: str
    channels: slice
    scalar: bool  # it has no axis of space
    space: Placement | None = None


def _operators(operation: Callable[..., Tensor]) -> tuple[Callable[..., "Values"], Callable[..., "Values"]]:
    return lambda a, b: _by_element(operation, a, b), lambda a, b: _by_element(operation, b, a)


@dataclass(frozen=True, eq=False)
class Values:
    numbers: Tensor  # (batch or 1, *axes, channel)
    known: Tensor  # of the same shape
    domain: Domain  # that the fields are on
    declared: Domain  # the spec's, whose points an index counts at any resolution
    weights: Tensor | None = None  # (*axes,) in a mean or an integral; None if all count alike
    whole: bool = False  # the axes are the domain's
    members: tuple[Member, ...] = ()
    turns: tuple[tuple[float, float] | None, ...] = ()  # start and period, for each angle among the channels
    spaces: tuple[Placement, ...] = ()  # as the run has them. A spec only declares a mesh

    @staticmethod
    def of(fields: Tensor, domain: Domain, declared: Domain | None = None, gaps: bool = True) -> "Values":
        """From (batch, *shape, channel). With `gaps`, NaN marks a missing point."""
        known = ~fields.isnan() if gaps else torch.ones_like(fields, dtype=torch.bool)
        weights = _weights(domain, fields.device).to(fields.dtype)
        return Values(fields.where(known, 1.0), known, domain, declared or domain, weights, whole=True)

    def tensor(self) -> Tensor:
        """(batch, *axes), and then the channels if there are several. NaN where a value is missing."""
        return self.numbers.where(self.known, math.nan).squeeze(-1)

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(self.numbers.shape[1:-1])

    # Arithmetic, and torch's functions, go element by element.

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __pow__, __rpow__ = _operators(operator.pow)

    def __neg__(self) -> "Values":
        return _by_element(operator.neg, self)

    @classmethod
    def __torch_function__(
        cls, function: Callable, _: Any, operands: tuple, settings: Any = None
    ) -> "Values":
        return _by_element(functools.partial(function, **settings or {}), *operands)

    def step(self) -> "Values":
        return _by_element(lambda x: (x > 0).to(x.dtype).where(~x.isnan(), math.nan), self)

    def filled(self, value: "Values | float") -> "Values":
        """The value wherever this one is known."""
        return _by_element(lambda own, new: torch.zeros_like(own) + new, self, value)

    # Picking

    def field(self, which: str | int) -> "Values":
        """One of an end's fields, by its key or its place."""
        place = which if isinstance(which, int) else [member.key for member in self.members].index(which)
        values = self._channels(self.members[place].channels).on(self.members[place].space)
        return values.anywhere() if self.members[place].scalar else values

    def on(self, space: Placement | None) -> "Values":
        """Fields of one named space, on its own points."""
        if space is None or self.domain == space.named:
            return self
        numbers, known, own = space.gathered(self.numbers), space.picked(self.known), space.named
        weights = _weights(own, numbers.device).to(numbers.dtype)
        return replace(self, numbers=numbers, known=known, domain=own, declared=own, weights=weights)

    def anywhere(self) -> "Values":
        """The one value of a field that is the same at every point."""
        numbers, known = (x.flatten(1, -2)[:, 0] if self.axes else x for x in (self.numbers, self.known))
        return replace(self, numbers=numbers, known=known, weights=None, whole=False)

    def coordinate(self, direction: int, space: Placement | None = None) -> "Values":
        if space:
            space = next((own for own in self.spaces if own.name == space.name), space)
            return replace(self, domain=space.named, declared=space.named).coordinate(direction)
        points = _points(self.domain, self.numbers.device)[None, ..., direction, None]
        return Values.of(points.to(self.numbers.dtype), self.domain, self.declared)

    def channel(self, which: int | slice) -> "Values":
        count = self.numbers.shape[-1]
        ends, last = ((which.start, which.stop), count) if isinstance(which, slice) else ((which,), count - 1)
        if stray := [end for end in ends if end and not -count <= end <= last]:
            raise UserError(f"it asks for channel {stray[0]}, counted from 0, of values that have {count}")
        chosen = which if isinstance(which, slice) else slice(which, which + 1 or None)
        if not range(count)[chosen]:
            raise UserError(f"its slice of {count} channels is empty")
        return self._channels(chosen)

    def entry(self, place: int, of: int) -> "Values":
        """What meets one of a list's items: the only channel, or the one in that place."""
        return self if self.numbers.shape[-1] == 1 else self.counted(of).channel(place)

    def counted(self, channels: int) -> "Values":
        if (count := self.numbers.shape[-1]) != channels:
            raise UserError(f"it needs {channels} channel{'s' * (channels > 1)} where the data give {count}")
        return self

    def __getitem__(self, subscripts: int | slice | Subscripts) -> "Values":
        parts = subscripts if isinstance(subscripts, tuple) else (subscripts,)
        own = self._as_declared()
        if own.whole:
            weights: Tensor | None = own.declared.weights_of(parts).to(own.numbers)
        else:
            weights = None if own.weights is None else own.weights[parts]
        numbers, known = own.numbers[(slice(None), *parts)], own.known[(slice(None), *parts)]
        return replace(own, numbers=numbers, known=known, weights=weights, whole=False)

    def at(self, positions: Positions) -> "Values":
        """Interpolated from the known points around each position."""
        return self._spread()._interpolated(*_corners(self.domain, positions, self.numbers.device))

    @staticmethod
    def stack(*items: "Values | float", like: "Values", channels: bool = False) -> "Values":
        """A list, along a new first axis or as the channels."""
        if all(not isinstance(item, Values) for item in items):
            numbers = like.numbers.new_tensor(items).view((1, -1) if channels else (1, -1, 1))
            return Values(numbers, torch.ones_like(numbers, dtype=torch.bool), like.domain, like.declared)
        parts = _aligned([x if isinstance(x, Values) else like._number(x) for x in items])
        if channels and any(part.numbers.shape[-1] > 1 for part in parts):
            raise UserError("a list meets several channels, so each of its items must be one number")
        if len({item.numbers.shape[-1] for item in items if isinstance(item, Values)}) > 1:
            raise UserError("the items of a list differ in their numbers of channels")
        join = functools.partial(torch.cat, dim=-1) if channels else functools.partial(torch.stack, dim=1)
        numbers = join(torch.broadcast_tensors(*(part.numbers for part in parts)))
        known = join(torch.broadcast_tensors(*(part.known for part in parts)))
        return Values(numbers, known, like.domain, like.declared)

    def joined(self, *others: "Values") -> "Values":
        """All the numbers of these, in one row."""
        numbers, known = (
            torch.cat([x.reshape(len(x), -1, x.shape[-1]) for x in parts], 1)
            for parts in zip(*((each.numbers, each.known) for each in (self, *others)), strict=True)
        )
        return Values(numbers, known, self.domain, self.declared)

    # Reductions go over the axes, each channel apart. With no axes left, they go over the channels.

    def mean(self) -> "Values":
        return self._averaged(lambda values: values._total(values.weights))

    def integral(self) -> "Values":
        own = self._spread()
        return own._total(own.weights)

    def sum(self) -> "Values":
        return (self._as_declared() if self.axes else self)._total(None)

    def max(self) -> "Values":
        return self._reduced(self.numbers.where(self.known, -math.inf), torch.amax)

    def min(self) -> "Values":
        return self._reduced(self.numbers.where(self.known, math.inf), torch.amin)

    def blocks(self, *sizes: int) -> "Values":
        """The means over blocks of so many points along each axis. The last may be smaller."""
        own = self._as_declared()
        weights = own.numbers.new_ones(own.axes) if own.weights is None else own.weights

        def pooled(x: Tensor) -> Tensor:
            for dim, size in enumerate(sizes, 1):
                padding = (0, 0) * (x.ndim - dim - 1) + (0, -x.shape[dim] % size)
                x = torch.nn.functional.pad(x, padding).unflatten(dim, (-1, size)).sum(dim + 1)
            return x

        def total(values: Values) -> Values:
            numbers = pooled(values.numbers.where(own.known, 0.0) * weights[..., None])
            known, volumes = pooled(own.known.int()) > 0, pooled(weights[None, ..., None])[0, ..., 0]
            return Values(numbers, known, own.domain, own.declared, volumes)

        return own._averaged(total)

    # Derivatives

    def derivative(self, direction: int) -> "Values":
        own = self._differentiable()
        numbers, known = own.domain.derivative(own.numbers, own.known, direction)
        return replace(own, numbers=numbers, known=known)

    def outflow(self, direction: int) -> "Values":
        own = self._differentiable()
        numbers, known = own.domain.outflow(own.numbers, own.known, direction)
        return replace(own, numbers=numbers, known=known)

    def laplacian(self) -> "Values":
        own = self._differentiable()
        numbers, known = own.domain.laplacian(own.numbers, own.known)
        return replace(own, numbers=numbers, known=known)

    def _differentiable(self) -> "Values":
        if any(self.turns):
            raise UserError("an angle jumps at each full turn, so differentiate its `sin` and `cos`")
        return self._spread()

    def _channels(self, chosen: slice) -> "Values":
        numbers, known = self.numbers[..., chosen], self.known[..., chosen]
        return replace(self, numbers=numbers, known=known, members=(), turns=self.turns[chosen])

    def _number(self, value: float) -> "Values":
        numbers = self.numbers.new_full((1, 1), value)
        return Values(numbers, torch.ones_like(numbers, dtype=torch.bool), self.domain, self.declared)

    def _spread(self) -> "Values":
        """Only the data can tell that a field is one number a case, so it must still serve as a field."""
        return self if self.axes else replace(self.coordinate(0).filled(self), turns=self.turns)

    def _as_declared(self) -> "Values":
        own = self._spread()
        if not own.whole or own.domain == own.declared:
            return own
        moved = own._interpolated(*_corners(own.domain, own.declared, own.numbers.device))
        return replace(moved, weights=_weights(own.declared, own.numbers.device).to(own.numbers), whole=True)

    def _interpolated(self, points: Tensor, shares: Tensor) -> "Values":
        known = self.known.flatten(1, -2)[:, points] & (shares != 0)[..., None]

        def total(values: Values) -> Values:
            around = values.numbers.flatten(1, -2)[:, points].where(known, 0.0)
            numbers = (around * shares[..., None].to(around)).sum(-2)
            return Values(numbers, known.any(-2), self.domain, self.declared)

        return self._averaged(total)

    def _averaged(self, total: Callable[["Values"], "Values"]) -> "Values":
        """A weighted sum over the known points, divided by their weight. Angles go the short way round."""

        def summed(numbers: Tensor) -> Values:
            return total(replace(self, numbers=numbers))

        plain = summed(self.numbers) / summed(torch.ones_like(self.numbers))
        if not any(self.turns) or not self.axes:
            return plain
        start, period = self.numbers.new_tensor([turn or (0.0, 0.0) for turn in self.turns]).T
        angular, period = period > 0, period.where(period > 0, 1.0)
        radians = self.numbers * (math.tau / period)
        angles = torch.atan2(summed(radians.sin()).numbers, summed(radians.cos()).numbers) * period / math.tau
        numbers = (start + (angles - start) % period).where(angular, plain.numbers)
        return replace(plain, numbers=numbers, turns=self.turns)

    def _total(self, weights: Tensor | None) -> "Values":
        numbers = self.numbers.where(self.known, 0.0)
        return self._reduced(numbers if weights is None else numbers * weights[..., None], torch.sum)

    def _reduced(self, numbers: Tensor, reduce: Callable[..., Tensor]) -> "Values":
        numbers, known = (x.flatten(1, -2) if self.axes else x[..., None] for x in (numbers, self.known))
        return Values(reduce(numbers, 1), known.any(1), self.domain, self.declared)


def _by_element(operation: Callable[..., Tensor], *operands: Any) -> Values:
    parts = _aligned([each for each in operands if isinstance(each, Values)])
    known = functools.reduce(operator.and_, (part.known for part in parts))
    filled = (part.numbers.where(known, 1.0) for part in parts)
    numbers = operation(*(next(filled) if isinstance(each, Values) else each for each in operands))
    # Two slices may be shifted against each other, and only a wall's points weigh less than the others.
    weights = [part.weights for part in parts if part.weights is not None and part.weights.ndim]
    leader = next((part for part in parts if part.whole), parts[0])
    return Values(
        numbers,
        known,
        leader.domain,
        leader.declared,
        functools.reduce(torch.maximum, weights) if weights else None,
        any(part.whole for part in parts),
    )


def _aligned(parts: Sequence[Values]) -> list[Values]:
    """With as many axes each, so that they broadcast."""
    if len(counts := {part.numbers.shape[-1] for part in parts} - {1}) > 1:
        raise UserError(f"it combines {' channels with '.join(map(str, sorted(counts)))}")
    if len({part.axes for part in parts if part.axes}) > 1:
        parts = [replace(part._as_declared(), whole=False) if part.whole else part for part in parts]
    ones = (slice(None), *[None] * max(len(part.axes) for part in parts))
    return [p if p.axes else replace(p, numbers=p.numbers[ones], known=p.known[ones]) for p in parts]


@functools.lru_cache(maxsize=16)
def _weights(domain: Domain, device: torch.device) -> Tensor:
    return domain.weights().to(device)


@functools.lru_cache(maxsize=16)
def _points(domain: Domain, device: torch.device) -> Tensor:
    return domain.points().to(device)


@functools.lru_cache(maxsize=64)
def _corners(domain: Domain, wanted: Positions | Domain, device: torch.device) -> tuple[Tensor, Tensor]:
    positions = torch.tensor(wanted, dtype=torch.float64) if isinstance(wanted, tuple) else wanted.points()
    if isinstance(wanted, tuple):
        domain.refuse_unknown(positions)
    points, shares = domain.corners(positions)
    return points.to(device), shares.to(device)
