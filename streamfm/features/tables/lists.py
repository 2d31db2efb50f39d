"""Finds the list at a path in table rows, and copies rows with one element in its place."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamfm.features.tables.columns import Column, as_lists, int_array, list_lengths, offsets_of
from streamfm.sources.chunk import Chunk
from streamfm.sources.tables import LIST_TYPES

_Numbers = NDArray[np.int64]
_Route = tuple[str, ...]  # one way to split the path into names
_Cuts = dict[_Route, _Numbers]  # the element to keep of the list that way in each row, or -1 for all

_BYTES_FOR_A_VALUE = 8
_LISTS_AND_MAPS = (*LIST_TYPES, pa.MapType)
_UNVIEWED = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}  # Arrow cannot take views
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class TableLists:
    """The list at a path in each row."""

    def __init__(self, table: pa.Table, path: str) -> None:
        rows = Column.of(table)
        self._rows, self._routes = rows.values, dict[_Route, NDArray[np.bool_]]()
        self.counts, list_sizes = np.zeros((2, len(table)), np.int64)
        for route, column in _routes(rows, path.split(".")):
            # A map may lack the key or repeat it.
            indices = np.where(np.diff(column.bounds) > 0, np.append(-1, column.indices)[column.bounds[1:]], -1)
            counts = list_lengths(column.values) if column.holds_lists else _as_integers(column.values.is_valid())
            counts = np.append(counts, 0)[indices]
            self._routes[route] = is_taken = (self.counts == 0) & (counts > 0)
            self.counts[is_taken], list_sizes[is_taken] = counts[is_taken], _sizes(column.values)[indices[is_taken]]
        row_sizes = _sizes(rows.values) if table.num_columns else 0
        self.sizes = (row_sizes - list_sizes).clip(0) * self.counts.clip(1) + list_sizes

    def cut(self, events: Chunk, records: _Numbers, elements: _Numbers) -> Chunk:
        cuts = {route: np.where(is_taken[records], elements, -1) for route, is_taken in self._routes.items()}
        rows = _take(self._rows[records[0] : records[-1] + 1], records - records[0], cuts)
        return replace(events, table=pa.Table.from_struct_array(rows))


def _routes(column: Column, segments: list[str]) -> Iterator[tuple[_Route, Column]]:
    """What lies at the end of a path that leads through objects only, the shortest first name first."""
    if not segments:
        yield (), column
    elif column.holds_objects:
        for taken in range(1, len(segments) + 1):
            name = ".".join(segments[:taken])
            for member in column.member(name):
                yield from (((name, *route), found) for route, found in _routes(member, segments[taken:]))


def _take(array: pa.Array, rows: _Numbers, cuts: _Cuts) -> pa.Array:
    """As `array.take(rows)`, but never copies the elements that the cuts leave out."""
    if isinstance(array.type, pa.DictionaryType) and cuts:
        array = array.dictionary_decode() if pa.types.is_nested(array.type.value_type) else array
    array = _unwrapped(array)
    kind = array.type
    if isinstance(kind, pa.StructType) and kind.num_fields:
        members = [
            _take(values, rows, {route[1:]: kept for route, kept in cuts.items() if route[:1] == (member.name,)})
            for member, values in zip(kind, array.flatten(), strict=True)
        ]
        return pa.StructArray.from_arrays(members, kind.names, mask=_nulls(array, rows))
    if not isinstance(kind, _LISTS_AND_MAPS):
        return array.take(int_array(rows))

    mask, lists = _nulls(array, rows), as_lists(array)
    lengths, kept = list_lengths(lists), cuts.get((), np.full(len(rows), -1))
    counts = np.where(kept < 0, lengths[rows], kept < lengths[rows])
    offsets = offsets_of(counts)
    firsts = (np.cumsum(lengths) - lengths)[rows] + kept.clip(0)
    indices = np.repeat(firsts - offsets[:-1], counts) + np.arange(offsets[-1])
    if not isinstance(kind, pa.MapType):
        return pa.LargeListArray.from_arrays(int_array(offsets), _take(lists.flatten(), indices, {}), mask=mask)

    keys, items = lists.flatten().flatten()
    keys, inner = _take(keys, indices, {}), _Cuts()
    for route in filter(None, cuts):
        is_named = _as_integers(pc.equal(keys.cast(pa.large_string()), route[0]))
        inner[route[1:]] = np.maximum(inner.get(route[1:], -1), np.where(is_named, np.repeat(cuts[route], counts), -1))
    return pa.MapArray.from_arrays(int_array(offsets).cast(pa.int32()), keys, _take(items, indices, inner), mask=mask)


def _sizes(array: pa.Array) -> _Numbers:
    """Roughly the bytes that a copy of each value takes."""
    array, sizes = _unwrapped(array), np.full(len(array), _BYTES_FOR_A_VALUE)
    if isinstance(array.type, pa.StructType):
        return sum(map(_sizes, array.flatten()), sizes)
    if isinstance(array.type, _LISTS_AND_MAPS):
        lists = as_lists(array)
        totals = offsets_of(_sizes(lists.flatten()))
        sizes += np.diff(totals[np.cumsum(list_lengths(lists))], prepend=0)
    elif array.type in _TEXTS:
        sizes += pc.binary_length(array).fill_null(0).to_numpy()
    elif pa.types.is_fixed_size_binary(array.type):
        sizes += array.type.byte_width
    return sizes


def _unwrapped(array: pa.Array) -> pa.Array:
    if isinstance(array.type, pa.BaseExtensionType) and not isinstance(array.type, pa.UuidType):
        return _unwrapped(array.storage)
    if isinstance(array.type, pa.RunEndEncodedType):  # Arrow cannot take from runs
        return _unwrapped(pc.run_end_decode(array))
    return array.cast(_UNVIEWED[array.type]) if array.type in _UNVIEWED else array


def _nulls(array: pa.Array, rows: _Numbers) -> pa.Array | None:
    """None where it can be, because Arrow aborts on flattening a masked struct that holds a union."""
    return array.is_null().take(int_array(rows)) if array.null_count else None


def _as_integers(booleans: pa.Array) -> _Numbers:
    return np.asarray(booleans.to_numpy(zero_copy_only=False), np.int64)
