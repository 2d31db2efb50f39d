"""Cuts a block of text into records, so that each has an exact position and a bad one spoils no other."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel
from streamfm.compiled.raw import WIDE, WINDOW, below, count_bits, equal, lowest_bit, wide_window, window
from streamfm.compiled.text import NEWLINE, NOT_ASCII, QUOTE, RETURN, SPACE, TAB, Text, byte, text_of, utf8_length
from streamfm.errors import Reason
from streamfm.limits import MAX_RECORD_BYTES
from streamfm.settings import SourceSettings
from streamfm.sources.chunk import Spans

FIRST_LINES = 200  # a format, and a CSV file's layout, are told from this many
# In place of a separator. JSON lines end in LF or CRLF, and other lines also in CR.
JSON_LINES, LINES = 0, -1

Flaws = NDArray[np.uint8]

_UNFINISHED = -1
_EXPECTED_RECORD_BYTES = 128
_MAX_CELLS = 1 << 20


class Framed(NamedTuple):
    """The records found in one block."""

    spans: Spans
    lines: NDArray[np.int64]
    """The line of the block, from 0, on which each record starts."""
    flaws: Flaws
    used: int
    """How many bytes were whole records or blank lines."""
    lines_used: int


class Head(NamedTuple):
    """The start of a text file or pipe, from which its format and layout are told."""

    name: str
    data: bytes
    settings: SourceSettings
    learning: bool = True
    final: bool = True
    paused: bool = False
    """No more is to be had for now, so a few lines must do."""

    @property
    def text(self) -> bytes:
        return self.data.removeprefix("\ufeff".encode())

    @property
    def is_all(self) -> bool:
        return self.final or len(self.data) > MAX_RECORD_BYTES


class TextParser:
    """Reads blocks of one text format. The header is what precedes the first record, a byte order mark included."""

    unit = "line"
    is_sparse = False

    def __init__(self, head: Head) -> None:
        self.header_bytes, self.header_lines = len(head.data) - len(head.text), 0

    def frame(self, block: bytes, final: bool) -> Framed:
        """`final` says that no more text follows, so the last line needs no line break."""
        raise NotImplementedError

    def table(self, block: bytes, framed: Framed) -> pa.Table | None:
        """A row for each record. None if the records are JSON, or if all are flawed."""
        return None

    def is_whole(self, line: bytes) -> bool:
        """Whether a last line with no line break is a complete record."""
        return not self.frame(line, final=True).flaws.any()


def frame_rows(block: bytes, final: bool, separator: int, cells: int = 0, keep_empty: bool = False) -> Framed:
    """Lines, or rows of CSV. Rows with another number of cells than `cells` are flawed, unless that is 0.

    A row of nothing but separators counts as a blank line, unless `keep_empty` is set. The rows may end before the
    block does, since even a flawed row of one byte takes up `cells` cells in a table.
    """
    data = np.frombuffer(block, np.uint8)
    room, most = len(block) // _EXPECTED_RECORD_BYTES + 16, _MAX_CELLS // cells if cells else len(block) + 1
    while True:
        starts, stops, lines = np.empty((3, min(room, most)), np.int64)
        flaws = np.empty(len(starts), np.uint8)
        count, used, lines_used = _frame(Spans(data, starts, stops), lines, flaws, final, separator, cells, keep_empty)
        if count < room:
            return Framed(Spans(data, starts[:count], stops[:count]), lines[:count], flaws[:count], used, lines_used)
        room *= 8


@inline
def _line_end(text: Text, at: int, other_break: int) -> int:
    while at < text.stop:
        near, far = wide_window(at, text.limit), wide_window(min(at + WIDE, text.limit), text.limit)
        breaks = equal(near, NEWLINE) | equal(near, other_break)
        breaks |= (equal(far, NEWLINE) | equal(far, other_break)) << WIDE
        if breaks:
            return int(at + lowest_bit(breaks))
        at += 2 * WIDE
    return text.stop


@inline
def _ends_cell(text: Text, at: int, separator: int) -> bool:
    character = byte(text, at)
    return at == text.stop or character == separator or character == NEWLINE or character == RETURN


@inline
def _row_end(text: Text, start: int, separator: int, expected_cells: int) -> tuple[int, int, int, bool]:
    """Where a row ends, its cells, the line breaks within it, and whether it is UTF-8.

    Quotes count as they do for Arrow: one opens only at the start of a cell, and two in a row stand for one.
    But a row may span lines only if its quotes close where cells end, or two stray ones would swallow all between.
    """
    at, cells, breaks, valid, quoted = start, 1, 0, True, False
    stop = min(text.stop, start + MAX_RECORD_BYTES + 1)
    while at < stop:
        lanes = window(at, text.limit)
        run = lowest_bit(equal(lanes, QUOTE) | below(lanes, SPACE) & ~equal(lanes, TAB) | 1 << WINDOW)
        if not quoted:
            cells += count_bits(equal(lanes, separator) & (1 << run) - 1)
        at += run
        if run == WINDOW or at >= stop:
            continue
        character, length = byte(text, at), 1
        if character == QUOTE:
            if quoted and byte(text, at + 1) == QUOTE:
                length = 2
            elif quoted and breaks and not _ends_cell(text, at + 1, separator):
                return at, _UNFINISHED, breaks, valid
            else:
                quoted = not quoted and (at == start or byte(text, at - 1) == separator)
        elif character == NEWLINE or character == RETURN:
            if not quoted or 0 < expected_cells < cells:
                return at, cells, breaks, valid
            breaks += character == RETURN or byte(text, at - 1) != RETURN
        elif character >= NOT_ASCII:
            length = utf8_length(text, at)
            valid &= length > 0
        elif character == separator and not quoted:
            cells += 1
        at += max(length, 1)
    return stop, _UNFINISHED if quoted else cells, breaks, valid


@inline
def _is_blank(text: Text, at: int, stop: int, separator: int, keep_empty: bool) -> bool:
    while at < stop:
        character = byte(text, at)
        if 0 < character == separator:
            if keep_empty:
                return False
        elif not (character == SPACE or character == TAB or character == RETURN):
            return False
        at += 1
    return True


@kernel
def _frame(
    out: Spans, lines: NDArray[np.int64], flaws: Flaws, final: bool, separator: int, cells: int, keep_empty: bool
) -> tuple[int, int, int]:
    text = text_of(out.data, 0, len(out.data))
    at, line, count = text.start, 0, 0
    while at < text.stop and count < len(flaws):
        flaw, breaks = Reason.NONE, 0
        if separator <= JSON_LINES:
            stop = _line_end(text, at, NEWLINE if separator == JSON_LINES else RETURN)
        else:
            stop, found, breaks, valid = _row_end(text, at, separator, cells)
            if stop == text.stop and not final:
                break
            if found == _UNFINISHED or (cells and found != cells) or stop - at > MAX_RECORD_BYTES:
                # If a stray quote ran over several lines, only the first of them is at fault.
                flaw, stop, breaks = Reason.WRONG_CELL_COUNT, _line_end(text, at, RETURN), 0
            elif not valid:
                flaw = Reason.INVALID_UTF8
        if not final and stop + (byte(text, stop) == RETURN) >= text.stop:
            break
        if stop - at > MAX_RECORD_BYTES:
            flaw = Reason.TOO_LARGE
        if flaw == Reason.TOO_LARGE or not _is_blank(text, at, stop, separator, keep_empty):
            out.starts[count], out.stops[count] = at - text.start, stop - text.start
            lines[count], flaws[count] = line, flaw.value
            count += 1
        at = min(stop + 1 + (byte(text, stop) == RETURN and byte(text, stop + 1) == NEWLINE), text.stop)
        line += breaks + (stop < text.stop)
    return count, at - text.start, line
