"""Times in any of CF's units and calendars, as seconds since one origin."""

import datetime
import re
import warnings
from collections.abc import Iterable

import numpy as np

from hsidsl.runtime.io.labels import DATE_UNITS

ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T _]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?)?\s*(Z|UTC|[+-]\d\d(:?\d\d)?)?")
SINCE = re.compile(r"\s+(since|after|from|ref|@)\s+(?=-?\d+-\d)", re.IGNORECASE)  # UDUNITS allows them all.
YEAR = "(?:1[89]|2[0-2])[0-9]{2}"  # where four digits may as well be anything else
DIGITS = YEAR + "(?:[0-9]{2}){1,5}"  # a year, a month, and perhaps on down to a second
REAL_WORLD = ("standard", "gregorian", "proleptic_gregorian", "julian")


def as_seconds(values: np.ndarray, units: str | None, calendar: str | None) -> tuple[np.ndarray, str] | None:
    """The values in `DATE_UNITS` with their calendar, or None if they are not dates."""
    first = values.flat[0] if values.size else None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy warns of time zones, and cftime of the year 0.
            if values.dtype.kind == "U" and first and all(map(ISO_DATE.fullmatch, values.flat)):
                values = np.vectorize(_iso, ["datetime64[us]"])(values)
            if values.dtype.kind == "M":
                since = values.astype("datetime64[us]") - np.datetime64(0, "us")
                return np.asarray(since / np.timedelta64(1, "s")), "standard"
            if hasattr(first, "calendar"):
                return _from_dates(values)
            if values.dtype.kind in "iuf" and units and SINCE.search(units):
                units = SINCE.sub(" since ", units)
                return _from_numbers(values.astype(float), units, (calendar or "standard").lower())
    except (ValueError, OverflowError, TypeError):
        pass  # Such as months in a calendar whose months differ in length. They stay plain numbers.
    return None


def from_digits(stamps: Iterable[str]) -> np.ndarray | None:
    """In `DATE_UNITS`, if all are dates such as 200101 or 2001012518."""
    seconds = []
    for stamp in stamps:
        day, hour, minute, second = (
            int(stamp[at : at + 2] or (1 if at == 6 else 0)) for at in range(6, 14, 2)
        )
        try:
            date = datetime.datetime(int(stamp[:4]), int(stamp[4:6]), day, hour, minute, second)
        except ValueError:
            return None
        seconds.append((date - datetime.datetime(1970, 1, 1)).total_seconds())
    return np.array(seconds)


def spelled_out(times: np.ndarray, units: str | None) -> tuple[np.ndarray, str] | None:
    """As `as_seconds`, for times whose digits are dates. CDO writes the time of day as their fraction."""
    said = units is not None and re.search("yyyy_?mm|%Y%m", units, re.IGNORECASE)
    # With no units, a lone number or a few may be dates by chance.
    if times.dtype.kind not in "iuf" or not (said or (units is None and times.size >= 12)):
        return None
    stamps = [f"{whole:.0f}" for whole in np.floor(times).flat]
    if not all(re.fullmatch(DIGITS, one) for one in stamps) or (seconds := from_digits(stamps)) is None:
        return None
    fraction = (times % 1).astype(float)
    if fraction.any() and set(map(len, stamps)) != {8}:
        return None
    return np.asarray(seconds.reshape(times.shape) + (86400 * fraction).round()), "standard"


def _iso(text: str) -> np.datetime64:
    return np.datetime64(text.replace("_", "T").removesuffix("UTC").strip(), "us")


def _from_numbers(values: np.ndarray, units: str, calendar: str) -> tuple[np.ndarray, str]:
    import cftime

    # Each unit has a fixed length, so two dates give all the others.
    dates = cftime.num2date([0, 1], units, calendar)
    (origin, _), calendar = _from_dates(dates)
    return np.asarray(origin + values * (dates[1] - dates[0]).total_seconds()), calendar


def _from_dates(dates: np.ndarray) -> tuple[np.ndarray, str]:
    import cftime

    own, year_zero = dates.flat[0].calendar, dates.flat[0].has_year_zero
    if own in REAL_WORLD:
        origin = cftime.datetime(1970, 1, 1, calendar="standard").change_calendar(own, year_zero)
    else:
        origin = cftime.num2date(0, DATE_UNITS, own, has_year_zero=year_zero)
    seconds = [(date - origin).total_seconds() for date in dates.flat]
    return np.reshape(seconds, dates.shape), "standard" if own in REAL_WORLD else own
