"""Finds the cells of table rows in Arrow's buffers."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from streamfm.compiled.jit import entry_point, inline, kernel
from streamfm.compiled.raw import peek_int64
from streamfm.errors import Reason, StreamfmError
from streamfm.features.batch import Batch
from streamfm.features.keys.assembly import Rules, assemble, has_room
from streamfm.features.keys.cells import Cells, clear_cells, put_cell
from streamfm.features.tables.buffers import OBJECT, TableBuffers, text_at
from streamfm.limits import MAX_RECORD_BYTES, MAX_VALUES
from streamfm.sources.tables import match_names, prefixes

log = logging.getLogger(__name__)


class TableReader:
    """Matches tables' columns with a schema's paths, and reads them."""

    def __init__(self, paths: Sequence[str | None]) -> None:
        self._paths = tuple(paths)
        self._read: Callable[..., int] | None = None
        self._names: list[str] | None = None
        self._matched: list[str] = []

    def __call__(self, table: pa.Table, is_sparse: bool, may_lack_columns: bool) -> Callable[..., int]:
        """A function that fills in a batch from the table, as `_read_table` does."""
        if (names := table.column_names) != self._names:
            paths = [path for path in self._paths if path is not None]
            self._matched = names if is_sparse else match_names(names, paths)
            # Sparse text may lack any namespace for a while, so it only has to start with one of the model's.
            if not (may_lack_columns or (is_sparse and (self._names or set(paths) & set(names)))):
                _check_names(self._matched, paths)
            self._names = names
        buffers = TableBuffers(table if names == self._matched else table.rename_columns(self._matched), self._paths)

        def read(*arguments: Any) -> int:
            self._read = self._read or entry_point(_read_table, buffers.columns, *arguments)
            return self._read(buffers.columns, *arguments)

        return read


def _check_names(names: Sequence[str], paths: Sequence[str]) -> None:
    """An absent column is a missing value in every row, so a wrong header would go unnoticed."""
    absent = [path for path in dict.fromkeys(paths) if set(prefixes(path)).isdisjoint(names)]
    if absent and len(absent) == len(set(paths)):
        raise StreamfmError(f"none of the model's columns, such as {absent[0]!r}, is among {_listing(names)}")
    if absent:
        log.warning("there is no column for %s: every row is missing that value", _listing(absent))


def _listing(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:8]) + (", …" if len(names) > 8 else "")


@inline
def _read_row(columns: NDArray[Any], found: Cells, row: int, sparse: bool) -> tuple[int, int]:
    """Returns a `Reason` as a number, and the count of cells."""
    clear_cells(found)
    count = size = 0
    for index in range(len(columns)):
        column, at, stop = columns[index], row, row + 1
        if column.bounds:
            at, stop = peek_int64(column.bounds + 8 * at), peek_int64(column.bounds + 8 * stop)
        while at < stop:
            text = text_at(column, at)
            at += 1
            if sparse and text.stop == text.start:  # a row has no other way to leave a field out
                continue
            if count == MAX_VALUES:
                return Reason.TOO_MANY_VALUES.value, 0
            if column.form == OBJECT and text.stop > text.start:
                return Reason.NOT_A_VALUE.value, 0
            count, size = count + 1, size + text.stop - text.start
            put_cell(found, count, column.slot, column.form, text)
    return Reason.TOO_LARGE.value if size > MAX_RECORD_BYTES else Reason.NONE.value, count


@kernel
def _read_table(columns: NDArray[Any], rules: Rules, found: Cells, batch: Batch, first: int) -> int:
    """Fill in the batch from event `first` on. Returns the event for which it has no room, or else their count."""
    for event in range(first, len(batch.reason)):
        if not batch.reason[event]:
            batch.reason[event], count = _read_row(columns, found, event, rules.sparse)
            if not has_room(rules, found, batch, event, count):
                return event
        assemble(rules, found, batch, event)
    return len(batch.reason)
