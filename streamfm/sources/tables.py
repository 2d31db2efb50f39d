"""Helpers for Arrow tables: their types, their columns' names, and how many rows to take at a time."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from streamfm.errors import StreamfmError

LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
VIEW_TYPES = (pa.string_view(), pa.binary_view())

_CHUNK_BYTES = 16 << 20
_BYTES_FOR_A_VALUE = 64  # its text, its offset and its feature
_VIEW_WORDS = 4  # the first is the string's length


def rows_to_take(table: pa.Table, most: int) -> int:
    """Fewer than `most` if the table's rows hold long lists or large cells."""
    # The buffers hold at least the rows' bytes, and unless there are lists, that bound mostly settles it at once.
    is_flat = not any(kind.num_fields or kind in VIEW_TYPES for kind in table.schema.types)
    size = table.get_total_buffer_size() + _BYTES_FOR_A_VALUE * table.num_columns * len(table)
    if not (is_flat and most * size <= _CHUNK_BYTES * len(table)):
        size = sum(_working_bytes(array) for column in table.columns for array in column.chunks)
    return max(1, min(most, _CHUNK_BYTES * len(table) // max(size, 1)))


def with_wide_floats(table: pa.Table) -> pa.Table:
    """Each float32 becomes the double of its shortest decimal, as the readers write it: 0.1, not 0.10000000149."""
    texts = pa.schema(_retyped(field, pa.string()) for field in table.schema)
    doubles = pa.schema(_retyped(field, pa.float64()) for field in table.schema)
    return table.cast(texts).cast(doubles)


def _retyped(field: pa.Field, for_floats: pa.DataType) -> pa.Field:
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct([_retyped(member, for_floats) for member in kind])
    elif pa.types.is_map(kind):
        kind = pa.map_(kind.key_field, _retyped(kind.item_field, for_floats))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = pa.large_list(_retyped(kind.value_field, for_floats))
    return pa.field(field.name, for_floats if kind == pa.float32() else kind)


def _working_bytes(array: pa.Array) -> int:
    """Not `nbytes`, which counts the whole of a shared dictionary, and the whole buffer behind a view."""
    kind = array.type
    if isinstance(kind, pa.StructType):
        return sum(map(_working_bytes, array.flatten()))
    if isinstance(kind, LIST_TYPES) and not isinstance(kind, pa.MapType):
        return _working_bytes(array.flatten())
    if kind in VIEW_TYPES and len(array):
        views = np.frombuffer(array.buffers()[1], np.int32)[_VIEW_WORDS * array.offset :: _VIEW_WORDS]
        own = views[: len(array)].sum()
    else:
        own = 0 if isinstance(kind, pa.DictionaryType) else array.nbytes
    return int(own + _BYTES_FOR_A_VALUE * len(array))


def _normalized(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def match_names(names: Sequence[str], paths: Iterable[str]) -> list[str]:
    """The columns' names, with the paths' spelling for those that differ from it only in letter case or spaces."""
    wanted = [prefixes(path) for path in paths]
    present, unused = set(names), dict[str, list[str]]()
    for name in sorted(present.difference(*wanted)):
        unused.setdefault(_normalized(name), []).append(name)
    renames = dict[str, str]()
    for prefix in (prefix for each in wanted if present.isdisjoint(each) for prefix in each):
        matches = unused.get(_normalized(prefix), [])
        if len(matches) > 1:
            raise StreamfmError(f"{prefix!r} could be the column {matches[0]!r} or {matches[1]!r}")
        if matches:
            renames.setdefault(matches[0], prefix)
    return [renames.get(name, name) for name in names]


def prefixes(path: str) -> list[str]:
    """The names of the columns in which a path can start."""
    segments = path.split(".")
    return [".".join(segments[:taken]) for taken in range(1, len(segments) + 1)]


def as_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
