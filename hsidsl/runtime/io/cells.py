"""The numbers and dates in a table's cells, however a spreadsheet or a locale spells them."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import numpy as np

from hsidsl.runtime.io.dates import ISO_DATE

MISSING = re.compile(r"|[-–—?.]|[-+]?nan|<?n/?a>?|null|none|missing|#n/?[av]|#[a-z/0]+[!?]", re.IGNORECASE)
NUMBER = re.compile(
    r"\(?[-+−–]?(?:\d+(?:[.,．'’\s]\d+)*[.,]?|[.,]\d+)(?:[ed][-+−]?\d+)?-?\)?\s?%?|[-+−]?inf(?:inity)?|true|false",
    re.IGNORECASE,
)
GROUPED = {
    ".": re.compile(r"[-+]?(?:\d*|[1-9]\d{0,2}(?:[,'’\s]\d{2,3})*[,'’\s]\d{3})(?:\.\d*)?(?:e[-+]?\d+)?"),
    ",": re.compile(r"[-+]?(?:\d*|[1-9]\d{0,2}(?:[.'’\s]\d{3})+)(?:,\d*)?(?:e[-+]?\d+)?"),
}
WORDS = {"true": 1.0, "false": 0.0}
DAYS = ["%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%m/%y", "%m/%d/%y"]
DAYS += ["%d/%b/%Y", "%d/%b/%y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y"]
HOURS = ("", "/%H:%M", "/%H:%M:%S", "/%I:%M/%p", "/%I:%M:%S/%p")


class Unclear(Exception):
    """A cell that is no number, or could be two. The message is a clause."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


def is_missing(cell: str) -> bool:
    return bool(MISSING.fullmatch(cell))


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and (cell.count(".") != 2 or not re.fullmatch(r"[\d.]+\.\d{4}", cell))


def texts(cells: np.ndarray) -> list[str]:
    return [cell.decode() for cell in cells.tolist()]


def marks_in(cells: np.ndarray) -> set[str]:
    """The decimal mark, if some cell proves it by being a number with one and not with the other."""
    for cell in cells:
        if (b"." in cell or b"," in cell) and len(readings := _readings(_bare(cell.decode())[0])) == 1:
            return set(readings)
    return set()


def numbers(cells: np.ndarray, mark_of_table: Callable[[], str | None]) -> np.ndarray:
    """The values of a column's cells. If it leaves its decimal mark open, it takes the table's."""
    mark = next(iter(marks_in(cells)), None) or mark_of_table()
    if mark == "." and (np.char.find(cells, b"_") < 0).all():  # Python would read 1_0 as ten.
        with suppress(ValueError):
            return np.where(cells == b"", b"nan", cells).astype(float)
    values, bracketed, signed = np.full(len(cells), np.nan), [], False
    for row, cell in enumerate(texts(cells)):
        if not is_missing(cell):
            values[row] = _number(cell, mark, row)
            bracketed += [row] * cell.startswith("(")
            signed |= values[row] < 0 and not cell.startswith("(")
    # Accounts put a negative number in brackets, and programs put any number in them.
    if bracketed and (signed or len(bracketed) == np.count_nonzero(~np.isnan(values))):
        raise Unclear(bracketed[0], "may be negative, as in accounts, or not. Write it without brackets")
    return values


def _number(cell: str, mark: str | None, row: int) -> float:
    text, factor = _bare(cell)
    if text in WORDS or text.lstrip("+-") in ("inf", "infinity"):
        return WORDS[text] if text in WORDS else float(text)
    readings = _readings(text)
    if not readings:
        raise Unclear(row, "is not a number. Leave a cell empty if its value is missing")
    if mark and mark not in readings:
        raise Unclear(row, f"does not have the decimal mark `{mark}` of the other numbers")
    if not mark and len(set(readings.values())) > 1:
        either = " or ".join(f"{value:g}" for value in sorted(readings.values()))
        raise Unclear(
            row, f"may be {either}. Write numbers with no mark for thousands, and separate them by commas"
        )
    return readings[mark or "."] / factor


def _bare(cell: str) -> tuple[str, int]:
    """Without its brackets or per cent sign, and with what to divide it by for them."""
    text = unicodedata.normalize("NFKC", cell).lower()
    text, factor = re.sub(r"(?<=[\d.])d", "e", text).replace("−", "-").replace("–", "-"), 1
    if text.endswith("%"):
        text, factor = text[:-1].rstrip(), 100
    if negative := re.fullmatch(r"\(([^-+].*)\)|([^-+].*)-", text):
        text, factor = negative[1] or negative[2], -factor
    return text, factor


def _readings(text: str) -> dict[str, float]:
    """Its value for each decimal mark with which it is a number."""
    found = {}
    for mark, pattern in GROUPED.items():
        if pattern.fullmatch(text):
            with suppress(ValueError):
                found[mark] = float(re.sub(rf"[^-+\de{mark}]", "", text).replace(",", "."))
    return found


def dates(cells: list[str]) -> np.ndarray | None:
    """None if they are not all dates. Days and months that could be either way round raise."""
    if all(map(ISO_DATE.fullmatch, cells)):
        return np.array(cells)
    spelled, readings = [re.sub(r"[-./,\s]+", "/", cell) for cell in cells], []
    for form in (day + hour for day in DAYS for hour in HOURS):
        with suppress(ValueError):
            readings.append(np.array([datetime.strptime(cell, form) for cell in spelled], "datetime64[s]"))
    ordered = [one for one in readings if (one[1:] >= one[:-1]).all()] or readings
    if any((one != ordered[0]).any() for one in ordered):
        row = int(np.argmax(np.any([one != ordered[0] for one in ordered], 0)))
        raise Unclear(row, "may have its day or its month first. Write dates as 2024-02-01")
    return ordered[0] if ordered else None
