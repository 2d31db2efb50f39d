"""Finds the list at a path in JSON records, and copies records with one element in its place."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import mmh3
import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import entry_point, inline, kernel
from streamfm.compiled.text import COMMA, Text, byte, read_only, text_of
from streamfm.features.json.tokens import INVALID, next_byte, read_key, skip_bom, unescape
from streamfm.features.json.walk import Walker, read_items, skip_value
from streamfm.features.keys.murmur import hash_text
from streamfm.limits import MAX_ELEMENTS, MAX_RECORD_BYTES
from streamfm.sources.chunk import Chunk, Spans
from streamfm.sources.words import CLOSE_ARRAY, CLOSE_OBJECT, OPEN_ARRAY, OPEN_OBJECT

_NULL = ord("n")
_SINGLE_BYTES, _SINGLE_ELEMENTS = 1 << 16, 12
_ABSENT = 0  # in place of an address

# A record's list. Its elements are the items from `first_item` on, and lie between `start` and `stop`.
_LIST = np.dtype([("count", "i8"), ("size", "i8"), ("first_item", "i8"), ("start", "i8"), ("stop", "i8")])
# A value that is yet to be looked at, and how many of the path's segments lead to it.
_BRANCH = np.dtype([("at", "i8"), ("segments", "i8")])


class _Search(NamedTuple):
    """Working memory for finding one path."""

    walker: Walker
    keys: NDArray[np.uint64]
    """`keys[i, j]` is the hash of the one key made of the segments `i:j`."""
    stack: NDArray[Any]


class JsonLists:
    """The list at a path in each JSON record."""

    def __init__(self, records: Spans, items: Spans, lists: NDArray[Any]) -> None:
        self.records, self.items, self.lists = records, items, lists
        self.counts, self.sizes = lists["count"], lists["size"]

    def cut(self, events: Chunk, records: NDArray[np.int64], elements: NDArray[np.int64]) -> Chunk:
        lists, is_whole = self.lists[records], elements < 0
        start, stop, item = self.records.starts[records], self.records.stops[records], lists["first_item"] + elements
        # Each event is three parts: what comes before the elements, one element, and what follows them.
        starts = np.stack([start, self.items.starts[item], lists["stop"]], axis=1)
        stops = np.stack([lists["start"], self.items.stops[item], stop], axis=1)
        stops[is_whole, 0], stops[is_whole, 1:] = stop[is_whole], starts[is_whole, 1:]
        bounds = np.append(0, np.cumsum(stops - starts)[2::3])
        data = np.empty(bounds[-1], np.uint8)
        _concatenate(self.records.data, starts.ravel(), stops.ravel(), data)
        return replace(events, raw=Spans(data, bounds[:-1], bounds[1:]))


class ListFinder:
    """Finds the lists to explode in JSON records. Each thread needs its own."""

    def __init__(self, path: str) -> None:
        segments = path.encode(errors="surrogatepass").split(b".")
        bounds = range(len(segments) + 1)
        keys = [[mmh3.hash64(b".".join(segments[i:j]), 0, signed=False)[0] for j in bounds] for i in bounds]
        self._search = _Search(Walker.allocate(), np.array(keys, np.uint64), np.zeros(len(bounds) ** 2, _BRANCH))

    def __call__(self, raw: Spans, flaws: NDArray[np.uint8]) -> JsonLists:
        data, starts, stops, flaws = map(np.ascontiguousarray, (*raw, flaws), (np.uint8, np.int64, np.int64, np.uint8))
        records, lists = Spans(read_only(data), starts, stops), np.zeros(len(flaws), _LIST)
        items, done = Spans(records.data, *np.zeros((2, 2 * len(flaws) + MAX_ELEMENTS), np.int64)), 0
        while (done := self._find(self._search, records, flaws, lists, items, done)) < len(flaws):
            items = Spans(records.data, np.tile(items.starts, 2), np.tile(items.stops, 2))
        return JsonLists(records, items, lists)

    def single(self) -> Callable[[bytes], list[bytes] | None]:
        """Explodes one record at a time, with no arrays made. It returns None if the record or its list is long."""
        data, (starts, stops), flaws = np.zeros(_SINGLE_BYTES, np.uint8), np.zeros((2, 1), np.int64), np.zeros(1, "u1")
        records, lists = Spans(read_only(data), starts, stops), np.zeros(1, _LIST)
        items = Spans(records.data, *np.zeros((2, MAX_ELEMENTS), np.int64))
        find = partial(self._find, self._search, records, flaws, lists, items, 0)

        def explode(record: bytes) -> list[bytes] | None:
            if len(record) > _SINGLE_BYTES:
                return None
            data.data[: len(record)], stops[0] = record, len(record)
            find()
            count, _, _, start, stop = lists.item(0)
            if not 1 < count <= _SINGLE_ELEMENTS:
                return [record] if count <= 1 else None
            elements = map(slice, items.starts[:count].tolist(), items.stops[:count].tolist())
            return [record[:start] + record[element] + record[stop:] for element in elements]

        return explode

    @cached_property
    def _find(self) -> Callable[..., int]:
        flaws, bounds = np.zeros(0, np.uint8), np.zeros(0, np.int64)
        spans = Spans(read_only(flaws), bounds, bounds)
        return entry_point(_find_lists, self._search, spans, flaws, np.zeros(0, _LIST), spans, 0)


@inline
def _push_branches(search: _Search, record: Text, brace: int, segments: int, top: int) -> int:
    """Push an object's members that go on along the path, the shortest key last. Returns its end, if it is valid."""
    last = len(search.keys) - 1
    for reached in range(segments + 1, last + 1):
        branch = search.stack[top + last - reached]
        branch.at, branch.segments = _ABSENT, reached
    following, at = next_byte(record, brace + 1)
    if following == CLOSE_OBJECT:
        return at + 1
    while True:
        at, key, escaped = read_key(record, at)
        if at < 0:
            return at
        hashed = hash_text(unescape(key, text_of(search.walker.reader.unescaped, 0, 0)) if escaped else key, 0)
        for reached in range(segments + 1, last + 1):
            if hashed == search.keys[segments, reached]:
                search.stack[top + last - reached].at = at  # so a repeated key replaces the first
        at = skip_value(search.walker, record, at)
        if at < 0:
            return at
        following, at = next_byte(record, at)
        at += 1
        if following != COMMA:
            return at if following == CLOSE_OBJECT else INVALID


@inline
def _locate(search: _Search, record: Text) -> int:
    """The address of the value at the path, unless it is null or empty. Negative if the reader will refuse it all."""
    start, last = skip_bom(record), len(search.keys) - 1
    if record.stop - record.start > MAX_RECORD_BYTES or next_byte(record, start)[0] != OPEN_OBJECT:
        return INVALID
    search.stack[0].at, search.stack[0].segments = start, 0
    pending = 1
    while pending:
        pending -= 1
        at, segments = search.stack[pending].at, search.stack[pending].segments
        if at == _ABSENT:
            continue
        first, at = next_byte(record, at)
        if segments == last:
            if first != _NULL and not (first == OPEN_ARRAY and next_byte(record, at + 1)[0] == CLOSE_ARRAY):
                return at
        elif first == OPEN_OBJECT:
            end = _push_branches(search, record, at, segments, pending)
            if end < 0 or (segments == 0 and next_byte(record, end)[1] != record.stop):
                return INVALID
            pending += last - segments
    return _ABSENT


@kernel
def _find_lists(
    search: _Search, records: Spans, flaws: NDArray[np.uint8], lists: NDArray[Any], items: Spans, first: int
) -> int:
    """Fill in the lists from record `first` on. Returns the record for which `items` is short, or else their count."""
    used = lists[first].first_item
    for index in range(first, len(lists)):
        found, record = lists[index], text_of(records.data, records.starts[index], records.stops[index])
        found.first_item, found.size = used, record.stop - record.start
        if used + MAX_ELEMENTS > len(items.starts):
            return index
        at = INVALID if flaws[index] else _locate(search, record)
        found.count = at != _ABSENT
        if at > 0 and byte(record, at) == OPEN_ARRAY:
            end, stop, _ = read_items(search.walker, record, at, items, used, used + MAX_ELEMENTS)
            if end < 0:
                found.count = MAX_ELEMENTS + 1
                continue
            found.count, found.start, found.stop = stop - used, items.starts[used], items.stops[stop - 1]
            found.size = found.count * (found.size - (found.stop - found.start))
            for item in range(used, stop):
                found.size += items.stops[item] - items.starts[item]
            used = stop
    return len(lists)


@kernel
def _concatenate(
    data: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64], out: NDArray[np.uint8]
) -> None:
    end = np.uint64(0)
    for part in range(len(starts)):
        start, length = np.uint64(starts[part]), np.uint64(stops[part] - starts[part])
        for place in range(length):
            out[end + place] = data[start + place]
        end += length
