"""Finds the cells of JSON records in one validating pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel
from streamfm.compiled.raw import wide_window
from streamfm.compiled.text import COMMA, QUOTE, SPACE, Text, byte, text_of
from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.features.json.key_hints import allocate_hints, expect_key, is_expected, read_expected, replace_repeat
from streamfm.features.json.short_values import read_short_value
from streamfm.features.json.tokens import INVALID, next_byte, read_key, skip_bare_value, skip_bom, skip_string, unescape
from streamfm.features.keys.assembly import Rules, assemble, has_room
from streamfm.features.keys.cells import NULL, TEXT, Cells, clear_cells, put_cell
from streamfm.features.keys.murmur import hash_text
from streamfm.features.paths import NOWHERE, ROOT, Paths, compile_paths, element_state, find_edge
from streamfm.limits import MAX_DEPTH, MAX_RECORD_BYTES, MAX_VALUES
from streamfm.sources.chunk import Spans
from streamfm.sources.words import CLOSE_ARRAY, CLOSE_OBJECT, OPEN_ARRAY, OPEN_OBJECT

_TOP = 0  # in place of a closing bracket, outside all brackets

# An open object or array. `serial` tells an object from all others, and counts an array's elements.
_FRAME = np.dtype([("state", "i8"), ("closer", "i8"), ("serial", "i8"), ("hint", "i8")])


class JsonReader(NamedTuple):
    """The parser's paths and working memory."""

    paths: Paths
    frames: NDArray[Any]
    hints: NDArray[Any]
    unescaped: NDArray[np.uint8]
    objects_seen: NDArray[np.int64]

    @classmethod
    def of(cls, slot_paths: Sequence[str | None]) -> "JsonReader":
        paths, frames = compile_paths(slot_paths), np.zeros(MAX_DEPTH + 1, _FRAME)
        return cls(paths, frames, allocate_hints(paths), np.empty(MAX_RECORD_BYTES, np.uint8), np.zeros(1, np.int64))


@inline
def _unescaped(reader: JsonReader, record: Text, string: Text) -> Text:
    """Unescaping never lengthens a string, so each has room at its own offset."""
    return unescape(string, text_of(reader.unescaped, string.start - record.start, 0))


@inline
def _follow_key(reader: JsonReader, record: Text, start: int, state: int, seed: int, hint: Any) -> int:
    """Read up to a member's value, and leave its edge in the hint of the key before. Returns the value's address."""
    lanes, at = wide_window(start, record.limit), start + hint.next_length
    if is_expected(hint, state, lanes) and byte(record, at) > SPACE:
        return int(at)
    at, key, escaped = read_key(record, start)
    if at > 0:
        _, at = next_byte(record, at)
        edge = find_edge(reader.paths, hash_text(_unescaped(reader, record, key) if escaped else key, seed))
        expect_key(hint, state, lanes, at - start, reader.paths, edge)
    return at


@inline
def _read_scalar(reader: JsonReader, record: Text, at: int, is_wanted: bool) -> tuple[int, int, Text]:
    """Its end or a negated `Reason`, its form, and its contents if they are wanted."""
    end, form, contents = read_short_value(record, at)
    if end:
        return end, form, contents
    if byte(record, at) != QUOTE:
        end, form = skip_bare_value(record, at)
        return end, form, Text(at, end, record.limit)
    end, escaped = skip_string(record, at)
    contents = Text(at + 1, end - 1, record.limit)
    return end, TEXT, _unescaped(reader, record, contents) if escaped and is_wanted else contents


@inline
def read_value(reader: JsonReader, found: Cells, record: Text, state: int) -> tuple[int, int]:
    """Read the value at the start of `record`. Returns its end or a negated `Reason`, and the count of cells."""
    at, depth, count = record.start, 0, 0
    container, closer, serial, hint = NOWHERE, _TOP, 0, 0  # the innermost frame
    while True:
        if closer == CLOSE_OBJECT:
            reader.hints[np.uint64(hint)].last_cell = count
            at, hint, count = read_expected(reader.hints, found, record, at, container, serial, hint, count)
            previous = reader.hints[np.uint64(hint)]
            # Unwanted keys have hints too, and their parent keeps one object's `id` from another's.
            seed = container if container != NOWHERE else len(reader.paths.states) + reader.frames[depth - 1].hint
            at = _follow_key(reader, record, at, container, seed, previous)
            if at < 0:
                return at, 0
            hint, state = previous.next_edge, previous.next_target
            if state != NOWHERE:
                replace_repeat(found, reader.hints[np.uint64(hint)], serial, count)
        elif closer == CLOSE_ARRAY:
            state, serial = element_state(reader.paths, container, serial), serial + 1

        first, at = next_byte(record, at)
        wanted = reader.paths.states[np.uint64(state)]
        if first == OPEN_OBJECT or first == OPEN_ARRAY:
            if depth == MAX_DEPTH:
                return -Reason.TOO_DEEP.value, 0
            frame, depth = reader.frames[depth], depth + 1
            frame.state, frame.closer, frame.serial, frame.hint = container, closer, serial, hint
            container, closer, serial = state, CLOSE_ARRAY, 0
            if first == OPEN_OBJECT:
                reader.objects_seen[0] += 1
                closer, serial, hint = CLOSE_OBJECT, reader.objects_seen[0], hint + len(reader.paths.edges)
            following, at = next_byte(record, at + 1)
            if following != closer:
                if first == OPEN_OBJECT and wanted.leaf:
                    return -Reason.NOT_A_VALUE.value, 0
                continue
            form, text = NULL, Text(at, at, record.limit)
        else:
            at, form, text = _read_scalar(reader, record, at, wanted.stop_slot > wanted.first_slot)
            if at < 0:
                return at, 0
        for place in range(wanted.first_slot, wanted.stop_slot):
            if count == MAX_VALUES:
                return -Reason.TOO_MANY_VALUES.value, 0
            count += 1
            put_cell(found, count, reader.paths.slots[place], form, text)

        while closer != _TOP:
            following, at = next_byte(record, at)
            at += 1
            if following == COMMA:
                break
            if following != closer:
                return INVALID, 0
            depth -= 1
            frame = reader.frames[depth]
            container, closer, serial, hint = frame.state, frame.closer, frame.serial, frame.hint
        if closer == _TOP:
            return at, count


@inline
def _read_record(reader: JsonReader, found: Cells, record: Text) -> tuple[int, int]:
    """Returns a `Reason` as a number, and the count of cells."""
    if record.stop - record.start > MAX_RECORD_BYTES:
        return Reason.TOO_LARGE.value, 0
    at = skip_bom(record)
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
            if not has_room(rules, found, batch, event, count):
                return event
        assemble(rules, found, batch, event)
    return len(batch.reason)
