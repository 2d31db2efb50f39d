"""Follows dotted paths through Arrow's types, as `paths` does through JSON, and writes the values as JSON does."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamfm.errors import StreamfmError
from streamfm.features.paths import is_index
from streamfm.limits import MAX_RECORD_BYTES
from streamfm.sources.tables import LIST_TYPES, VIEW_TYPES, as_array

_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
# Arrays are made from buffers here, because `pa.array` and `pa.scalar` spend a second importing pandas.
_MISSING = pa.Array.from_buffers(pa.large_binary(), 1, [None, pa.py_buffer(bytes(16)), pa.py_buffer(b"")])


class Column(NamedTuple):
    """What lies at one path. Row r has the values at `indices[bounds[r]:bounds[r + 1]]`, where -1 is a null.

    Values are indexed and not copied, since a dictionary may repeat a large one in every row.
    """

    values: pa.Array
    indices: NDArray[np.int64]
    bounds: NDArray[np.int64]

    @classmethod
    def of(cls, table: pa.Table) -> "Column":
        names = table.column_names
        if len(set(names)) < len(names):
            raise StreamfmError(f"there are several columns named {max(names, key=names.count)!r}")
        rows = pa.StructArray.from_arrays([as_array(column) for column in table.columns], names)
        return cls(rows, np.arange(len(table)), np.arange(len(table) + 1))

    @property
    def holds_objects(self) -> bool:
        return isinstance(self.values.type, (pa.StructType, pa.MapType))

    @property
    def holds_lists(self) -> bool:
        return isinstance(self.values.type, LIST_TYPES) and not self.holds_objects

    def members(self) -> Iterator[tuple[str, "Column"]]:
        """Of objects. A map's members are the keys that it has in these rows."""
        if isinstance(self.values.type, pa.StructType):
            for member, values in zip(self.values.type, self.values.flatten(), strict=True):
                yield member.name, _decoded(values, self.indices, self.bounds)
        else:
            (_, keys), _ = self._entries()
            for key in dict.fromkeys(keys.texts()):
                yield from ((key, member) for member in self.member(key))

    def member(self, name: str) -> Iterator["Column"]:
        if isinstance(self.values.type, pa.StructType):
            for at in self.values.type.get_all_field_indices(name)[-1:]:
                values = pc.struct_field(self.values, [at]) if self.values.null_count else self.values.field(at)
                yield _decoded(values, self.indices, self.bounds)
            return
        (_, keys), (_, items) = self._entries()
        texts, indices = keys.as_text()
        named = pc.equal(texts, name.encode()).to_numpy(zero_copy_only=False)[indices]
        if named.any():
            yield Column(items.values, items.indices[named], offsets_of(named)[items.bounds])

    def elements(self, first: int = 0, most: int | None = None) -> "Column":
        """Of lists: up to `most` from each, from its element `first` on."""
        lengths = list_lengths(self.values)
        counts = np.clip(np.append(lengths, 0)[self.indices] - first, 0, most)
        starts = offsets_of(counts)
        indices = np.repeat(offsets_of(lengths)[self.indices] + first - starts[:-1], counts) + np.arange(starts[-1])
        return _decoded(self.values.flatten(), indices, starts[self.bounds])

    def follow(self, segments: list[str]) -> Iterator["Column"]:
        """What lies at the end of a path. There can be several, as with the columns `a` and `a.b`."""
        if self.holds_lists and segments and is_index(segments[0]):
            yield from self.elements(int(segments[0]), 1).follow(segments[1:])
        elif self.holds_lists:
            yield from self.elements().follow(segments)
        elif not segments:
            yield self
        elif self.holds_objects:
            for taken in range(1, len(segments) + 1):
                for member in self.member(".".join(segments[:taken])):
                    yield from member.follow(segments[taken:])

    def as_text(self) -> tuple[pa.Array, NDArray[np.int64]]:
        """Texts, and each index's place among them. A null's is empty."""
        values, indices = self.values, self.indices
        can_take = values.type not in VIEW_TYPES and not self.holds_objects
        if len(indices) < len(values) and can_take:
            used, places = np.unique(indices.clip(0), return_inverse=True)
            values = values.take(int_array(used))
            indices = np.where(indices < 0, -1, places)
        if isinstance(values.type, pa.UuidType):
            values = pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())
        elif self.holds_objects:
            is_filled = values.is_valid()
            if isinstance(values.type, pa.MapType):  # an empty one is missing, as `{}` is in JSON
                is_filled = pc.and_(is_filled, pc.less(values.offsets[:-1], values.offsets[1:]))
            values = pc.if_else(is_filled, "{}", "")
        if values.type not in _BINARY and not pa.types.is_fixed_size_binary(values.type):
            values = values.cast(pa.large_string())
        values = values.cast(pa.large_binary())
        if len(indices) and indices.min() < 0:
            values, indices = pa.concat_arrays([values, _MISSING]), np.where(indices < 0, len(values), indices)
        return values.fill_null(_MISSING[0]) if values.null_count else values, indices

    def texts(self, longest: int = MAX_RECORD_BYTES) -> list[str]:
        texts, indices = self.as_text()
        decoded = [word.decode(errors="replace") for word in pc.binary_slice(texts, 0, longest).to_pylist()]
        return [decoded[at] for at in indices.tolist()]

    def _entries(self) -> Iterator[tuple[str, "Column"]]:
        return self._replace(values=as_lists(self.values)).elements().members()


def as_lists(array: pa.Array) -> pa.Array:
    """A map as lists of its entries."""
    kind = array.type
    return array.view(pa.list_(pa.struct([kind.key_field, kind.item_field]))) if isinstance(kind, pa.MapType) else array


def list_lengths(lists: pa.Array) -> NDArray[np.int64]:
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


def int_array(numbers: NDArray[np.int64]) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])


def offsets_of(counts: NDArray[np.generic]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _decoded(values: pa.Array, indices: NDArray[np.int64], bounds: NDArray[np.int64]) -> Column:
    if isinstance(values.type, pa.DictionaryType):
        codes = values.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return _decoded(values.dictionary, np.append(codes, -1)[indices], bounds)
    if isinstance(values.type, pa.BaseExtensionType) and not isinstance(values.type, pa.UuidType):
        return _decoded(values.storage, indices, bounds)
    return Column(values, indices, bounds)
