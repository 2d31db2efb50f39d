"""Finds the events in a request body such as `{"events": [...]}`, with no Python object for any of them."""

import json
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel
from streamfm.compiled.text import COLON, COMMA, QUOTE, Text, text_of
from streamfm.errors import Reason, StreamfmError
from streamfm.features.cells import Cells
from streamfm.features.json_reader import JsonReader, read_value
from streamfm.features.json_tokens import (
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    INVALID,
    OPEN_ARRAY,
    OPEN_OBJECT,
    next_byte,
    skip_string,
)
from streamfm.features.paths import NOWHERE
from streamfm.limits import MAX_REQUEST_EVENTS
from streamfm.sources.chunk import Spans

MAX_MEMBERS = 8
_TOO_MANY = -Reason.TOO_MANY_VALUES.value
_NOT_AN_OBJECT = -Reason.NOT_AN_OBJECT.value


class Member(NamedTuple):
    items: Spans
    """The elements of a list, or else the one value."""
    is_list: bool


class EnvelopeReader:
    """Holds working memory, so each thread needs its own."""

    def __init__(self) -> None:
        self._reader, self._cells = JsonReader.of([]), Cells.allocate(0)
        self._starts, self._stops = np.empty((2, MAX_REQUEST_EVENTS + MAX_MEMBERS), np.int64)
        self._members = np.empty((MAX_MEMBERS, 5), np.int64)

    def __call__(self, body: bytes) -> dict[str, Member]:
        """The members of the body's object. They hold until the next call."""
        data = np.frombuffer(body, np.uint8)
        count = _split(self._reader, self._cells, Spans(data, self._starts, self._stops), self._members)
        if count == _TOO_MANY:
            raise StreamfmError(f"a request may hold up to {MAX_REQUEST_EVENTS:,} events, under {MAX_MEMBERS} keys")
        if count < 0:
            raise StreamfmError(f"cannot read the body: {Reason(-count).explanation}")
        return {
            json.loads(data[key:key_end].tobytes().decode()): Member(
                Spans(data, self._starts[first:stop], self._stops[first:stop]), bool(is_list)
            )
            for key, key_end, first, stop, is_list in self._members[:count].tolist()
        }


@inline
def _read_items(reader: JsonReader, found: Cells, body: Text, at: int, out: Spans, count: int) -> tuple[int, int, bool]:
    """Note where a value lies, or each element if it is a list. Returns its end, the new count, and which it was."""
    first, at = next_byte(body, at)
    is_list = first == OPEN_ARRAY
    if is_list:
        first, at = next_byte(body, at + 1)
        if first == CLOSE_ARRAY:
            return at + 1, count, True
    while count < len(out.starts):
        end = read_value(reader, found, Text(at, body.stop, body.limit), NOWHERE)[0]
        if end < 0:
            return end, count, is_list
        out.starts[count], out.stops[count] = at - body.start, end - body.start
        count += 1
        if not is_list:
            return end, count, False
        following, at = next_byte(body, end)
        at += 1
        if following != COMMA:
            return at if following == CLOSE_ARRAY else INVALID, count, True
    return _TOO_MANY, count, is_list


@kernel
def _split(reader: JsonReader, found: Cells, out: Spans, members: NDArray[np.int64]) -> int:
    """Returns the count of members, or a negated `Reason`."""
    body = text_of(out.data, 0, len(out.data))
    first, at = next_byte(body, body.start)
    if first != OPEN_OBJECT:
        return _NOT_AN_OBJECT
    first, quote = next_byte(body, at + 1)
    if first == CLOSE_OBJECT:
        return 0 if next_byte(body, quote + 1)[1] == body.stop else INVALID
    items = 0
    for count in range(len(members)):
        first, quote = next_byte(body, at + 1)
        key_end = skip_string(body, quote)[0] if first == QUOTE else INVALID
        if key_end < 0:
            return key_end
        separator, at = next_byte(body, key_end)
        if separator != COLON:
            return INVALID
        at, stop, is_list = _read_items(reader, found, body, at + 1, out, items)
        if at < 0 or stop - items > MAX_REQUEST_EVENTS:
            return _TOO_MANY if at > 0 else at
        members[count, 0], members[count, 1] = quote - body.start, key_end - body.start
        members[count, 2], members[count, 3], members[count, 4] = items, stop, is_list
        items = stop
        following, at = next_byte(body, at)
        if following != COMMA:
            return count + 1 if following == CLOSE_OBJECT and next_byte(body, at + 1)[1] == body.stop else INVALID
    return _TOO_MANY
