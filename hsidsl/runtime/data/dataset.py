"""From a coupling to its three sets of pairs: read, line up, split, and fit on the training part alone."""

from dataclasses import dataclass, replace
from hashlib import sha256

import numpy as np
import torch

from hsidsl.runtime.data.coupling import Coupling
from hsidsl.runtime.data.fitting import fit_field_set
from hsidsl.runtime.data.pairing import Columns, Paired, pair_up
from hsidsl.runtime.data.pairs import Cases, Pairs, Store
from hsidsl.runtime.data.sources import find_meshes, find_sources, test_meshes, with_named_meshes
from hsidsl.runtime.data.splits import split_pairs
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, FieldSet, Observe
from hsidsl.runtime.fields.channel_fitting import fit_channels
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.meshes import Meshes
from hsidsl.runtime.fields.placing import coordinates_of
from hsidsl.runtime.fields.reading import grid_of, interpolation_notes, read_first, read_new

LITERAL = "literal:"  # begins the digest of data that were read as `fields/literal.py` says


@dataclass(frozen=True)
class Dataset:
    train: Pairs
    validation: Pairs
    test: Pairs
    sides: dict[str, FieldSet]
    split: str  # in words
    test_is_held_out: bool = True  # from the training data, and not read from files of its own

    @property
    def digest(self) -> str:
        """Of all that training sees, which leaves out the test cases."""
        literal = self.sides["x1"].layouts[0].literal
        return LITERAL * literal + sha256((self.train.digest + self.validation.digest).encode()).hexdigest()


def load(
    coupling: Coupling,
    grid: Grid,
    device: torch.device | str = "cpu",
    literal: bool = False,
    test_came_later: bool = False,
) -> Dataset:
    """If `test_came_later` than training, the data are split as they were without it."""
    lag, device = coupling.lag or 0, torch.device(device)
    coupling, grid = with_named_meshes(coupling, grid)
    fields = {side: [replace(f, noise=0.0) for f in own] for side, own in coupling.fields.items()}
    sources, test_sources = find_sources(coupling, dict.fromkeys(sum(fields.values(), [])), grid)
    meshes = find_meshes(coupling, grid)
    grid = meshes.domain if meshes else grid
    read: dict[Field, Column] = {}
    for field, source in sources.items():
        labelled, before = coupling.match == "labels", list(read.values())
        read[field] = read_first(
            source, replace(field, data=None), grid, lag > 0, labelled, before, literal, meshes
        )
    if lag:
        _find_time(read)
    columns = {side: [read[field] for field in own] for side, own in fields.items()}
    paired = pair_up(coupling, columns)
    coordinates = coordinates_of([column.layout for column in (*columns["x1"], *read.values())], grid)
    grid = grid.located(coordinates)

    times_are_cases = not lag and any(column.selection.series for column in read.values())
    mix = any(map(_is_parameter, read.values())) and not times_are_cases
    tested = bool(test_sources) and not test_came_later
    splits = {
        side: split_pairs(own.starts, own.frames.sample, lag, coupling.split, tested, mix, own.lost)
        for side, own in paired.items()
    }
    parts = [{side: splits[side].parts[part] for side in columns} for part in range(3)]

    stores, masks = {}, {}
    for column in read.values():
        readers = [side for side in columns if column in columns[side]]
        used = [paired[side].frames.rows[column][parts[0][side] + lag * (side == "x1")] for side in readers]
        channels, masks[column] = fit_channels(column, np.unique(np.concatenate(used)))
        stores[column] = Store(column, channels, device)
    train, validation, test = (_pairs(grid, columns, stores, paired, part, meshes) for part in parts)
    sides, clock = {}, paired["x1"].clock
    for side, own in coupling.fields.items():
        observe = coupling.x0 if side == "x0" and isinstance(coupling.x0, Observe) else None
        held_out = [validation.sides[side], test.sides[side]]
        fitted = fit_field_set(
            train.sides[side], own, observe, [masks[column] for column in columns[side]], held_out
        )
        sides[side] = replace(fitted, clock=clock and replace(clock, lag=lag if side == "x0" else -lag))
    description = [splits["x1"].description, *_notes(paired, list(read.values())), *grid.assumed(coordinates)]

    if test_sources:
        layouts = [column.layout for column in read.values()]
        meshes = test_meshes(coupling, grid)
        found = read_new([test_sources[f] for f in read], layouts, grid, lag > 0, meshes=meshes)
        new = dict(zip(read, found, strict=True))
        stores = {new[field]: Store(new[field], stores[read[field]].channels, device) for field in read}
        columns = {side: [new[field] for field in own] for side, own in fields.items()}
        paired = pair_up(coupling, columns, clock)
        for field in fields["x0"] if "x0" in sides and not sides["x0"].gappy else ():
            if new[field].gappy:
                raise UserError(f"{new[field].name} has missing values, but the training data has none")
        starts = {side: own.starts for side, own in paired.items()}
        test = _pairs(
            meshes.grid if meshes else grid_of(found, grid), columns, stores, paired, starts, meshes
        )
        description += [
            f"{len(test):,} test pairs from data of their own",
            *_notes(paired, list(new.values())),
        ]
    return Dataset(train, validation, test, sides, "; ".join(description), not test_sources)


def load_as_trained(coupling: Coupling, grid: Grid, device: torch.device, digest: str | None) -> Dataset:
    """For a run that may have begun, on data of this digest. It goes on reading them as it did."""
    literal = bool(digest and digest.startswith(LITERAL))
    coupling = replace(coupling, match="position") if literal else coupling
    found = load(coupling, grid, device, literal)
    if digest and found.digest != digest and coupling.test:
        found = load(coupling, grid, device, literal, test_came_later=True)
    return replace(found, split=found.split + "; read without labels, as when this run began" * literal)


def _notes(paired: dict[str, Paired], columns: list[Column]) -> list[str]:
    return [
        *dict.fromkeys(note for own in paired.values() for note in own.notes),
        *interpolation_notes(columns),
    ]


def _is_parameter(column: Column) -> bool:
    """One number for each sample, or for each of several files or groups."""
    selection = column.selection
    return selection.scalar and ("sample" in selection.axes or len(column.counts) == len(column) > 1)


def _find_time(columns: dict[Field, Column]) -> None:
    """With a lag, a lone leading axis that nobody named is time, and failing that each file is one."""
    if not any(column.selection.series for column in columns.values()):
        plain = [column for field, column in columns.items() if field.time is None]
        unnamed = [c for c in plain if c.layout.field.axes is None and "sample" in c.layout.axes]
        unnamed = unnamed or [c for c in plain if "sample" not in c.layout.axes and len(c.parts) > 1]
        if not unnamed:
            raise UserError("`lag` needs a field with several times: name `time` in its `axes`")
        for column in unnamed:
            column.make_series()


def _pairs(
    grid: Grid,
    columns: Columns,
    stores: dict[Column, Store],
    paired: dict[str, Paired],
    starts: dict[str, np.ndarray],
    meshes: Meshes | None,
) -> Pairs:
    lag = paired["x1"].lag

    def cases(side: str) -> Cases:
        own, rows = columns[side], paired[side].frames.rows
        chosen = starts[side] + lag * (side == "x1")
        numbers = meshes.of_frames(rows) if meshes else None
        if numbers is not None and len(moved := np.flatnonzero(numbers[chosen] != numbers[starts[side]])):
            place = own[0].describe(rows[own[0]][chosen[moved[0]]])
            raise UserError(f"{place} is on another mesh than the time before it. A trajectory must keep one")
        return Cases(grid, [stores[c] for c in own], [rows[c] for c in own], chosen, meshes, numbers)

    return Pairs({side: cases(side) for side in columns}, lag)
