"""Linear laws that hold to rounding in every training pair, and that the mean and every draw then keep.

They are laws of the physical values, in standard deviations from the mean, whatever the model's transforms.
"""

import base64
import io
import itertools
import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.channels import Channel
from hsidsl.runtime.fields.transforms import Shaped
from hsidsl.runtime.runs import Json

ROUNDS = 12  # of corrections, where bounds stand in their way
NEAREST = 0.1  # a value keeps this share of its distance from a bound
SAME = 1e-5  # standard deviations, within which a result is a fixed value that float32 has rounded


@dataclass(frozen=True)
class Laws:
    """target·x1 = source·x0 + constant, in groups that are each one point or else the whole field."""

    target: Tensor  # (group, law, value)
    source: Tensor
    constant: Tensor  # (group, law)
    mending: Tensor  # (group, value, law), the least change that mends each law and breaks no earlier one
    points: Tensor  # of the groups; none for the whole field

    def grouped(self, z: Tensor) -> Tensor:
        """From (..., point, channel) to (..., group, value)."""
        return z[..., self.points, :] if len(self.points) else z.flatten(-2)[..., None, :]

    def left(self, z: Tensor) -> Tensor:
        return torch.einsum("glv,...gv->...gl", self.target, self.grouped(z))

    def right(self, z: Tensor) -> Tensor:
        return torch.einsum("glv,...gv->...gl", self.source, self.grouped(z)) + self.constant

    def mended(self, z: Tensor, wanted: Tensor, room: Tensor | None) -> Tensor:
        """Each value takes a part of the change in proportion to its `room`. A gap in x0 excuses a law."""
        change = torch.einsum("gvl,...gl->...gv", self.mending, (wanted - self.left(z)).nan_to_num())
        if room is not None:
            shared = change * self.grouped(room)
            change = shared * (change * change).sum(-1, True) / ((change * shared).sum(-1, True) + 1e-30)
        return z.index_add(-2, self.points, change) if len(self.points) else z + change.reshape(z.shape)


@dataclass(frozen=True)
class Invariants:
    source: FieldSet | None
    target: FieldSet
    fixed: Tensor | None = None  # (*grid, channel) in physical units, and NaN where a value is free
    laws: dict[str, Laws] = field(default_factory=dict)  # in the order in which they are mended

    @classmethod
    def of(
        cls, facts: Json, name: str, source: FieldSet | None, target: FieldSet, device: torch.device
    ) -> "Invariants":
        """Of the side `name`."""
        if name not in facts.get("invariants", {}):
            return cls(source, target)
        stored = np.load(io.BytesIO(base64.b64decode(facts["invariants"][name])))
        arrays = {key: torch.tensor(array, device=device) for key, array in stored.items()}
        kinds = dict.fromkeys(key.split(".")[0] for key in arrays if "." in key)
        laws = {kind: Laws(*(arrays[f"{kind}.{part}"] for part in Laws.__annotations__)) for kind in kinds}
        fixed = arrays["fixed"]
        if fixed.ndim == 1 and target.grid.placed:  # Meshes of their own share only a value on the boundary.
            fixed = fixed.where(target.grid.walls()[:, None].to(device), math.nan)
        return cls(source, target, fixed, laws)

    def to_json(self) -> str:
        parts = {f"{kind}.{part}": x for kind, laws in self.laws.items() for part, x in vars(laws).items()}
        assert self.fixed is not None
        np.savez_compressed(
            stored := io.BytesIO(), fixed=self.fixed.numpy(), **{k: x.numpy() for k, x in parts.items()}
        )
        return base64.b64encode(stored.getvalue()).decode()

    def __bool__(self) -> bool:
        return self.fixed is not None

    def kept(self, x: Tensor, given: Tensor) -> Tensor:
        """The nearest to x (case, draw, *grid, channel) that keeps the laws for these inputs."""
        if not (self and x.numel()):
            return x
        source = _in_deviations(self.source, given)[:, None] if self.source and self.laws else None
        wanted = {
            kind: laws.right(source) if source is not None and laws.source.shape[-1] else laws.constant
            for kind, laws in self.laws.items()
        }
        return self._mended(x, wanted)

    def restored(self, widened: Tensor, lawful: Tensor) -> Tensor:
        """Draws that were widened for a doubt. Laws of the whole may be those of familiar inputs alone."""
        if not (self and widened.numel()):
            return widened
        z = _in_deviations(self.target, lawful)
        wanted = {kind: laws.left(z) for kind, laws in self.laws.items() if kind != "whole"}
        return self._mended(self.target.confined(widened), wanted)

    def allowed(self, change: Tensor) -> Tensor:
        """The part of a change (..., *grid, channel), in standard deviations, that breaks no law."""
        if self.fixed is None:
            return change
        z = (change * self.fixed.isnan()).double().flatten(-1 - self.target.grid.ndim, -2)
        for laws in self.laws.values():
            z = laws.mended(z, z.new_zeros(()), None)
        return z.view(change.shape).to(change.dtype) * self.fixed.isnan()

    def fixed_on(self, grid: Grid) -> Tensor | None:
        """On another grid, the points that lie among training points with one and the same fixed value."""
        own = self.target.grid
        if self.fixed is None or grid == own:
            return self.fixed
        values = self.fixed.flatten(0, -2)[own.around(grid).to(self.fixed.device)]
        return values[0].where((values == values[0]).all(0), math.nan)

    def pinned(self, x: Tensor, grid: Grid) -> Tensor:
        """Standardised values on any grid, with the fixed ones in place."""
        if (fixed := self.fixed_on(grid)) is None:
            return x
        fixed = self.target.standardise(fixed)
        return x.where(fixed.isnan(), fixed)

    def exact(self, physical: Tensor, grid: Grid) -> Tensor:
        """Without float32's rounding of the fixed values, which would put a wall at 0 just below it."""
        if (fixed := self.fixed_on(grid)) is None:
            return physical
        fixed = fixed.to(physical.device)
        near = (physical - fixed).abs() <= SAME * scales_of(self.target, physical)[1]
        return fixed.where(near, physical)

    def _mended(self, x: Tensor, wanted: dict[str, Tensor]) -> Tensor:
        target = self.target
        x = self.pinned(x, target.grid)
        if not wanted:
            return x
        z = before = _in_deviations(target, x)
        mean, std = scales_of(target, z)
        limits = [_bounds(channel) for channel in target.physical_scales]
        low, high = (z.new_tensor(limits).T - mean) / std
        bounded = any(map(math.isfinite, itertools.chain(*limits)))
        for kind in list(wanted) * (ROUNDS if bounded else 1):
            if not bounded:
                z = self.laws[kind].mended(z, wanted[kind], None)
                continue
            below, above = (z - low).relu(), (high - z).relu()
            moved = self.laws[kind].mended(z, wanted[kind], below.minimum(above).clamp_max(1))
            z = moved.maximum(z - (1 - NEAREST) * below).minimum(z + (1 - NEAREST) * above)
        # Adding the change leaves a value that has none exactly as it was, as on a bound.
        change = (z - before) * std
        physical = target.physical(x)
        return self.pinned(target.standardise(physical + change.view(physical.shape)), target.grid)


def scales_of(side: FieldSet, like: Tensor) -> Tensor:
    """The mean and the standard deviation of each physical channel."""
    return like.new_tensor([(c.transform.mean, c.transform.std or 1.0) for c in side.physical_scales]).T


def _in_deviations(side: FieldSet, x: Tensor) -> Tensor:
    """(..., point, channel), with 0 where every case lacks a value."""
    physical = side.physical(x if side.mask is None else x.masked_fill(side.mask.to(x.device), 0))
    mean, std = scales_of(side, physical)
    z = (physical - mean) / std
    if side.mask is not None:
        z = z.masked_fill(side.mask[..., [not channel.is_sine for channel in side.scales]].to(x.device), 0)
    return z.flatten(-1 - side.grid.ndim, -2)


def _bounds(channel: Channel) -> tuple[float, float]:
    if not isinstance(transform := channel.transform, Shaped):
        return -math.inf, math.inf
    ends = transform.to_physical(torch.tensor([-math.inf, math.inf], dtype=torch.float64))
    return float(ends[0]), float(ends[1])
