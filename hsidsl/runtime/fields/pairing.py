"""Pairing the frames of fields from different files by their times and the labels of their cases."""

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.coordinates import extent, in_units_of, is_count, turns
from hsidsl.runtime.fields.stamps import NAMES
from hsidsl.runtime.fields.timeline import DAY, JITTER
from hsidsl.runtime.io import Coordinate

Stamps = tuple[Coordinate | None, Coordinate | None]  # each frame's label and time
Codes = tuple[np.ndarray, np.ndarray]  # for the leading frames and the others; equal where they are the same


def partners(leading: Stamps, other: Stamps, lagged: bool) -> np.ndarray | None:
    """For each leading frame, the other's that has its stamps, or -1. None if they cannot tell.

    An error's message is a clause, for the caller to say which fields it is about.
    """
    times = _time_codes(leading[1], other[1], lagged, _numbered_alike(leading[0], other[0]))
    codes = [one for one in (_label_codes(leading[0], other[0], times is not None), times) if one]
    if not codes:
        return None
    count = len(codes[0][0])
    keys = np.unique(np.stack([np.concatenate(one) for one in codes], 1), axis=0, return_inverse=True)[
        1
    ].ravel()
    ours, theirs = keys[:count], keys[count:]
    again = turns(ours), turns(theirs)
    if again[1].any():  # Stamps that come again, as each trajectory's times do, pair in turn.
        if again[0].max() != again[1].max():
            return None
        ours, theirs = ours + again[0] * len(keys), theirs + again[1] * len(keys)
    order = theirs.argsort()
    found = order[theirs.searchsorted(ours, sorter=order).clip(max=len(theirs) - 1)]
    found = np.where(theirs[found] == ours, found, -1)
    if (found < 0).all():
        one, two = (stamps[1] if times else stamps[0] for stamps in (leading, other))
        assert one and two
        raise UserError(f"`{one.name}` runs {extent(one)} in one and {extent(two)} in the other")
    return found


def _numbered_alike(ours: Coordinate | None, theirs: Coordinate | None) -> bool:
    if not (ours and theirs and ours.name == theirs.name == NAMES):
        return False
    return np.array_equal(np.unique(ours.values), np.unique(theirs.values))


def _label_codes(ours: Coordinate | None, theirs: Coordinate | None, timed: bool) -> Codes | None:
    if not (ours and theirs and ours.name == theirs.name and ours.is_text == theirs.is_text):
        return None
    one, two = (np.unique(labels.values) for labels in (ours, theirs))
    if ours.name == NAMES:
        # Names are often numbered apart on purpose, as inputs at t and outputs at t + 1 are.
        shifted = len(one) == len(two) and np.ptp(one - two) < 1e-9
        if timed or shifted or 2 * len(np.intersect1d(one, two)) < min(len(one), len(two)):
            return None
    elif is_count(ours) and is_count(theirs):
        return None
    if not ours.is_text and "f" in (ours.values.dtype.kind, theirs.values.dtype.kind):
        precision = np.float32 if np.float32 in (ours.values.dtype, theirs.values.dtype) else float
        both = np.concatenate([ours.values, in_units_of(ours, theirs)]).astype(precision)
    else:
        both = np.concatenate([ours.values, theirs.values])
    codes = np.unique(both, return_inverse=True)[1]
    return codes[: len(ours.values)], codes[len(ours.values) :]


def _time_codes(
    ours: Coordinate | None, theirs: Coordinate | None, lagged: bool, numbered: bool
) -> Codes | None:
    """`numbered` says that the numbers in the files' names would pair them all."""
    if not (ours and theirs) or bool(ours.calendar) != bool(theirs.calendar):
        return None
    if (ours.name == NAMES) != (theirs.name == NAMES) or (is_count(ours) and is_count(theirs)):
        return None
    values = [ours.values.astype(float), theirs.values if theirs.calendar else in_units_of(ours, theirs)]
    if not all(np.isfinite(own).all() for own in values):
        return None
    if ours.calendar != theirs.calendar:
        values = [by_date(ours), by_date(theirs)]
    (one, our_codes), (two, their_codes) = (np.unique(own, return_inverse=True) for own in values)
    if min(len(one), len(two)) < 2:
        return None
    step = min(np.median(np.diff(one)), np.median(np.diff(two)))
    if len(one) == len(two):
        offsets = two - one
        shifted = np.ptp(offsets) < step / 4
        # One file may stamp a day or a month at its start, and the other in its middle.
        if (abs(offsets) < 0.75 * step).all() or (shifted and ours.name == NAMES):
            return our_codes, their_codes
        if shifted and not lagged:
            raise UserError(
                f"`{ours.name}` runs {extent(ours)} in one and {extent(theirs)} in the other. That may be a "
                "forecast or a slip: `time = [start, stop]` in the fields says which times pair, and "
                "`match = position` in the coupling pairs them as they lie"
            )
    nearest = ((one[1:] + one[:-1]) / 2).searchsorted(two)
    # Times that keep to no step come near one another by chance.
    even = any(np.mean(abs(np.diff(own) / step - 1) <= JITTER) >= 0.5 for own in (one, two))
    near = abs(one[nearest] - two) <= step / (4 if even else 50)
    if numbered and not (even or lagged) and near.mean() < 0.5:
        return None  # They may be when the files were written.
    return our_codes, np.where(near, nearest, len(one) + np.arange(len(two)))[their_codes]


def by_date(times: Coordinate) -> np.ndarray:
    """Seconds in a calendar of twelve months of 31 days, which holds the dates of all others."""
    return np.array(
        [
            ((d.year * 12 + d.month) * 31 + d.day) * DAY + d.hour * 3600 + d.minute * 60 + d.second
            for d in times.dates()
        ]
    )
