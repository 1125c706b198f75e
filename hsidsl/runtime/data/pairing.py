"""Which frames make pairs: those that are a lag apart in time, have values, and did not diverge."""

from dataclasses import dataclass, replace

import numpy as np

from hsidsl.runtime.data.coupling import Coupling
from hsidsl.runtime.data.splits import pair_starts
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Observe
from hsidsl.runtime.fields.chronology import files_in_order, joined, series_in_order, with_gaps_marked
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.divergence import FEWEST, diverged, may_be_lost
from hsidsl.runtime.fields.frames import Frames, line_up
from hsidsl.runtime.fields.reading import BY_POSITION
from hsidsl.runtime.fields.stamps import NAMES
from hsidsl.runtime.fields.timeline import JITTER, Clock, clock_of
from hsidsl.runtime.io import Coordinate, conversion

Columns = dict[str, list[Column]]  # by side

MOST_NAMED = 5


@dataclass(frozen=True)
class Paired:
    frames: Frames
    starts: np.ndarray  # the frames at which a pair begins
    lag: int  # in frames
    clock: Clock | None  # if the files hold their times
    lost: np.ndarray  # the frames at which the pairs that were left out would have begun
    notes: list[str]


def pair_up(coupling: Coupling, columns: Columns, trained: Clock | None = None) -> dict[str, Paired]:
    """For each side. Test data is paired over the time that the `trained` pairs spanned."""
    lag = coupling.lag or 0
    if coupling.pairing == "paired" or lag or isinstance(coupling.x0, Observe):
        return dict.fromkeys(columns, _paired(columns, lag, trained))
    return {side: _paired({side: own}, lag, trained) for side, own in columns.items()}


def _paired(columns: Columns, lag: int, trained: Clock | None) -> Paired:
    distinct = list(dict.fromkeys(column for own in columns.values() for column in own))
    frames = line_up(distinct, lag > 0)
    notes = [
        f"{lacking.sum():,} that {column.name} has no time or label for are left out"
        for column, lacking in frames.unmatched.items()
        if lacking.any()
    ]
    stated = lag
    frames, lag, clock = in_time(frames, lag, trained, distinct[0])
    gapless = len(pair_starts(frames.sample[~frames.absent], stated))
    possible = pair_starts(frames.sample, lag)
    if (
        spanning := gapless - (whole := (~frames.absent[possible] & ~frames.absent[possible + lag]).sum())
    ) > 0:
        notes.append(f"{spanning:,} pairs that would span a gap in time are left out")
    if not whole:
        raise UserError(
            f"{distinct[0].name} has no two times that are lag = {lag} of its usual steps apart. "
            + BY_POSITION
        )

    blown, named = _diverged(frames, lag)
    frames, starts = replace(frames, absent=frames.absent | blown), possible
    for side, own in columns.items():
        starts = starts[~frames.blank(own)[starts + lag * (side == "x1")]]
        if not len(starts):
            emptiest = max(own, key=lambda column: np.mean(column.blank))
            raise UserError(f"{emptiest.name} has no values: all are NaN or a fill value")
    return Paired(frames, starts, lag, clock, np.setdiff1d(possible, starts), notes + named)


def in_time(
    frames: Frames, lag: int, trained: Clock | None, named: Column
) -> tuple[Frames, int, Clock | None]:
    """The frames in order, with their gaps marked, the lag that spans the `trained` time, and the clock."""
    frames = files_in_order(frames)
    if not lag:
        return frames, lag, None
    frames = series_in_order(frames)
    if not (frames.times and (clock := clock_of(frames.times, frames.sample, lag))):
        return frames, lag, None
    dated, frames = frames.times.name != NAMES, joined(frames, clock)
    clock = _spanning(clock, trained, named) if trained and dated else clock
    return with_gaps_marked(frames, clock), clock.lag, clock if dated else None


def _spanning(clock: Clock, trained: Clock, column: Column) -> Clock:
    """With the lag that spans the trained time."""
    try:
        step = clock.step * conversion(clock.units, trained.units)[0]
    except UserError as error:
        raise UserError(f"the times of {column.name} are not measured as training's were: {error}") from error
    lag = trained.lag * trained.step / step
    if round(lag) < 1 or abs(lag - round(lag)) > max(JITTER, 0.02 * lag):
        own, wanted = (Coordinate("", np.empty(0), trained.units).describe(x) for x in (step, lag * step))
        raise UserError(f"{column.name} has a time step of {own}, but the model steps by {wanted}")
    return replace(clock, lag=round(lag))


def _diverged(frames: Frames, lag: int) -> tuple[np.ndarray, list[str]]:
    """Their frames, and a note. A trajectory goes as a whole, if there are enough to compare it with."""
    case = frames.sample if frames.sample[-1] + 1 >= FEWEST else np.arange(len(frames))
    firsts = np.flatnonzero(np.diff(case, prepend=-1))
    found, named = np.zeros(len(firsts), bool), {}
    for column, rows in frames.rows.items():
        lows, highs = np.where(frames.blank([column])[:, None], np.nan, column.extremes()[:, rows])
        sizes = np.nan_to_num(np.fmax.reduce(np.fmax(highs, -lows), 1), posinf=np.inf)
        infinite = np.maximum.reduceat(sizes, firsts) == np.inf
        if infinite.sum() > may_be_lost(len(firsts)):
            raise UserError(f"{column.name} has infinite values. Remove those cases, or put NaN there")
        # The spec may say that huge values are real.
        heavy = column.layout.field.transform in ("log", "asinh") or column.layout.literal
        own = infinite | (not heavy) & diverged(
            np.fmin.reduceat(lows, firsts), np.fmax.reduceat(highs, firsts), column.selection.scalar
        )
        for index in np.flatnonzero(own & ~found)[:MOST_NAMED]:
            frame = firsts[index] + sizes[case == index].argmax()
            named[index] = f"{column.describe(rows[frame])}, which reaches {sizes[frame]:.2g}"
        found |= own
    if not named:
        return found[case], []
    for column, rows in frames.rows.items():
        column.leave_out(np.setdiff1d(rows[found[case]], rows[~found[case]]))
    listed = [named[index] for index in sorted(named)[:MOST_NAMED]]
    more = f"; and {found.sum() - MOST_NAMED:,} more" * int(found.sum() > MOST_NAMED)
    whole = ", each with its trajectory" * bool(lag and len(firsts) < len(frames))
    cure = " (if real, `transform = asinh` in the field keeps them)"
    return found[case], [f"left out as diverged{whole}: {'; '.join(listed)}{more}{cure}"]
