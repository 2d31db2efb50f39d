"""Tells each CSV column's decimal mark from the first rows, and writes its numbers as 1234.5."""

import re
from collections.abc import Sequence

import pyarrow as pa

from streamfm.errors import StreamfmError

# By decimal mark, what may stand between thousands. A plain space may not, since it also separates ids in a list.
_GROUP_MARKS = {".": "[,'\xa0\u202f\u2019]", ",": "[.'\xa0\u202f\u2019]"}
_NUMBERS = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)(?:[{mark}]\d+)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    for mark, group in _GROUP_MARKS.items()
}
_PATTERNS = {mark: re.compile(number, re.ASCII) for mark, number in _NUMBERS.items()}
_NOT_AVAILABLE = {"", "na", "n/a", "nan", "null", "none"}
_LIST = re.compile(r"\d+(,\d+){2,}")


def decimal_marks(name: str, names: Sequence[str], rows: Sequence[Sequence[str]], named: str | None) -> dict[str, str]:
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
