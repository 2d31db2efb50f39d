"""The values that a reader found in one record, still as text, chained by the slot that wants each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline
from streamfm.compiled.text import Text
from streamfm.features.kinds.numerals import NUMERAL_GROWTH
from streamfm.limits import MAX_RECORD_BYTES, MAX_VALUES

# A cell's form. A NUMERAL is a number that has other spellings, such as 7.0; plain integers are TEXT.
NULL, TEXT, NUMERAL = range(3)

_CELL = np.dtype([("start", "i8"), ("stop", "i8"), ("limit", "i8"), ("form", "u4"), ("previous", "u4")])


class Cells(NamedTuple):
    """The values found in the current record."""

    cells: NDArray[Any]
    """Cell 0 is a null that ends every chain."""
    latest: NDArray[np.uint32]
    """Each slot's last cell."""
    numeral_room: NDArray[np.uint8]
    """Room for one canonical numeral."""

    @classmethod
    def allocate(cls, slots: int) -> "Cells":
        cells, room = np.empty(MAX_VALUES + 1, _CELL), np.empty(MAX_RECORD_BYTES + NUMERAL_GROWTH, np.uint8)
        start = room.ctypes.data
        cells[0] = start, start, start + len(room), NULL, 0
        return cls(cells, np.zeros(slots, np.uint32), room)


@inline
def clear_cells(found: Cells) -> None:
    for slot in range(len(found.latest)):
        found.latest[slot] = 0


@inline
def empty_slots_after(found: Cells, slot: int) -> int:
    """How many slots after this one are sure to be empty. It looks at four at a time."""
    count = 0
    while slot + count + 4 < len(found.latest):
        at = np.uint64(slot + count)
        one, two, three, four = at + np.uint64(1), at + np.uint64(2), at + np.uint64(3), at + np.uint64(4)
        if found.latest[one] | found.latest[two] | found.latest[three] | found.latest[four]:
            break
        count += 4
    return count


@inline
def put_cell(found: Cells, number: int, slot: int, form: int, text: Text) -> None:
    cell = found.cells[np.uint64(number)]
    cell.start, cell.stop, cell.limit = text
    cell.form = form if text.stop > text.start else NULL
    cell.previous = found.latest[np.uint64(slot)]
    found.latest[np.uint64(slot)] = number


@inline
def cell_text(cell: Any) -> Text:
    return Text(cell.start, cell.stop, cell.limit)
