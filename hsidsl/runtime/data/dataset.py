"""From a coupling to its three sets of pairs: read, line up, split, and fit on the training part alone."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from hashlib import sha256

import numpy as np
import torch

from hsidsl.runtime.data.coupling import Coupling
from hsidsl.runtime.data.fitting import fit_side
from hsidsl.runtime.data.inputs import grid_of
from hsidsl.runtime.data.pairs import Cases, Pairs, Store
from hsidsl.runtime.data.sources import find_sources
from hsidsl.runtime.data.splits import pair_starts, split_pairs
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, Observe, Side
from hsidsl.runtime.fields.channel_fitting import fit_channels
from hsidsl.runtime.fields.column import Column, read_first, read_new
from hsidsl.runtime.fields.frames import Frames, line_up

Columns = dict[str, list[Column]]  # by side


@dataclass(frozen=True)
class Dataset:
    train: Pairs
    validation: Pairs
    test: Pairs
    sides: dict[str, Side]
    split: str  # in words

    @property
    def digest(self) -> str:
        """Of all that training sees, which leaves out the test cases."""
        return sha256((self.train.digest + self.validation.digest).encode()).hexdigest()


def load(coupling: Coupling, grid: Grid, device: torch.device | str = "cpu") -> Dataset:
    lag, device = coupling.lag or 0, torch.device(device)
    fields = {side: [replace(f, noise=0.0) for f in own] for side, own in coupling.fields.items()}
    sources, test_sources = find_sources(coupling, _distinct(fields), grid)
    read = {f: read_first(sources[f], replace(f, data=None), grid.array_shape, lag > 0) for f in sources}
    if lag:
        _find_time(read)
    columns = {side: [read[field] for field in own] for side, own in fields.items()}
    frames, starts = _pair_up(coupling, columns)

    times_are_cases = not lag and any(column.selection.series for column in read.values())
    mix = any(map(_is_parameter, read.values())) and not times_are_cases
    splits = {
        side: split_pairs(starts[side], frames[side].sample, lag, coupling.split, bool(test_sources), mix)
        for side in columns
    }
    parts = [{side: splits[side].parts[part] for side in columns} for part in range(3)]

    stores, masks = {}, {}
    for column in read.values():
        readers = [side for side in columns if column in columns[side]]
        used = [frames[side].rows[column][parts[0][side] + lag * (side == "x1")] for side in readers]
        channels, masks[column] = fit_channels(column, np.unique(np.concatenate(used)))
        stores[column] = Store(column, channels, device)
    train, validation, test = (_pairs(grid, columns, stores, frames, part, lag) for part in parts)
    sides = {}
    for side, own in coupling.fields.items():
        observe = coupling.x0 if side == "x0" and isinstance(coupling.x0, Observe) else None
        sides[side] = fit_side(train.sides[side], own, observe, [masks[column] for column in columns[side]])
    description = splits["x1"].description

    if test_sources:
        new = {f: read_new(test_sources[f], read[f].layout, grid.shape, need_time=lag > 0) for f in read}
        stores = {new[field]: Store(new[field], stores[read[field]].channels, device) for field in read}
        columns = {side: [new[field] for field in own] for side, own in fields.items()}
        for field in fields["x0"] if "x0" in sides and not sides["x0"].gappy else ():
            if new[field].gappy:
                raise UserError(f"{new[field].name} has missing values, but the training data has none")
        test = _pairs(grid_of(list(new.values()), grid), columns, stores, *_pair_up(coupling, columns), lag)
        description += f"; {len(test):,} test pairs from data of their own"
    return Dataset(train, validation, test, sides, description)


def _distinct(by_side: dict[str, list[Field]]) -> Iterable[Field]:
    return dict.fromkeys(field for fields in by_side.values() for field in fields)


def _is_parameter(column: Column) -> bool:
    """One number for each sample, or for each of several files or groups."""
    selection = column.selection
    return selection.scalar and ("sample" in selection.axes or len(column.counts) == len(column) > 1)


def _find_time(columns: dict[Field, Column]) -> None:
    """With a lag, a lone leading axis that nobody named is time."""
    if not any(column.selection.series for column in columns.values()):
        unnamed = [
            c for f, c in columns.items() if f.axes is None and f.time is None and "sample" in c.layout.axes
        ]
        if not unnamed:
            raise UserError("`lag` needs a field with several times: name `time` in its `axes`")
        for column in unnamed:
            column.make_series()


def _pair_up(coupling: Coupling, columns: Columns) -> tuple[dict[str, Frames], dict[str, np.ndarray]]:
    """Each side's frames, and those at which a pair begins, but for pairs with a wholly missing field."""
    lag = coupling.lag or 0
    together = coupling.pairing == "paired" or lag or isinstance(coupling.x0, Observe)
    frames, starts = {}, {}
    for group in [list(columns)] if together else [[side] for side in columns]:
        lined = line_up([column for side in group for column in columns[side]], lag > 0)
        kept = pair_starts(lined.sample, lag)
        for side in group:
            kept = kept[~lined.blank(columns[side])[kept + lag * (side == "x1")]]
            if not len(kept):
                emptiest = max(columns[side], key=lambda column: np.mean(column.blank))
                raise UserError(f"{emptiest.name} has no values: all are NaN or a fill value")
        for side in group:
            frames[side], starts[side] = lined, kept
    return frames, starts


def _pairs(
    grid: Grid,
    columns: Columns,
    stores: dict[Column, Store],
    frames: dict[str, Frames],
    starts: dict[str, np.ndarray],
    lag: int,
) -> Pairs:
    def cases(side: str) -> Cases:
        own, rows = columns[side], frames[side].rows
        chosen = starts[side] + lag * (side == "x1")
        return Cases(grid, [stores[column] for column in own], [rows[column] for column in own], chosen)

    return Pairs({side: cases(side) for side in columns}, lag)
