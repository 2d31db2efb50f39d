"""Finds the label, the weight and each namespace's words in lines of Vowpal Wabbit, libffm and libsvm text."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel, outline
from streamfm.compiled.raw import WINDOW, below, equal, lowest_bit, peek, window
from streamfm.compiled.text import COLON, COMMA, NINE, POINT, SPACE, ZERO, Text, byte, text_of, utf8_length
from streamfm.errors import Reason
from streamfm.sources.chunk import Spans
from streamfm.sources.files.sparse_columns import Slices, add_slice
from streamfm.sources.words import BAR, ends_in_number, find_byte, next_word, skip_digits, skip_spaces, white_space

VW, LIBFFM, LIBSVM = range(3)
LABEL_COLUMN, FIRST_NAMESPACE = 0, 2  # the weight's column is between them
MAX_NAMESPACES = 1024
COMMENT = ord("#")

_APOSTROPHE, _ONE = b"'1"
_QID, _SHARED = tuple(b"qid:"), tuple(b"sha")
_SLOTS, _NUMBERED = 4 * MAX_NAMESPACES, 1 << 8


class Namespaces(NamedTuple):
    """Gives each namespace in a block a column."""

    names: NDArray[np.int64]
    """[column]: where its name starts and stops, and the last row that had it."""
    slots: NDArray[np.int64]
    """An open-addressed table from names to columns."""
    numbered: NDArray[np.int64]
    """The columns of libffm's fields, by number, or 0."""
    used: NDArray[np.int64]
    """The count of columns."""

    @classmethod
    def allocate(cls) -> "Namespaces":
        names = np.zeros((FIRST_NAMESPACE + MAX_NAMESPACES + 1, 3), np.int64)
        return cls(names, np.zeros(_SLOTS, np.int64), np.zeros(_NUMBERED, np.int64), np.array([FIRST_NAMESPACE]))


@outline
def _column_of(known: Namespaces, start: int, stop: int) -> int:
    """That of the namespace with this name. All past the limit share the last."""
    slot = 0
    for at in range(start, stop):
        slot = (slot * 67 + peek(at)) & _SLOTS - 1
    while known.slots[slot]:
        column = known.slots[slot]
        name, same = known.names[column, 0], 0
        if known.names[column, 1] - name == stop - start:
            while start + same < stop and peek(start + same) == peek(name + same):
                same += 1
            if start + same == stop:
                return int(column)
        slot = (slot + 1) & _SLOTS - 1
    if known.used[0] < len(known.names):
        new = known.slots[slot] = known.used[0]
        known.names[new, 0], known.names[new, 1], known.names[new, 2] = start, stop, -1
        known.used[0] += 1
    return int(known.used[0] - 1)


@inline
def _field_column(known: Namespaces, start: int, stop: int) -> int:
    """As `_column_of`, for a name of digits that something follows."""
    if stop - start > 2:
        return _column_of(known, start, stop)
    number = np.uint64((peek(start) & 15) << 4 | peek(start + 1) & 15)  # a colon is 10
    if not known.numbered[number]:
        known.numbered[number] = _column_of(known, start, stop)
    return int(known.numbered[number])


@inline
def _is_utf8(line: Text) -> bool:
    at, length = line.start, 1
    while at < line.stop and length:
        run = lowest_bit(below(window(at, line.limit), 0) | 1 << WINDOW)
        at += run
        if run < WINDOW and at < line.stop:
            length = utf8_length(line, at)
            at += length
    return length > 0


@inline
def _is_compound(label: Text) -> bool:
    return min(find_byte(label, label.start, COLON), find_byte(label, label.start, COMMA)) < label.stop


@outline
def _read_vw_label(slices: Slices, count: int, head: Text) -> tuple[Reason, int]:
    """`label importance base tag`, where a tag touches the bar or starts with an apostrophe."""
    word, place = next_word(head, head.start), 0
    while word.stop < head.stop and byte(word, word.start) != _APOSTROPHE:
        at = word.start
        is_shared = (byte(word, at), byte(word, at + 1), byte(word, at + 2)) == _SHARED
        if is_shared or place > FIRST_NAMESPACE or _is_compound(word):
            return Reason.COMPOUND_LABEL, count
        if place < FIRST_NAMESPACE:
            count = add_slice(slices, count, place, word.start, word.stop)
        else:
            while byte(word, at) == ZERO or byte(word, at) == POINT:
                at += 1
            if at < word.stop:
                return Reason.BASE_PREDICTION if ends_in_number(word, word.start) else Reason.COMPOUND_LABEL, count
        word, place = next_word(head, word.stop), place + 1
    return Reason.NONE, count


@inline
def _has_nameless_word(part: Text, at: int) -> bool:
    while at < part.stop:
        lanes = window(at, part.limit)
        if (equal(lanes, COLON) >> 1) & white_space(lanes) & (1 << min(part.stop - at - 1, WINDOW)) - 1:
            return True
        at += WINDOW - 1
    return False


@inline
def _read_vw(known: Namespaces, slices: Slices, count: int, line: Text, row: int) -> tuple[Reason, int]:
    bar = find_byte(line, line.start, BAR)
    if bar == line.stop:
        return Reason.BAD_FEATURE, count
    flaw, count = _read_vw_label(slices, count, Text(line.start, bar, line.limit))
    while bar < line.stop and flaw == Reason.NONE:
        part = Text(bar, find_byte(line, bar + 1, BAR), line.limit)
        header = next_word(part, bar)
        colon, first, last = find_byte(header, bar, COLON), next_word(part, header.stop).start, part.stop
        is_scaled = colon < header.stop
        if (is_scaled and not ends_in_number(header, colon + 1)) or _has_nameless_word(part, header.stop):
            return Reason.BAD_FEATURE, count
        while last > first and peek(last - 1) <= SPACE:
            last -= 1
        if last > first:
            column = _column_of(known, bar + 1, colon)
            # The header stays where it sets a scale, or ends that of the namespace's earlier part.
            count = add_slice(slices, count, column, bar if is_scaled or known.names[column, 2] == row else first, last)
            known.names[column, 2] = row
        bar = part.stop
    return flaw, count


@inline
def _indexed_word(line: Text, start: int, has_fields: bool) -> tuple[Reason, int, int, int]:
    """Where its index starts, where its index or else its value stops, and where it ends. A value of 1 is left out."""
    lanes = window(start, line.limit)
    colons, digits = equal(lanes, COLON), below(lanes, NINE + 1) & ~below(lanes, ZERO)
    index = lowest_bit(~digits) + 1 if has_fields else 0
    colon = index + lowest_bit(~digits >> index)
    end = start + colon + 2
    # The usual word, whose lengths cannot be predicted, is checked without a branch.
    is_usual = (colon > index) & (colons >> colon & 1) & (equal(lanes, _ONE) >> colon + 1 & 1) & (end <= line.stop)
    if is_usual & (not has_fields or (index > 1) & (colons >> index - 1 & 1)) and byte(line, end) <= SPACE:
        return Reason.NONE, start + index, start + colon, end
    return _any_indexed_word(next_word(line, start), has_fields)


@outline
def _any_indexed_word(word: Text, has_fields: bool) -> tuple[Reason, int, int, int]:
    start = word.start
    if (byte(word, start), byte(word, start + 1), byte(word, start + 2), byte(word, start + 3)) == _QID:
        return Reason.QUERY_ID, 0, 0, 0
    if has_fields:
        start = skip_digits(word, start) + 1
        if start == word.start + 1 or byte(word, start - 1) != COLON:
            return Reason.BAD_FEATURE, 0, 0, 0
    colon = skip_digits(word, start)
    if colon == start or byte(word, colon) != COLON or not ends_in_number(word, colon + 1):
        return Reason.BAD_FEATURE, 0, 0, 0
    return Reason.NONE, start, word.stop, word.stop


@inline
def _read_indexed(
    known: Namespaces, slices: Slices, count: int, whole: Text, has_fields: bool, learning: bool
) -> tuple[Reason, int]:
    """libffm's `label field:index:value …`, or libsvm's `label index:value …`."""
    line = Text(whole.start, find_byte(whole, whole.start, COMMENT), whole.limit)
    word = next_word(line, line.start)
    at, colon = word.start, find_byte(word, word.start, COLON)
    if colon == word.stop:
        if _is_compound(word):
            return Reason.COMPOUND_LABEL, count
        count, at = add_slice(slices, count, LABEL_COLUMN, word.start, word.stop), skip_spaces(line, word.stop)
    elif learning and word.start == line.start and find_byte(word, colon + 1, COLON) == word.stop:
        return Reason.COMPOUND_LABEL, count
    unnamed = 0 if has_fields or at == line.stop else _column_of(known, at, at)
    while at < line.stop:
        flaw, start, stop, end = _indexed_word(line, at, has_fields)
        if flaw != Reason.NONE:
            return flaw, count
        count = add_slice(slices, count, unnamed or _field_column(known, at, start - 1), start, stop)
        at = skip_spaces(line, end)
    return Reason.NONE, count


@kernel
def parse_lines(
    lines: Spans, flaws: NDArray[np.uint8], dialect: int, learning: bool, known: Namespaces, slices: Slices
) -> None:
    """Fill in the slices. A line that is or turns out flawed has none."""
    count = 0
    for row in range(len(flaws)):
        line = text_of(lines.data, lines.starts[row], lines.stops[row])
        if not flaws[row]:
            if not _is_utf8(line):
                flaw, after = Reason.INVALID_UTF8, count
            elif dialect == VW:
                flaw, after = _read_vw(known, slices, count, line, row)
            else:
                flaw, after = _read_indexed(known, slices, count, line, dialect == LIBFFM, learning)
            flaws[row], count = flaw.value, after if flaw == Reason.NONE else count
        slices.row_ends[row] = count
