"""New inputs for a trained model, read as its training data was and checked before any is used."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.console import note
from hsidsl.runtime.data.forcing import Forcing, Horizon, refuse_to_freeze
from hsidsl.runtime.data.located_readings import read_located
from hsidsl.runtime.data.pairs import Cases, Indices, Store
from hsidsl.runtime.data.sensor_tables import read_tables
from hsidsl.runtime.data.sources import new_meshes, refuse_keyless_twins
from hsidsl.runtime.domains import Grid, Mesh
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.channels import by_field
from hsidsl.runtime.fields.chronology import files_in_order
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.frames import Frames, line_up
from hsidsl.runtime.fields.guard import Refusal, Refusals, judge
from hsidsl.runtime.fields.meshes import Meshes
from hsidsl.runtime.fields.reading import first_time, grid_of, interpolation_notes, read_new
from hsidsl.runtime.fields.records import Source, files_of, find_files, grouped_keys
from hsidsl.runtime.fields.sensors import FixedSensors
from hsidsl.runtime.fields.stamps import common_time
from hsidsl.runtime.io import reading, scratch
from hsidsl.runtime.io.contents import key_pattern
from hsidsl.runtime.io.meshes import CELLS, POINTS
from hsidsl.runtime.io.tables import NUMBERED

MOST_LISTED = 8


@dataclass(frozen=True)
class Inputs:
    side: FieldSet
    cases: Cases
    grid: Grid
    frames: Frames
    refusals: Refusals = field(default_factory=dict)
    forcings: dict[int, Forcing] = field(default_factory=dict)  # by the field's place
    listed: bool = False  # by sensor: in a table, or in the coarse array of a stride

    def __len__(self) -> int:
        return len(self.cases)

    @property
    def columns(self) -> list[Column]:
        return [store.column for store in self.cases.stores]

    def on(self, mesh: Mesh) -> "Inputs":
        """For taking the cases that are on this one."""
        return replace(self, side=self.side.placed(mesh), grid=mesh)

    def take(self, indices: Indices, step: int = 1) -> Tensor:
        """Standardised cases on the CPU, with only the readings that the model was trained to use.

        At a later `step` of a rollout, the forcings have moved on.
        """
        stores, rows = list(self.cases.stores), list(self.cases.rows)
        for place, forcing in self.forcings.items():
            stores[place], rows[place] = forcing.store, forcing.rows_at(step)
        x, side = replace(self.cases, stores=stores, rows=rows).take(indices), self.side
        if not self.grid.placed:  # several meshes, which `on` tells apart
            return x
        if self.listed and self.grid != self.cases.grid:
            assert isinstance(side.observation, FixedSensors)
            return side.masked(side.observation.from_table(x.flatten(1, -2), self.grid), self.grid)
        x = x[:, : self.grid.shape[0]]  # A mesh may be shorter than others.
        if side.sparse or self.grid == side.grid:
            x = side.masked(x, self.grid)
        return side.usable(x, self.grid)


def read_inputs(
    given: str | PathLike[str] | Mapping[str, Any] | np.ndarray | Tensor,
    side: FieldSet,
    horizon: Horizon | None = None,
    others: Sequence[str] = (),
) -> Inputs:
    """From a file or glob, arrays by key, or one array. A fault of the whole raises; a case's is recorded.

    The file may also hold the arrays `others`, which have another use.
    """
    sources = _sources(given, side)
    meshes = new_meshes(_whole(given, sources), [layout.field for layout in side.layouts], side.grid)
    instrumented = side.spaces.instrumented(side) if side.spaces and side.sparse else side
    located = read_located(sources, instrumented)
    tables = None if located else read_tables(sources, instrumented)
    for column, layout in zip(located or (), side.layouts, strict=False):
        column.layout = replace(column.layout, field=replace(column.layout.field, space=layout.field.space))
    columns = (
        located
        or tables
        or read_new(sources, side.layouts, side.grid, sparse=side.sparse, adjust=first_time, meshes=meshes)
    )
    columns = [meshes.numbered(column) for column in tables] if meshes and tables else columns
    by_column = by_field(side.scales, [column.shape[-1] for column in columns])
    stores = [Store(*pair, torch.device("cpu")) for pair in zip(columns, by_column, strict=True)]
    forced = [i for i, c in enumerate(columns) if horizon and c.layout.field.key in horizon.forcings]
    # A forcing's history may go on past the cases, so it does not say how many there are.
    shared = [columns[i] for i in forced if columns[i].is_history]
    frames = files_in_order(line_up([column for column in columns if column not in shared], lagged=False))
    frames = _with_common_start(frames) if side.clock else frames
    grid = meshes.grid if meshes else side.grid
    if tables or not meshes:
        grid = (
            instrumented.grid.resized(max(c.shape[:-1] for c in tables))
            if tables
            else grid_of(columns, side.grid)
        )
    rows = [frames.rows.get(column, frames.sample) for column in columns]
    cases = Cases(
        grid, stores, rows, frames.sample, meshes, meshes.of_frames(frames.rows) if meshes else None
    )
    stride = side.observation.stride if isinstance(side.observation, FixedSensors) else None
    coarse = stride and grid.shape == tuple(-(-n // s) for n, s in zip(side.grid.shape, stride, strict=True))
    whole = meshes.grid if meshes else side.grid
    inputs = Inputs(side, cases, whole if coarse or tables else grid, frames, listed=bool(coarse or tables))
    short: Refusals = {}
    if horizon:
        forcings = {place: _forcing(inputs, place, sources[place], horizon.lag) for place in forced}
        inputs = replace(inputs, forcings=forcings)
        for column in columns:
            if column.layout.field.key in horizon.picked:
                refuse_to_freeze(column, side.grid)
        for place in forced:
            short |= _faults_on_the_way(inputs, place, horizon)

    for text in [
        *_unused_arrays(columns, meshes, others),
        *interpolation_notes(columns),
        *_unused_readings(inputs),
    ]:
        note(text)
    inputs = inputs.on(meshes.grid) if meshes and meshes.grid.placed else inputs
    judged = inputs.grid if inputs.grid.placed else cases.grid
    refusals = judge(inputs.take, len(inputs), side, judged) | short | _incomplete(frames) | _strange(cases)
    return replace(inputs, refusals=refusals)


def _with_common_start(frames: Frames) -> Frames:
    """Trajectories that all start together are still forecast from that time."""
    starts = (common_time(c.parts) for c in frames.rows if c.selection.series and c.layout.labels)
    if frames.times or not (start := next(filter(None, starts), None)):
        return frames
    return replace(frames, times=replace(start, values=start.values.repeat(len(frames))))


def _forcing(inputs: Inputs, place: int, source: Source, lag: int) -> Forcing:
    side, store = inputs.side, inputs.cases.stores[place]
    if store.column.is_history:
        return Forcing.of(store, inputs.frames, None, lag, side.clock)
    (whole,) = read_new([source], [side.layouts[place]], side.grid, meshes=inputs.cases.meshes)
    samples = inputs.frames.rows[store.column]
    return Forcing.of(Store(whole, store.channels, store.device), inputs.frames, samples, lag, side.clock)


def _faults_on_the_way(inputs: Inputs, place: int, horizon: Horizon) -> Refusals:
    """The cases whose forcing runs out, or at some step is one that no case could start with."""
    side, forcing, grid = inputs.side, inputs.forcings[place], inputs.grid
    column, start = forcing.store.column, sum(len(store.channels) for store in inputs.cases.stores[:place])
    steps = range(1, min(horizon.steps, forcing.reach.max(initial=1)) + 1)
    used = np.zeros(len(column), bool)
    for step in steps:
        used[forcing.rows_at(step)] = True
    rows, channels = np.flatnonzero(used), range(start, start + len(forcing.store.channels))
    mask = side.mask_on(grid)

    def take(part: slice) -> Tensor:
        x = column.spread(forcing.store.take(torch.from_numpy(rows[part])), grid)
        return x if mask is None else x.masked_fill(mask[..., channels], math.nan)

    judged = judge(take, len(rows), side, grid, channels, lambda number: column.describe(rows[number]))
    faults = {rows[number]: one.reason for number, one in judged.items()}
    infinite = rows[np.isinf(column.extremes()).any((0, 2))[rows]]
    faults |= {row: f"{column.describe(row)} has infinite values" for row in infinite}
    refusals: Refusals = {}
    for step in steps if faults else ():
        for case in np.flatnonzero(np.isin(at := forcing.rows_at(step), list(faults))).tolist():
            refusals.setdefault(case, Refusal(f"at step {step} of case {case}, {faults[at[case]]}"))
    needed = 1 if column.layout.field.key in horizon.steady else horizon.steps
    short = np.flatnonzero(forcing.reach < needed).tolist()
    return refusals | {case: Refusal(forcing.shortfall(case, horizon.steps)) for case in short}


def _strange(cases: Cases) -> Refusals:
    """The cases whose meshes are unlike those of training."""
    if not (meshes := cases.meshes):
        return {}
    faults = [one != meshes.domain.geometry and meshes.domain.strangeness(one) for one in meshes.distinct]
    cure = "Check its units and its position, or train on meshes like it"
    return {
        case: Refusal(f"the mesh of case {case} is unlike training's: {faults[number]}. {cure}")
        for case, number in enumerate(cases.mesh_numbers(slice(None)).tolist())
        if faults[number]
    }


def _incomplete(frames: Frames) -> Refusals:
    refusals = {}
    for column, rows in frames.rows.items():
        for case in np.flatnonzero(np.isinf(column.extremes()).any((0, 2))[rows]).tolist():
            refusals[case] = Refusal(f"`{column.layout.field.key}` of case {case} has infinite values")
    for column, lacking in frames.unmatched.items():
        stamps = frames.times or frames.labels
        for case in np.flatnonzero(lacking).tolist():
            stamp = f" ({stamps.describe(stamps.values[case])})" if stamps else ""
            refusals[case] = Refusal(f"{column.name} has nothing for case {case}{stamp}")
    return refusals


def _unused_arrays(columns: Sequence[Column], meshes: Meshes | None, others: Sequence[str]) -> Iterator[str]:
    patterns = [key_pattern(column.layout.field.key) for column in columns]
    named = (Meshes.of_space(space.own) for column in columns if (space := column.layout.field.space))
    for own in filter(None, (meshes, *named)):
        patterns += map(key_pattern, filter(None, (*own.domain.keys, POINTS, f"{CELLS}/*/*")))
    offered = {key for column in columns for key in column.neighbours}
    # A table's columns u_1, u_2 and so on are the field `u`.
    keys = {column.layout.field.key for column in columns} | set(others)
    offered -= set(others)
    offered -= {key for key in offered - keys if (found := NUMBERED.fullmatch(key)) and found[1] in keys}
    if unused := list(
        grouped_keys(key for key in offered if not any(one.fullmatch(key) for one in patterns))
    ):
        listed = ", ".join(f"`{key}`" for key in unused[:MOST_LISTED])
        more = f" and {len(unused) - MOST_LISTED:,} more" * (len(unused) > MOST_LISTED)
        taken = ", ".join(dict.fromkeys(f"`{column.layout.field.key}`" for column in columns))
        yield f"the model takes {taken}, and does not use {listed}{more}"


def _unused_readings(inputs: Inputs) -> Iterator[str]:
    side, unused = inputs.side, 0
    step = max(1, scratch.LARGE // 4 // (inputs.grid.size * side.channels))
    for first in range(0, len(inputs), step) if side.sparse and inputs.grid == inputs.cases.grid else ():
        offered, used = (cases.take(slice(first, first + step)) for cases in (inputs.cases, inputs))
        offered = side.spaces.thinned(offered)
        unused += int((used.isnan() & ~offered.isnan()).sum() - (offered.isnan() & ~used.isnan()).sum())
    if unused > 0:
        yield f"{unused:,} readings are unused: the model is for {side.readings} sensors a case"


def _whole(given: Any, sources: list[Source]) -> Source:
    """With any files that no field's key names."""
    return find_files(Path(given).expanduser()) if isinstance(given, str | PathLike) else sources[0]


def _sources(given: Any, side: FieldSet) -> list[Source]:
    fields = [layout.field for layout in side.layouts]
    if isinstance(given, str | PathLike):
        files = find_files(Path(given).expanduser())
        sources: list[Source] = [files_of(files, one.key) for one in fields]
        refuse_keyless_twins(dict(zip(fields, sources, strict=True)))
        return sources
    if not isinstance(given, Mapping):
        if len(keys := {one.key for one in fields}) > 1:
            raise UserError(f"the model takes several fields: give a dictionary with the keys {sorted(keys)}")
        given = {fields[0].key: given}
    with reading("the given arrays"):
        given = {key: np.asarray(item) if isinstance(item, list) else item for key, item in given.items()}
    return [given] * len(fields)
