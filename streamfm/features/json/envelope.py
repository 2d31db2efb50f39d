"""Finds the events in a request body such as `{"events": [...]}`, with no Python object for any of them."""

import json
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import kernel
from streamfm.compiled.text import COMMA, text_of
from streamfm.errors import Reason, StreamfmError
from streamfm.features.json.tokens import INVALID, next_byte, read_key
from streamfm.features.json.walk import TOO_MANY, Walker, read_items
from streamfm.limits import MAX_REQUEST_EVENTS
from streamfm.sources.chunk import Spans
from streamfm.sources.words import CLOSE_OBJECT, OPEN_OBJECT

MAX_MEMBERS = 8
_NOT_AN_OBJECT = -Reason.NOT_AN_OBJECT.value


class Member(NamedTuple):
    """A body's member: the elements of a list, or else the one value."""

    items: Spans
    is_list: bool


class EnvelopeReader:
    """Splits a request body into its members. Each thread needs its own."""

    def __init__(self) -> None:
        self._walker = Walker.allocate()
        self._starts, self._stops = np.empty((2, MAX_REQUEST_EVENTS + MAX_MEMBERS), np.int64)
        self._members = np.empty((MAX_MEMBERS, 5), np.int64)

    def __call__(self, body: bytes) -> dict[str, Member]:
        """The members of the body's object. They hold until the next call."""
        data = np.frombuffer(body, np.uint8)
        count = _split(self._walker, Spans(data, self._starts, self._stops), self._members)
        if count == TOO_MANY:
            raise StreamfmError(f"a request may hold up to {MAX_REQUEST_EVENTS:,} events, under {MAX_MEMBERS} keys")
        if count < 0:
            raise StreamfmError(f"cannot read the body: {Reason(-count).explanation}")
        return {
            json.loads(data[key:key_end].tobytes().decode()): Member(
                Spans(data, self._starts[first:stop], self._stops[first:stop]), bool(is_list)
            )
            for key, key_end, first, stop, is_list in self._members[:count].tolist()
        }


@kernel
def _split(walker: Walker, out: Spans, members: NDArray[np.int64]) -> int:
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
        at, key, _ = read_key(body, at + 1)
        if at < 0:
            return at
        at, stop, is_list = read_items(walker, body, at, out, items, len(out.starts))
        if at < 0 or stop - items > MAX_REQUEST_EVENTS:
            return TOO_MANY if at > 0 else at
        members[count, 0], members[count, 1] = key.start - 1 - body.start, key.stop + 1 - body.start
        members[count, 2], members[count, 3], members[count, 4] = items, stop, is_list
        items = stop
        following, at = next_byte(body, at)
        if following != COMMA:
            return count + 1 if following == CLOSE_OBJECT and next_byte(body, at + 1)[1] == body.stop else INVALID
    return TOO_MANY
