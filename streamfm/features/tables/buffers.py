"""Describes a table's wanted columns by the addresses of their buffers, so that a kernel reads them in place.

Text, whole numbers and dictionaries of them need no copy. Any other column is first written as text.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamfm.compiled.jit import inline, outline
from streamfm.compiled.raw import WINDOW, address, peek, peek_int32, peek_int64, poke, warm
from streamfm.compiled.text import MINUS, ZERO, Text
from streamfm.errors import StreamfmError
from streamfm.features.keys.cells import NUMERAL, TEXT
from streamfm.features.tables.columns import Column
from streamfm.sources.files.sparse_columns import PREFETCH
from streamfm.sources.tables import prefixes

OBJECT = NUMERAL + 1  # a form that no cell may have

_OFFSETS, _VIEWS, _INTEGERS = range(3)
# By Arrow's type id, the layout and the bytes for each value.
_LAYOUTS = {
    **dict.fromkeys([pa.string().id, pa.binary().id], (_OFFSETS, 4)),
    **dict.fromkeys([pa.large_string().id, pa.large_binary().id], (_OFFSETS, 8)),
    **dict.fromkeys([pa.string_view().id, pa.binary_view().id], (_VIEWS, 16)),
    pa.int32().id: (_INTEGERS, 4),
    pa.int64().id: (_INTEGERS, 8),
}
_WIDENED = {kind.id for kind in (pa.int8(), pa.int16(), pa.uint8(), pa.uint16(), pa.uint32())}
_DOUBLE = pa.float64().id
_LONGEST_INLINE = 12  # the text that a view holds in itself
_INTEGER_BYTES = 20 + WINDOW
_SMALL = 10_000
_SMALL_NUMERALS = np.frombuffer(b"%04d" * _SMALL % tuple(range(_SMALL)) + bytes(WINDOW), np.uint8)


class _Buffers(NamedTuple):
    """One column, for kernels. Row r has the items `bounds[r]:bounds[r + 1]`, and item i is null or value `indices[i]`.

    All are addresses and sizes. Where `bounds`, `indices` or `validity` is 0, each is itself, or is not null.
    """

    slot: int
    form: int
    layout: int
    width: int
    values: int
    data: int
    """The text; for views, the start and limit of each buffer of text; for integers, room to write one."""
    limit: int
    validity: int
    first_bit: int
    indices: int = 0
    bounds: int = 0


_BUFFERS = np.dtype([(name, "i8") for name in _Buffers._fields])


class TableBuffers:
    """Describes a table's wanted `columns`, which are valid while this object lives."""

    def __init__(self, table: pa.Table, paths: tuple[str | None, ...]) -> None:
        self._table, self._paths = table.combine_chunks(), paths
        self._rows: Column | None = None
        self._owners: list[Any] = []
        self._numerals = np.empty((len(paths), _INTEGER_BYTES), np.uint8)
        self._first_numeral = self._numerals.ctypes.data
        batches, described = self._table.to_batches(), []
        for slot, path, place in _places(tuple(table.column_names), paths):
            if place is not None and (flat := self._flat(slot, batches[0].column(place))):
                described.append(flat)
            else:
                described += self._as_text(slot, path)
        self.columns = np.array(described, _BUFFERS)

    def _flat(self, slot: int, array: pa.Array) -> _Buffers | None:
        kind = array.type.id
        if kind in _WIDENED:
            return self._flat(slot, array.cast(pa.int64()))
        if kind == _DOUBLE:  # as pandas holds whole numbers among which one is missing
            with suppress(pa.ArrowInvalid):
                return self._flat(slot, array.cast(pa.int32()))
        if kind in _LAYOUTS:
            return self._of(slot, TEXT, array)
        if isinstance(array, pa.DictionaryArray) and array.dictionary.type.id in _LAYOUTS:
            indices = self._of(slot, TEXT, array.indices.cast(pa.int64()))
            if len(array.dictionary) and not array.dictionary.null_count:
                values = self._of(slot, TEXT, array.dictionary)
                return values._replace(validity=indices.validity, first_bit=indices.first_bit, indices=indices.values)
        return None

    def _as_text(self, slot: int, path: str) -> Iterator[_Buffers]:
        self._rows = self._rows or Column.of(self._table)
        for column in self._rows.follow(path.split(".")):
            kind = column.values.type
            if column.holds_objects and any(other and other.startswith(f"{path}.") for other in self._paths):
                continue
            try:
                texts, indices = column.as_text()
            except pa.ArrowException as error:
                raise StreamfmError(f"the column {path!r} holds {kind}, which cannot be a field") from error
            is_numeral = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
            form = OBJECT if column.holds_objects else NUMERAL if is_numeral else TEXT
            buffers = self._of(slot, form, texts)
            yield buffers._replace(validity=0, indices=self._address(indices), bounds=self._address(column.bounds))

    def _of(self, slot: int, form: int, array: pa.Array) -> _Buffers:
        (layout, width), (bits, values, *texts), offset = _LAYOUTS[array.type.id], array.buffers(), array.offset
        self._owners.append(array)
        first = values.address + offset * width if values is not None else 0
        if layout == _INTEGERS:
            data = self._first_numeral + slot * _INTEGER_BYTES
            limit = data + _INTEGER_BYTES
        elif layout == _VIEWS:
            data, limit = self._address([_extent(text) for text in texts]), _extent(values)[1]
        else:
            data, limit = _extent(texts[0])
        return _Buffers(slot, form, layout, width, first, data, limit, 0 if bits is None else bits.address, offset)

    def _address(self, numbers: Any) -> int:
        self._owners.append(kept := pa.py_buffer(np.ascontiguousarray(numbers, np.int64)))
        return int(kept.address)


def _extent(buffer: pa.Buffer | None) -> tuple[int, int]:
    return (0, 0) if buffer is None else (buffer.address, buffer.address + buffer.size)


@lru_cache(16)
def _places(names: tuple[str, ...], paths: tuple[str | None, ...]) -> list[tuple[int, str, int | None]]:
    """Each path that starts in some column, with its slot, and its column's place if it is just that column."""
    places, found = {name: place for place, name in enumerate(names)}, []
    for slot, path in enumerate(paths):
        if path is not None and (starts := [name for name in prefixes(path) if name in places]):
            # `Column` refuses names that repeat.
            found.append((slot, path, places[path] if starts == [path] and len(places) == len(names) else None))
    return found


@outline
def _format_integer(number: int, room: Text) -> Text:
    at, size = room.stop, np.uint64(abs(number))
    while size:
        at -= 1
        poke(at, ZERO + np.int64(size % np.uint64(10)))
        size //= np.uint64(10)
    if number < 0:
        at -= 1
        poke(at, MINUS)
    return Text(at, room.stop, room.limit)


@inline
def _integer(at: int, width: int) -> int:
    return int(peek_int64(at) if width == 8 else peek_int32(at))


@inline
def text_at(column: Any, item: int) -> Text:
    """Empty for a null. Nulls cannot be predicted, so what a null holds is masked and not branched on."""
    mask, bit = -1, column.first_bit + item
    if column.validity:
        mask = -(peek(column.validity + (bit >> 3)) >> (bit & 7) & 1)
    at = column.values + column.width * (peek_int64(column.indices + 8 * item) & mask if column.indices else item)
    warm(at + PREFETCH)
    if column.layout == _OFFSETS:
        start, stop = _integer(at, column.width), _integer(at + column.width, column.width)
        warm(column.data + start + PREFETCH)
        return Text(column.data + start, column.data + start + (stop - start & mask), column.limit)
    if column.layout == _VIEWS:
        size = peek_int32(at) & mask
        if size <= _LONGEST_INLINE:
            return Text(at + 4, at + 4 + size, column.limit)
        extent = column.data + 16 * peek_int32(at + 8)
        start = peek_int64(extent) + peek_int32(at + 12)
        return Text(start, start + size, peek_int64(extent + 8))
    number = _integer(at, column.width) & mask
    if not 0 <= number < _SMALL:
        return _format_integer(number, Text(column.data, column.limit - WINDOW, column.limit))
    stop, digits = address(_SMALL_NUMERALS) + 4 * number + 4, 1 + (number > 9) + (number > 99) + (number > 999)
    return Text(stop - (digits & mask), stop, stop + WINDOW)
