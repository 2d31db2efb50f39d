"""Finds the cells of JSON records in one validating pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel, outline
from streamfm.compiled.text import COLON, COMMA, QUOTE, Text, byte, text_of
from streamfm.errors import Reason
from streamfm.features.assembly import Rules, assemble, has_room
from streamfm.features.batch import Batch
from streamfm.features.cells import NULL, TEXT, Cells, clear_cells, put_cell
from streamfm.features.json_tokens import (
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    INVALID,
    OPEN_ARRAY,
    OPEN_OBJECT,
    next_byte,
    skip_bare_value,
    skip_string,
    unescape,
)
from streamfm.features.murmur import hash_text
from streamfm.features.paths import NOWHERE, ROOT, Paths, compile_paths, element_state, find_edge
from streamfm.limits import MAX_DEPTH, MAX_RECORD_BYTES, MAX_VALUES
from streamfm.sources.chunk import Spans

_BYTE_ORDER_MARK = tuple("\ufeff".encode())
_NO_EDGE = -1
# An open object or array. `serial` tells an object from all others, and counts an array's elements.
_FRAME = np.dtype([("state", "i8"), ("closer", "i8"), ("serial", "i8"), ("edge", "i8")])


class JsonReader(NamedTuple):
    paths: Paths
    frames: NDArray[Any]
    unescaped: NDArray[np.uint8]
    objects_seen: NDArray[np.int64]

    @classmethod
    def of(cls, paths: Sequence[str | None]) -> "JsonReader":
        return cls(
            compile_paths(paths),
            np.zeros(MAX_DEPTH + 1, _FRAME),
            np.empty(MAX_RECORD_BYTES, np.uint8),
            np.zeros(1, np.int64),
        )


@inline
def _read_string(reader: JsonReader, record: Text, quote: int, wanted: bool) -> tuple[int, Text]:
    """The address after a string, and its contents if they are wanted."""
    end, escaped = skip_string(record, quote)
    contents = Text(quote + 1, end - 1, record.limit)
    if escaped and wanted:
        # Unescaping never lengthens a string, so each has room at its own offset.
        contents = unescape(contents, text_of(reader.unescaped, quote - record.start, 0))
    return end, contents


@inline
def _enter_member(reader: JsonReader, found: Cells, record: Text, at: int, frame: Any, count: int) -> tuple[int, int]:
    """Read an object's next key. Returns the address after the colon, and the state for the value."""
    first, at = next_byte(record, at)
    if first != QUOTE:
        return INVALID, NOWHERE
    at, key = _read_string(reader, record, at, frame.state != NOWHERE)
    if at < 0:
        return at, NOWHERE
    separator, at = next_byte(record, at)
    if separator != COLON:
        return INVALID, NOWHERE
    if frame.state == NOWHERE:
        return at + 1, NOWHERE
    if frame.edge != _NO_EDGE:
        reader.paths.edges[np.uint64(frame.edge)].last_cell = count
    frame.edge = number = find_edge(reader.paths, hash_text(key, frame.state))
    edge = reader.paths.edges[number]
    if edge.object == frame.serial and edge.target:  # as in other parsers, a repeated key replaces the first
        for replaced in range(edge.first_cell + 1, edge.last_cell + 1):
            found.cells[replaced].form = NULL
    edge.object, edge.first_cell = frame.serial, count
    return at + 1, int(np.int64(edge.target))


@inline
def _open(reader: JsonReader, frame: Any, state: int, opener: int) -> None:
    frame.state, frame.edge = state, _NO_EDGE
    if opener == OPEN_OBJECT:
        reader.objects_seen[0] += 1
        frame.closer, frame.serial = CLOSE_OBJECT, reader.objects_seen[0]
    else:
        frame.closer, frame.serial = CLOSE_ARRAY, 0


@outline
def read_value(reader: JsonReader, found: Cells, record: Text, state: int) -> tuple[int, int]:
    """Read the value at the start of `record`. Returns its end or a negated `Reason`, and the count of cells."""
    at, depth, count = record.start, 0, 0
    while True:
        frame = reader.frames[np.uint64(depth)]
        if frame.closer == CLOSE_OBJECT:
            at, state = _enter_member(reader, found, record, at, frame, count)
            if at < 0:
                return at, 0
        elif frame.closer == CLOSE_ARRAY:
            state = element_state(reader.paths, frame.state, frame.serial)
            frame.serial += 1

        first, at = next_byte(record, at)
        wanted = reader.paths.states[np.uint64(state)]
        if first == OPEN_OBJECT or first == OPEN_ARRAY:
            if depth == MAX_DEPTH:
                return -Reason.TOO_DEEP.value, 0
            depth += 1
            _open(reader, reader.frames[depth], state, first)
            following, at = next_byte(record, at + 1)
            if following != reader.frames[depth].closer:
                if first == OPEN_OBJECT and wanted.leaf:
                    return -Reason.NOT_A_VALUE.value, 0
                continue
        else:
            if first == QUOTE:
                at, text = _read_string(reader, record, at, wanted.stop_slot > wanted.first_slot)
                form = TEXT
            else:
                end, form = skip_bare_value(record, at)
                at, text = end, Text(at, end, record.limit)
            if at < 0:
                return at, 0
            for place in range(wanted.first_slot, wanted.stop_slot):
                if count == MAX_VALUES:
                    return -Reason.TOO_MANY_VALUES.value, 0
                count += 1
                put_cell(found, count, reader.paths.slots[place], form, text)

        while depth:
            following, at = next_byte(record, at)
            at += 1
            if following == COMMA:
                break
            if following != reader.frames[np.uint64(depth)].closer:
                return INVALID, 0
            depth -= 1
        if depth == 0:
            return at, count


@inline
def _read_record(reader: JsonReader, found: Cells, record: Text) -> tuple[int, int]:
    """Returns a `Reason` as a number, and the count of cells."""
    if record.stop - record.start > MAX_RECORD_BYTES:
        return Reason.TOO_LARGE.value, 0
    at = record.start
    if (byte(record, at), byte(record, at + 1), byte(record, at + 2)) == _BYTE_ORDER_MARK:
        at += len(_BYTE_ORDER_MARK)
    is_object = next_byte(record, at)[0] == OPEN_OBJECT
    clear_cells(found)
    end, count = read_value(reader, found, Text(at, record.stop, record.limit), ROOT if is_object else NOWHERE)
    if end < 0:
        return -end, 0
    if next_byte(record, end)[1] != record.stop:
        return Reason.INVALID_JSON.value, 0
    return Reason.NONE.value if is_object else Reason.NOT_AN_OBJECT.value, count


@kernel
def read_json(reader: JsonReader, records: Spans, rules: Rules, found: Cells, batch: Batch, first: int) -> int:
    """Fill in the batch from event `first` on. Returns the event for which it has no room, or else their count."""
    for event in range(first, len(batch.reason)):
        if not batch.reason[event]:
            record = text_of(records.data, records.starts[event], records.stops[event])
            batch.reason[event], count = _read_record(reader, found, record)
            if not has_room(rules, batch, event, count):
                return event
        assemble(rules, found, batch, event)
    return len(batch.reason)
