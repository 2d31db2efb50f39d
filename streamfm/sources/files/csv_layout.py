"""Tells a CSV file's separator, header and decimal marks from its first rows, and writes its numbers as 1234.5."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

import pyarrow as pa

from streamfm.errors import StreamfmError

_SEPARATORS = ",\t;|"
_MOST_TITLE_LINES = 20
_ROWS_TO_AGREE = 20
_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?|true|false|yes|no", re.IGNORECASE | re.ASCII)

# By decimal mark, what may stand between thousands. A plain space may not, since it also separates ids in a list.
_GROUP_MARKS = {".": "[,'\xa0\u202f\u2019]", ",": "[.'\xa0\u202f\u2019]"}
_NUMBERS = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)(?:[{mark}]\d+)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    for mark, group in _GROUP_MARKS.items()
}
_PATTERNS = {mark: re.compile(number, re.ASCII) for mark, number in _NUMBERS.items()}
_NOT_AVAILABLE = {"", "na", "n/a", "nan", "null", "none"}
_LIST = re.compile(r"\d+(,\d+){2,}")

Rows = list[list[str]]


def separator_of(line: str) -> str:
    return max(_SEPARATORS, key=re.sub(r'"[^"]*"', "", line).count)


def rows_of(lines: Sequence[str], separator: str) -> Rows:
    """Those that are not blank, up to the first that cannot be read."""
    rows = []
    with suppress(csv.Error):
        for row in csv.reader(lines, delimiter=separator):
            rows.append([cell.strip() for cell in row])
    return [row for row in rows if any(row)]


def title_lines(lines: Sequence[str], separator: str | None) -> int:
    """How many lines come before a header that is as wide as the rows below it. They must be far narrower."""
    widest = 0
    for count, line in enumerate(lines[:_MOST_TITLE_LINES]):
        mark = separator or separator_of(line)
        if not rows_of([line], mark):
            continue
        first, *below = rows_of(lines[count : count + _ROWS_TO_AGREE], mark) or [[]]
        names = [cell for cell in first if cell]
        fits = len(first) > 1 and 2 * sum(len(row) == len(first) for row in below) >= max(len(below), 1)
        if fits and len(names) > len(first) / 2:
            is_header = len(set(names)) == len(names) and sum(map(_is_value, names)) <= (len(names) - 1) // 4
            is_header &= not any(name and name == cell for row in below for name, cell in zip(first, row, strict=False))
            return count if is_header and widest < len(names) and widest <= max(len(names) / 2, 2) else 0
        widest = max(widest, 0 if line.startswith("#") else len(names))
    return 0


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def has_header(name: str, rows: Rows) -> bool:
    """A word above numbers is a name. Without any, a first row that recurs down its columns is data."""
    first, *below = rows
    columns = list(zip_longest(*(row for row in below if len(row) == len(first))))
    tops = [top for top, cells in zip(first, columns, strict=False) if top and _holds_values(cells)]
    if not tops or not all(map(_is_value, tops)):
        return True
    is_counting = any(first == [str(start + place) for place in range(len(first))] for start in (0, 1))
    if is_counting and len(first) > 3:  # as pandas names columns that have no names
        return True
    if not is_counting and any(top and top in cells for top, cells in zip(first, columns, strict=True)):
        return False
    raise StreamfmError(f"{name} has {tops[0]!r} in its first row, which may be data: pass --header or --no-header")


def _holds_values(cells: Sequence[str]) -> bool:
    """Nearly all, since some hexadecimal ids are all digits."""
    filled = [cell for cell in cells if cell]
    return sum(map(_is_value, filled)) > 0.9 * len(filled)


def decimal_marks(name: str, names: Sequence[str], rows: Rows, named: str | None) -> dict[str, str]:
    """For the columns that hold numbers, or nothing yet. One whose own cells do not tell goes by the others."""
    columns = {
        column: [row[place] for row in rows if row[place].lower() not in _NOT_AVAILABLE]
        for place, column in enumerate(names)
    }
    shown = {column: marks for column, cells in columns.items() if column and (marks := _marks_in(cells)) is not None}
    in_file, chosen = set[str]().union(*shown.values()), {}
    for column, own in shown.items():
        if len(choices := {named} if named else own or in_file) == 1:
            chosen[column] = min(choices)
        elif ambiguous := [cell for cell in columns[column] if "," in cell and len(_possible_marks(cell)) > 1]:
            raise StreamfmError(
                f"{name} has {ambiguous[0]!r} in the column {column!r}: pass --decimal , if that comma is the "
                "decimal mark, or --decimal . if it marks thousands"
            )
    return chosen


def _possible_marks(cell: str) -> list[str]:
    return [mark for mark, number in _PATTERNS.items() if number.fullmatch(cell)]


def _marks_in(cells: list[str]) -> set[str] | None:
    """The marks that some cell must have, or None if the cells are not numbers."""
    possible = {cell: _possible_marks(cell) for cell in set(cells)}
    others = [cell for cell in cells if not possible[cell]]
    if len(others) > 0.1 * len(cells) or any(map(_LIST.fullmatch, others)):
        return None
    # Only a mark that is there counts, since 192.168.100.200 says nothing about commas.
    marks = {each[0] for cell, each in possible.items() if len(each) == 1 and each[0] in cell}
    # Among mostly whole numbers, 39,68 may as well be two ids.
    is_common = 2 * sum("," in cell for cell in cells) > sum(cell != "0" for cell in cells)
    return marks if is_common else marks - {","}


def normalized(cells: pa.Array, mark: str) -> pa.Array:
    """The texts, with each number written as 1234.5. Other cells stay as they are."""
    from pyarrow import compute

    text = cells.buffers()[2].to_pybytes()
    if text.isascii() and not any(sign in text for sign in (b",'." if mark == "," else b",'")):
        return cells
    plain = compute.replace_substring(compute.replace_substring_regex(cells, _GROUP_MARKS[mark], ""), ",", ".")
    return compute.if_else(compute.match_substring_regex(cells, f"^{_NUMBERS[mark]}$"), plain, cells)
