"""The order of files or groups, and their times, as far as the numbers in their names tell."""

import datetime
import re
from collections.abc import Sequence

import numpy as np

# A full stop is a decimal point unless it is one of a chain, as in 1.2.3.
NUMBER = re.compile(r"((?<![0-9]\.)[0-9]+\.[0-9]+(?!\.?[0-9])(?:[eE][-+][0-9]+)?|[0-9]+(?:[eE][-+][0-9]+)?)")
SEPARATED_DATE = re.compile(r"(?<![0-9])([0-9]{1,4})([-_./])([0-9]{1,2})\2([0-9]{1,4})(?![0-9])")
COMPACT_DATE = re.compile(r"(?<![0-9])([12][0-9]{3})()([01][0-9])([0-3][0-9])(?![0-9])")


def natural_order(name: object) -> list[int | str]:
    """A key by which `run_10` follows `run_9`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(name)))]


def order_of(names: Sequence[str]) -> list[int]:
    """By dates, or else by numbers with their signs and decimals."""
    keys: Sequence = _days(names) or _parts(names)
    return sorted(range(len(names)), key=lambda index: keys[index])


def numbers_of(names: Sequence[str]) -> np.ndarray | None:
    """Days, or the last number that varies, if the names differ in nothing but numbers."""
    if days := _days(names):
        return np.array(days, float)
    parts = _parts(names)
    if len({tuple(own[::2]) for own in parts}) > 1:
        return None
    varying = [place for place in zip(*(own[1::2] for own in parts), strict=True) if len(set(place)) > 1]
    return np.array(varying[-1], float) if varying else None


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


def _days(names: Sequence[str]) -> list[int] | None:
    """If the names differ in a date alone. Of day-month and month-day, the right one spans the least time."""
    for pattern in (SEPARATED_DATE, COMPACT_DATE):
        found = [dates[-1] for name in names if (dates := list(pattern.finditer(name)))]
        rest = {(one.string[: one.start()], one.string[one.end() :]) for one in found}
        if len(found) < len(names) or len(rest) != 1:
            continue
        readings = []
        for year, month, day in ((1, 3, 4), (4, 3, 1), (4, 1, 3)):
            try:
                if all(len(one[year]) == 4 and one[year][0] != "0" for one in found):
                    read = [datetime.date(*map(int, one.group(year, month, day))) for one in found]
                    readings.append([date.toordinal() for date in read])
            except ValueError:
                continue
        if readings:
            return min(readings, key=lambda days: max(days) - min(days))
    return None
