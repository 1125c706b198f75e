"""The order of files or groups, and their times, as far as the numbers in their names tell."""

import re
from collections.abc import Sequence

import numpy as np

from hsidsl.runtime.io.dates import DIGITS, YEAR, from_digits

# A full stop is a decimal point unless it is one of a chain, as in 1.2.3.
NUMBER = re.compile(r"((?<![0-9]\.)[0-9]+\.[0-9]+(?!\.?[0-9])(?:[eE][-+][0-9]+)?|[0-9]+(?:[eE][-+][0-9]+)?)")
TIME_OF_DAY = r"(?:[-_.T ]([0-9]{2})(?:[-_.:h]?([0-9]{2})(?:[-_.:m]?([0-9]{2}))?)?)?"
# Each way to write a date, with the orders in which its groups may run from the year down to the second.
SEPARATED = r"([0-9]{1,4})([-_./])([0-9]{1,2})\2([0-9]{1,4})"
DATES: dict[str, list[tuple[int, ...]]] = {
    SEPARATED: [(1, 3, 4), (4, 3, 1), (4, 1, 3)],
    SEPARATED + TIME_OF_DAY: [(1, 3, 4, 5, 6, 7), (4, 3, 1, 5, 6, 7), (4, 1, 3, 5, 6, 7)],
    r"([12][0-9]{7})" + TIME_OF_DAY: [(1, 2, 3, 4)],
    f"({DIGITS})": [(1,)],
    f"({YEAR})[-_]([0-9][0-9])": [(1, 2)],
}


def natural_order(name: object) -> list[int | str]:
    """A key by which `run_10` follows `run_9`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(name)))]


def order_of(names: Sequence[str]) -> list[int]:
    """By dates, or else by numbers with their signs and decimals."""
    keys: Sequence = _seconds(names) or _parts(names)
    return sorted(range(len(names)), key=lambda index: keys[index])


def numbers_of(names: Sequence[str], timed: bool) -> np.ndarray | None:
    """The dates, or else the last number that varies, of names in order that differ in nothing but numbers.

    If they are `timed`, a number that only rises is preferred, since a later one may be a job's.
    """
    if seconds := _seconds(names):
        return np.array(seconds)
    parts = _parts(names)
    if len({tuple(own[::2]) for own in parts}) > 1:
        return None
    varying = [place for place in zip(*(own[1::2] for own in parts), strict=True) if len(set(place)) > 1]
    rising = [place for place in varying if timed and (np.diff(np.array(place, float)) > 0).all()]
    return np.array((rising or varying)[-1], float) if varying else None


def _parts(names: Sequence[str]) -> list[list]:
    """Text and numbers by turns."""
    split = [NUMBER.split(name) for name in names]
    unsigned = {(i, own[i].removesuffix("+")) for own in split for i in range(0, len(own) - 1, 2)}
    parts = []
    for own in split:
        read: list = list(own)
        for i in range(0, len(own) - 1, 2):
            # A dash only separates, unless it follows a separator or other names do without it.
            signed = re.search(r"[_=(/ ]-$", own[i]) or (i, own[i][:-1]) in unsigned or not (i or own[i][:-1])
            negative = own[i].endswith("-") and signed
            number = int(own[i + 1]) if own[i + 1].isdigit() else float(own[i + 1])
            read[i : i + 2] = (own[i][:-1], -number) if negative else (own[i].removesuffix("+"), number)
        parts.append(read)
    # Where 1.1 and 1.10 are both there, they are counts.
    distinct = len(set(map(tuple, parts))) == len(set(names))
    return parts if distinct else [natural_order(name) for name in names]


def _seconds(names: Sequence[str]) -> list[float] | None:
    """If the names differ in a date alone. Of day-month and month-day, the right one spans the least time."""
    for pattern, orders in DATES.items():
        whole = re.compile(f"(?<![0-9]){pattern}(?![0-9])")
        found = [dates[-1] for name in names if (dates := list(whole.finditer(name)))]
        rest = {(one.string[: one.start()], one.string[one.end() :]) for one in found}
        if len(found) < len(names) or len(rest) != 1:
            continue
        readings = [
            from_digits("".join(one[at].zfill(2) for at in order if one[at]) for one in found)
            for order in orders
            if all(len(one[order[0]]) >= 4 and one[order[0]][0] != "0" for one in found)
            and all(len(one[at] or "") <= 2 for one in found for at in order[1:])
        ]
        if dates_read := [seconds for seconds in readings if seconds is not None]:
            return min(dates_read, key=np.ptp).tolist()
    return None
