"""Finding the header and the rows of a table in a text file."""

import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hsidsl.runtime.console import note
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io.cells import is_missing, is_number
from hsidsl.runtime.io.conventions import role_by_name
from hsidsl.runtime.io.dates import ISO_DATE
from hsidsl.runtime.io.units import is_unit

Row = tuple[int, list[str]]  # its line's number, and its cells

SAMPLE = 200  # rows, from which the separator and the kinds of column are judged
BATCH = 1 << 16  # cells, after which they are packed, since Python's strings take several times the room
COMMENT = re.compile(r"\s*#(?!N/?[AV]\b|[A-Z/0]+[!?])(.*)", re.DOTALL)
AFTER_NUMBERS = re.compile(r"([-+\d.,;eE\s\[\]]*[\d.\]])\s*" + COMMENT.pattern, re.DOTALL)
CASE = re.compile(r"((case|sample|run|sim(ulation)?)[ _]?)?id|case|sample|run|index", re.IGNORECASE)
SLIP = re.compile(r"(\W{0,2}|[a-z]+ -?)\d+[.,]\d+\D{0,3}|\d{4}-\d\d.*")  # A date is no name either.
SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Rows:
    names: list[str] | None
    units: list[str]
    columns: list[np.ndarray]  # of cells in UTF-8
    numeric: list[bool]
    lines: np.ndarray  # the number of each row's line
    separator: str  # a space for any white space, and empty where there is one column


def read_rows(path: Path) -> Rows:
    text = _text(path)
    stated = re.match(r'"?sep=(.)"?\s*\n', text)
    text = "\n" + text[stated.end() :] if stated else text
    separator = stated[1] if stated else _separator(text)
    rows = _split(text, separator, path)
    sample = list(itertools.islice(rows, SAMPLE))
    filled = [cells for _, cells in sample if any(map(is_number, cells))]
    if not filled:
        raise UserError(f"{path} holds no rows of numbers")
    widths = Counter(map(len, filled))
    width = max(widths, key=lambda one: (widths[one], one))
    body = [cells for cells in filled if len(cells) == width]
    numeric = [_is_numeric(column) for column in zip(*(body[1:] or body), strict=True)]
    if width == 1:
        numeric = [True]
    start = next(
        (i for i, (_, cells) in enumerate(sample) if _is_data(cells, numeric, body[-1])), len(sample)
    )
    above = sample[:start] or _commented_header(text, sample[0][0], separator, width, path)
    names, units = _header([cells for _, cells in above], width, sample[start:], path)
    lines, columns = _columns(itertools.chain(sample[start:], rows), names, width, path)
    if names is None:
        _refuse_lost_header(sample, numeric, path)
    return Rows(names, units, columns, numeric, lines, separator)


def _text(path: Path) -> str:
    content = path.read_bytes()
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a workbook or an archive, and not text. Save the sheet as CSV")
    # Bytes that are not Unicode are taken as Latin-1, in which Western spreadsheets save ° and é.
    encoding = json.detect_encoding(content)
    text = content.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
    text = re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) & 0xFF), text)
    if "\0" in text or (not encoding.startswith("utf-8") and "\ufffd" in text):
        raise UserError(
            f"cannot tell the format of {path}: it is not text, and its suffix is not a known one"
        )
    return re.sub(r"\r+\n?", "\n", text).rstrip("\x1a").replace("\ufeff", "")


def _lines(text: str) -> Iterator[str]:
    """Without comments, and without the brackets of a row that a program printed."""
    for found in re.finditer(r".*\n?", text):
        line = "\n" if found[0].isspace() or found[0].startswith("```") else found[0]
        if "#" in line:
            numbers = AFTER_NUMBERS.fullmatch(line)
            line = "\n" if COMMENT.fullmatch(line) else f"{numbers[1]}\n" if numbers else line
        if line.lstrip()[:1] in ("[", "]") and not re.search(r"[^-−+\d.,;eE\s\[\]]", line):
            line = re.sub(r"[\[\]]", " ", line).strip().rstrip(",") + "\n"
        elif listed := re.fullmatch(r"\s*\(([^()]*(?:,\s|\..*,|,.*,)[^()]*)\),?\s*", line):
            line = line if re.fullmatch(r"\d{1,3}(\.\d{3})+,\d+", listed[1]) else f"{listed[1]}\n"
        yield line


def _separator(text: str) -> str:
    sample = itertools.islice(filter(str.strip, _lines(text)), SAMPLE)
    lines = [re.sub(r'"[^"]*"', "0", line).strip(" \n") for line in sample]
    data = [line for line in lines if any(map(is_number, re.split(r"[\s,;|]+", line)))] or lines
    for separator in "\t;|":
        if 2 * sum(separator in line for line in data) > len(data):
            return separator
    above = lines[: lines.index(data[0])] if data else []
    spaced = [line.split() for line in data]
    if above and "," not in above[-1] and all(is_number(line) or is_missing(line) for line in data):
        names = len(above[-1].split())
        if names == 1 or names != len(spaced[-1]):
            return ""  # Under one name, a comma or a space is part of the number.
    apart = all(len(cells) > 1 and all(map(_is_whole_cell, cells)) for cells in spaced)
    if not apart and any("," in line for line in data):
        return ","
    return " " if 2 * sum(len(cells) > 1 for cells in spaced) > len(spaced) else ""


def _is_whole_cell(cell: str) -> bool:
    return is_number(cell) and cell.count(",") <= 1 and "," not in (cell[0], cell[-1])


def _split(text: str, separator: str, path: Path) -> Iterator[Row]:
    lines = _lines(text)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator or "\x1f", skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip().strip("\u200b") for cell in cells]
            if any(cells) or (cells and not separator):  # pandas writes a lone missing value as "".
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"line {reader.line_num} of {path} has a quotation that never ends") from error


def _is_numeric(cells: tuple[str, ...]) -> bool:
    known = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(map(is_number, known)) >= len(known)


def _is_data(cells: list[str], numeric: list[bool], example: list[str]) -> bool:
    """A header has a word above some column of numbers or dates. A row with a slip in it is no header."""
    if len(cells) != len(numeric):
        return all(is_number(cell) or is_missing(cell) for cell in cells)
    if not cells[0] and cells[1:] == list(map(str, range(len(cells) - 1))):
        return False  # pandas numbers its columns so
    judged = [kind or ISO_DATE.fullmatch(one) for kind, one in zip(numeric, example, strict=True)]
    above = list(itertools.compress(cells, judged))
    words = [cell for cell in above if not (is_number(cell) or is_missing(cell) or SLIP.fullmatch(cell))]
    if not words:
        return bool(set(above) - {"", "-"})  # Dashes alone are the units of pure numbers.
    # Names may be numbers, as years and positions are, but then the words beside them are usual ones.
    usual = all(role_by_name(word) or CASE.fullmatch(word) for word in words)
    return not (usual or all(cell.isdigit() for cell in above if is_number(cell)))


def _commented_header(text: str, first: int, separator: str, width: int, path: Path) -> list[Row]:
    """NumPy writes the header as a comment."""
    before = list(itertools.islice(io.StringIO(text[: 1 << 20]), first - 1))
    comment = COMMENT.fullmatch(before[-1]) if before else None
    rows = list(_split(comment[1], separator or " ", path)) if comment else []
    return [row for row in rows if len(row[1]) == width and not any(map(is_number, row[1]))]


def _header(
    above: list[list[str]], width: int, body: list[Row], path: Path
) -> tuple[list[str] | None, list[str]]:
    """The names and the units. Whatever else stands above the numbers is a title."""
    above = [cells for cells in above if width == 1 or any(cells[1:])]
    units = [""] * width
    if len(above) > 1 and len(above[-1]) == len(above[-2]):
        bare = [cell.strip("[]()") for cell in above[-1]]
        if all(
            one != cell or is_missing(one) or is_unit(one) for one, cell in zip(bare, above[-1], strict=True)
        ):
            units, above = ["" if is_missing(one) else one for one in bare], above[:-1]
    if not above:
        return None, units
    names = above[-1]
    if width == 1 and len(above) > 1 and len(" ".join(above[-2]).split()) == 1:
        raise UserError(
            f"`{names[0]}` in {path} stands under the header `{above[-2][0]}`, and is not a number"
        )
    if len(names) == width - 1 and not any(cells[-1] for _, cells in body):
        names = [*names, ""]
    elif len(names) == width - 1 and [cells[0] for _, cells in body] == [
        str(i + 1) for i in range(len(body))
    ]:
        names = ["", *names]  # R leaves its row numbers without a name.
    if len(names) < width or any(names[width:]):
        raise UserError(
            f"the header of {path} has {len(names)} names, and its rows have {width} cells. "
            "If commas are its decimal marks, separate the cells by semicolons"
        )
    return [" ".join(name.split()) for name in names[:width]], (units + [""] * width)[:width]


def _columns(
    rows: Iterator[Row], names: list[str] | None, width: int, path: Path
) -> tuple[np.ndarray, list[np.ndarray]]:
    lines: list[np.ndarray] = []
    parts: list[list[np.ndarray]] = [[] for _ in range(width)]
    kept = _records(rows, names, width, path)
    while batch := list(itertools.islice(kept, max(BATCH // width, 64))):
        lines.append(np.array([line for line, _ in batch]))
        for part, cells in zip(parts, zip(*(cells for _, cells in batch), strict=True), strict=True):
            part.append(np.array([cell[:200].encode() for cell in cells]))
    if not lines:
        raise UserError(f"{path} holds no rows of numbers")
    return np.concatenate(lines), [np.concatenate(parts.pop(0)) for _ in range(width)]


def _records(rows: Iterator[Row], names: list[str] | None, width: int, path: Path) -> Iterator[Row]:
    """Without the header where files were joined, and without the totals and remarks at the foot."""
    foot: list[Row] = []
    for line, cells in rows:
        remark = not any(cells[1:]) and width > 1 and " " in cells[0] and not re.match(r"\W?\d", cells[0])
        if remark or SUMMARY.fullmatch(next(filter(None, cells), "")):
            foot.append((line, cells))
        elif cells[:width] != names:
            for number, found in (*foot, (line, cells)):
                if len(found) < width or any(found[width:]):
                    raise UserError(
                        f"line {number} of {path} has {len(found)} cells, where others have {width}"
                    )
                yield number, found[:width]
            foot = []
    for line, cells in foot:
        note(f"line {line} of {path}, `{next(filter(None, cells))[:40]}`, is taken for a footer and left out")


def _refuse_lost_header(sample: list[Row], numeric: list[bool], path: Path) -> None:
    """Names that are numbers would be read as a row."""
    first, later = sample[0][1], "".join("".join(cells) for _, cells in sample[1:])
    counted = len(first) > 2 and first == list(map(str, range(len(first)))) and "." in later
    if counted or not all(numeric):
        raise UserError(
            f"line {sample[0][0]} of {path} may be its header or its first row. Give each column a name "
            "that is no number"
        )
