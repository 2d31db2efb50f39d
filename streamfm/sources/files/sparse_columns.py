"""Gathers slices of a text into the columns of a table."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel
from streamfm.compiled.raw import WINDOW, address, poke, poke_window, warm, window
from streamfm.compiled.text import SPACE

# Going along rows touches too many columns at once for the processor to fetch ahead by itself, by this many bytes.
PREFETCH = 192

Ints = NDArray[np.int64]

_SLICE = np.dtype([("start", "i8"), ("size", "u4"), ("column", "u4")])


class Slices(NamedTuple):
    """Slices of the text, by address and in order of rows, each of which belongs in one cell."""

    slices: NDArray[Any]
    row_ends: Ints
    """The count of slices at the end of each row."""
    room: Ints
    """The most bytes that each column can need."""

    @classmethod
    def allocate(cls, slices: int, rows: int, columns: int) -> "Slices":
        return cls(np.empty(slices + 1, _SLICE), np.zeros(rows, np.int64), np.zeros(columns, np.int64))

    def columns(self, text: NDArray[np.uint8], count: int) -> list[pa.Array]:
        """The first `count`, which must hold all the slices. Those of one cell are joined with spaces."""
        rows, bases = len(self.row_ends), np.append(0, np.cumsum(self.room[:count] + WINDOW))
        out, offsets = np.empty(bases[-1], np.uint8), np.empty((count, rows + 1), np.int64)
        offsets[:, 0] = sizes = np.zeros(count, np.int64)
        _gather(self.slices, self.row_ends, text.ctypes.data + len(text), out, bases, offsets, sizes)
        cells, kind = pa.py_buffer(out), pa.large_binary()
        return [
            pa.Array.from_buffers(kind, rows, [None, pa.py_buffer(bounds), cells.slice(base, size)])
            for bounds, base, size in zip(offsets, bases.tolist(), sizes.tolist(), strict=False)
        ]


@inline
def add_slice(slices: Slices, count: int, column: int, start: int, stop: int) -> int:
    """Returns the new count. An empty slice is not counted."""
    part = slices.slices[np.uint64(count)]
    part.start, part.size, part.column = start, stop - start, column
    slices.room[np.uint64(column)] += stop - start + 1
    return count + (stop > start)


@kernel
def _gather(
    slices: NDArray[Any], row_ends: Ints, limit: int, out: NDArray[np.uint8], bases: Ints, offsets: Ints, sizes: Ints
) -> None:
    """It copies whole windows, so each column has one to spare."""
    for row in range(len(row_ends)):
        for number in range(row_ends[row - 1] if row else 0, row_ends[row]):
            part = slices[np.uint64(number)]
            to, size = address(out) + bases[part.column] + sizes[part.column], np.int64(part.size)
            is_joined = sizes[part.column] > offsets[part.column, row]
            warm(to + PREFETCH)
            poke(to, SPACE)
            poke_window(to + is_joined, window(part.start, limit))
            done = WINDOW
            while done < size:
                poke_window(to + is_joined + done, window(part.start + done, limit))
                done += WINDOW
            sizes[part.column] += is_joined + size
        for column in range(len(sizes)):
            offsets[column, row + 1] = sizes[column]
            warm(address(offsets) + column * offsets.strides[0] + row * offsets.itemsize + PREFETCH)
