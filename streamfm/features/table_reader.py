"""Finds the cells of table rows in Arrow's buffers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamfm.compiled.jit import kernel
from streamfm.compiled.text import read_only, text_of
from streamfm.errors import Reason, StreamfmError
from streamfm.features.assembly import Rules, assemble, has_room
from streamfm.features.batch import Batch
from streamfm.features.cells import NUMERAL, TEXT, Cells, clear_cells, put_cell
from streamfm.features.paths import is_index
from streamfm.limits import MAX_VALUES

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


class Columns(NamedTuple):
    """A table's values as text, one slot after another. Value v is `data[offsets[v]:offsets[v + 1]]`."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    bounds: NDArray[np.int64]
    """Row r's values for slot s are `bounds[r, s]:bounds[r + 1, s]`."""
    forms: NDArray[np.uint8]

    @classmethod
    def of(cls, table: pa.Table, paths: Sequence[str | None]) -> "Columns":
        rows = pa.StructArray.from_arrays([column.combine_chunks() for column in table.columns], table.column_names)
        bounds = np.zeros((len(table) + 1, len(paths)), np.int64)
        forms = np.full(len(paths), TEXT, np.uint8)
        texts, count, every_row = [], 0, np.arange(len(table) + 1)
        for slot, path in enumerate(paths):
            found = None if path is None else next(_follow(rows, every_row, path.split(".")), None)
            if found is not None:
                values, ends = found
                if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
                    forms[slot] = NUMERAL
                texts.append(_as_text(values, str(path)))
                bounds[:, slot] = ends + count
                count += len(values)
        joined = pa.concat_arrays(texts) if texts else pa.nulls(0, pa.large_binary())
        _, offsets, data = joined.buffers()
        return cls(read_only(np.frombuffer(data or b"", np.uint8)), np.frombuffer(offsets, np.int64), bounds, forms)


def _follow(
    values: pa.Array, bounds: NDArray[np.int64], segments: list[str]
) -> Iterator[tuple[pa.Array, NDArray[np.int64]]]:
    """The values at the end of a path, with each row's bounds among them. See `paths` for what matches."""
    kind = values.type
    if isinstance(kind, pa.DictionaryType):
        words = values.dictionary
        words = words.cast(pa.large_string()) if pa.types.is_string_view(words.type) else words
        yield from _follow(words.take(values.indices), bounds, segments)
    elif isinstance(kind, (pa.StructType, pa.MapType)) and segments:
        for taken in range(1, len(segments) + 1):
            name = ".".join(segments[:taken])
            if isinstance(kind, pa.MapType):
                member = pc.map_lookup(values, name, "last")
                if member.null_count < len(member):
                    yield from _follow(member, bounds, segments[taken:])
            elif (position := kind.get_field_index(name)) >= 0:
                member = pc.struct_field(values, [position]) if values.null_count else values.field(position)
                yield from _follow(member, bounds, segments[taken:])
    elif isinstance(kind, _LISTS) and not isinstance(kind, pa.MapType):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        elements, starts = values.flatten(), np.concatenate([[0], np.cumsum(lengths)])
        if segments and is_index(segments[0]):
            index = int(segments[0])
            picked = elements.take(pa.array(starts[:-1] + index, mask=lengths <= index))
            yield from _follow(picked, bounds, segments[1:])
        else:
            yield from _follow(elements, starts[bounds], segments)
    elif not segments:
        yield values, bounds


def _as_text(values: pa.Array, path: str) -> pa.Array:
    """Nulls come out empty."""
    try:
        if values.type not in (pa.large_binary(), pa.binary(), pa.binary_view()):
            values = values.cast(pa.large_string())
        values = values.cast(pa.large_binary())
    except pa.ArrowException as error:
        raise StreamfmError(f"the column {path!r} holds {values.type}, which cannot be a field") from error
    return values.fill_null(b"") if values.null_count else values


@kernel
def read_table(columns: Columns, rules: Rules, found: Cells, batch: Batch, first: int) -> int:
    """Fill in the batch from event `first` on. Returns the event for which it has no room, or else their count."""
    for event in range(first, len(batch.reason)):
        clear_cells(found)
        count = 0
        for slot in range(len(columns.forms)):
            for value in range(columns.bounds[event, slot], columns.bounds[event + 1, slot]):
                if count == MAX_VALUES:
                    batch.reason[event] = Reason.TOO_MANY_VALUES.value
                    break
                count += 1
                text = text_of(columns.data, columns.offsets[value], columns.offsets[value + 1])
                put_cell(found, count, slot, columns.forms[slot], text)
        if not has_room(rules, batch, event, count):
            return event
        assemble(rules, found, batch, event)
    return len(batch.reason)
