"""Finds a CSV file's header among its first rows, and its separator."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

from streamfm.errors import StreamfmError

_SEPARATORS = ",\t;|"
_MOST_TITLE_LINES = 20
_ROWS_TO_AGREE = 20
_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?|true|false|yes|no", re.IGNORECASE | re.ASCII)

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
