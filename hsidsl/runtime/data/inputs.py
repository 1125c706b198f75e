"""New inputs for a trained model, read as its training data was and checked before any is used."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.data.pairs import Cases, Indices, Store
from hsidsl.runtime.data.sources import refuse_keyless_twins
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Side
from hsidsl.runtime.fields.channels import by_field
from hsidsl.runtime.fields.chronology import files_in_order
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.frames import line_up
from hsidsl.runtime.fields.guard import refuse_unfamiliar
from hsidsl.runtime.fields.layout import Selection
from hsidsl.runtime.fields.reading import grid_of, read_new
from hsidsl.runtime.fields.records import Record, Source, files_of, find_files, records
from hsidsl.runtime.fields.sensors import FixedSensors
from hsidsl.runtime.io import reading, scratch


@dataclass(frozen=True)
class Inputs:
    side: Side
    cases: Cases
    grid: Grid

    def __len__(self) -> int:
        return len(self.cases)

    def take(self, indices: Indices) -> Tensor:
        """Standardised cases on the CPU, with only the readings that the model was trained to use."""
        x, side = self.cases.take(indices), self.side
        if self.grid != self.cases.grid:  # a table, or the coarse array of a stride
            assert isinstance(side.observation, FixedSensors)
            return side.masked(side.observation.from_table(x.flatten(1, -2), self.grid), self.grid)
        if side.sparse or self.grid == side.grid:
            x = side.masked(x, self.grid)
        return side.observation.usable(x, self.grid)


def read_inputs(given: str | PathLike[str] | Mapping[str, Any] | np.ndarray | Tensor, side: Side) -> Inputs:
    """From a file or glob, arrays by key, or one array. Raises if any case is unlike the training data."""
    sources = _sources(given, side)
    tables = _read_tables(sources, side)
    columns = tables or read_new(sources, side.layouts, side.grid, sparse=side.sparse, narrow=_first_time)
    by_column = by_field(side.scales, [column.shape[-1] for column in columns])
    stores = [Store(*pair, torch.device("cpu")) for pair in zip(columns, by_column, strict=True)]
    frames = files_in_order(line_up(columns, lagged=False))
    grid = side.grid.resized(max(c.shape[:-1] for c in tables)) if tables else grid_of(columns, side.grid)
    cases = Cases(grid, stores, [frames.rows[column] for column in columns], frames.sample)
    stride = side.observation.stride if isinstance(side.observation, FixedSensors) else None
    coarse = stride and grid.shape == tuple(-(-n // s) for n, s in zip(side.grid.shape, stride, strict=True))
    inputs = Inputs(side, cases, side.grid if coarse or tables else grid)

    step, unused = max(1, scratch.LARGE // 4 // (inputs.grid.size * side.channels)), 0
    for first in range(0, len(inputs), step):
        x = inputs.take(slice(first, first + step))
        refuse_unfamiliar(x, side, inputs.grid, first)
        if side.sparse and not tables:
            offered, varying = cases.take(slice(first, first + step)), ~torch.tensor(side.scalar)
            unused += int((~offered.isnan() & varying).sum() - (~x.isnan() & varying).sum())
    if unused > 0:
        print(
            f"note: {unused:,} readings are unused: the model is for {side.readings} sensors a case",
            file=sys.stderr,
        )
    return inputs


def _read_tables(sources: Sequence[Source], side: Side) -> list[Column] | None:
    """The fields, if they are given with a column for each sensor. The sensors then lie along x."""
    fixed = side.observation if isinstance(side.observation, FixedSensors) else None
    if side.readings is None or (fixed and fixed.stride):
        return None
    count = len(fixed.positions) if fixed else side.readings
    grid, layouts = (count, *[1] * (side.grid.ndim - 1)), list(side.layouts)
    for i, layout in enumerate(side.layouts):
        if any(layout.stored):
            shape, channel = next(records(sources[i], layout.field.key)).array.shape, layout.channels > 1
            row, whole = ((*sizes, *[layout.channels] * channel) for sizes in ([count], side.grid.shape))
            if row not in (shape, shape[1:]) or whole in (shape, shape[1:]):
                return None
            field = replace(layout.field, time=None, stride=None, slice=None)
            axes, stored = ("sample", "x", *["channel"] * channel), (count, *[0] * len(grid[1:]))
            labels = layout.labels and replace(layout.labels, space=(None,) * len(grid), corners=())
            layouts[i] = replace(
                layout, field=field, axes=axes, stored=stored, series=False, dims=None, labels=labels
            )
    columns = read_new(sources, layouts, side.grid.resized(grid), narrow=_first_time)
    if fixed:
        return columns
    if any(column.gappy or any(column.blank) for column in columns):
        return None
    raise UserError(
        f"{columns[0].name} seems to list {count} readings a case, but not where they were taken. Put them "
        f"in an array (case, {', '.join(map(str, side.grid.shape))}), with NaN at the points not read"
    )


def _sources(given: Any, side: Side) -> list[Source]:
    fields = [layout.field for layout in side.layouts]
    if isinstance(given, str | PathLike):
        files = find_files(Path(given).expanduser())
        sources: list[Source] = [files_of(files, field.key) for field in fields]
        refuse_keyless_twins(dict(zip(fields, sources, strict=True)))
        return sources
    if not isinstance(given, Mapping):
        if len(keys := {field.key for field in fields}) > 1:
            raise UserError(f"the model takes several fields: give a dictionary with the keys {sorted(keys)}")
        given = {fields[0].key: given}
    with reading("the given arrays"):
        given = {key: np.asarray(item) if isinstance(item, list) else item for key, item in given.items()}
    return [given] * len(fields)


def _first_time(selection: Selection, record: Record) -> Selection:
    """A set of trajectories gives their initial states. A single history gives all its frames."""
    if not (selection.series and (record.grouped or "sample" in selection.axes)):
        return selection
    kept = zip(selection.axes, selection.ranges, strict=True)
    return replace(selection, ranges=tuple(times[:1] if axis == "time" else times for axis, times in kept))
