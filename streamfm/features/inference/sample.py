"""The values that a sample of events holds at each path, as text, whatever format carried them."""

import json
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamfm.errors import Reason
from streamfm.limits import MAX_DEPTH, MAX_RECORD_BYTES
from streamfm.sources.chunk import Chunk

if TYPE_CHECKING:
    from streamfm.features.tables.columns import Column

# Columns can stay constant for thousands of rows, so the sample is spread over this many.
SAMPLE_RECORDS = 100_000

_SAMPLE_EVENTS = 3000
# Wide events are spread over fewer records, so that the bytes read ahead cover them even in a wordy format.
_SPAN_VALUES = 1_000_000
_FIRST_EVENTS = 100
# These bound the sample's memory, whatever the events hold.
_MOST_PATHS = 20_000
_MOST_VALUES = 2_000_000
_MOST_ELEMENTS = 100
_LONGEST_PATH = 256
_LONGEST_TEXT = 64
_RECORDS_AT_ONCE = 50

# The row numbers that pandas stores with a filtered frame, and keys that cannot be written as UTF-8.
_NO_FIELD = re.compile(r"^__index_level_\d+__$|[\ud800-\udfff]")
_TEXT_OR_NULL = frozenset({str, type(None)})
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


@dataclass
class Sample:
    """The texts at each path in a few thousand events."""

    events: int = 0
    values: dict[str, list[str]] = field(default_factory=dict)
    """Missing values are left out, so a path that is always null has an empty list."""
    rejected: Counter[Reason] = field(default_factory=Counter)
    from_csv: bool = False
    chunks: Sequence[Chunk] = ()
    span: int = 0
    """How many of the chunks' first records the events are spread over."""
    _room: int = _MOST_VALUES

    @classmethod
    def of(cls, chunks: Sequence[Chunk]) -> "Sample":
        """Which records are taken depends neither on the format nor on where chunks end."""
        span = min(sum(map(len, chunks)), SAMPLE_RECORDS)
        if span > _SAMPLE_EVENTS:
            first = cls._at(chunks, np.arange(_FIRST_EVENTS), span)
            width = max(sum(map(len, first.values.values())), 1) / _FIRST_EVENTS
            span = min(span, max(int(_SPAN_VALUES / width), _SAMPLE_EVENTS))
        return cls._at(chunks, _stratified(span), span)

    def among(self, records: NDArray[np.int64]) -> "Sample":
        """A sample of only these records, which are in order."""
        records = records[: max(int(records.searchsorted(self.span)), _SAMPLE_EVENTS)]
        return self._at(self.chunks, records[_stratified(len(records))], int(records[-1]) + 1)

    @classmethod
    def _at(cls, chunks: Sequence[Chunk], records: NDArray[np.int64], span: int) -> "Sample":
        sample, passed = cls(chunks=chunks, span=span), 0
        for chunk in chunks:
            chosen = records[records.searchsorted(passed) : records.searchsorted(passed + len(chunk))] - passed
            passed += len(chunk)
            flaws = chunk.flaws[chosen]
            sample.rejected.update(map(Reason, flaws[flaws != 0].tolist()))
            if chunk.table is not None:
                sample.from_csv |= chunk.raw is not None
                sample._add_rows(chunk.table, chosen[flaws == 0])
            elif chunk.raw is not None:
                valid = chosen[flaws == 0].tolist()
                for first in range(0, len(valid), _RECORDS_AT_ONCE):
                    sample._add_records(map(chunk.raw.record, valid[first : first + _RECORDS_AT_ONCE]))
        return sample

    def _add_records(self, records: Iterable[bytes]) -> None:
        parsed = list(map(_parsed, records))
        events = [event for event in parsed if isinstance(event, dict)]
        self.events += len(events)
        self.rejected.update(event for event in parsed if isinstance(event, Reason))
        self._add_members("", events, depth=1)

    def _add_members(self, prefix: str, objects: list[dict[str, Any]], depth: int) -> None:
        members = defaultdict[str, list[Any]](list)
        for key, value in chain.from_iterable(map(dict.items, objects)):
            members[key].append(value)
        for key, values in members.items():
            self._add_values(prefix + key, values, depth)

    def _add_values(self, path: str, values: list[Any], depth: int) -> None:
        if depth > MAX_DEPTH or len(path) > _LONGEST_PATH:
            return
        if _TEXT_OR_NULL.issuperset(map(type, values)):  # the usual case, made quick
            self._add_texts(path, values)
            return
        if scalars := [value for value in values if not isinstance(value, (dict, list))]:
            self._add_texts(path, [str(value).lower() if isinstance(value, bool) else value for value in scalars])
        if lists := [value[:_MOST_ELEMENTS] or [None] for value in values if isinstance(value, list)]:
            self._add_values(path, list(chain.from_iterable(lists)), depth + 1)
        self._add_members(f"{path}.", [value for value in values if isinstance(value, dict)], depth + 1)

    def _add_rows(self, table: pa.Table, chosen: NDArray[np.int64]) -> None:
        from streamfm.features.tables.columns import Column  # slow to import

        if len(chosen):
            self.events += len(chosen)
            for name, column in Column(Column.of(table).values, chosen, np.array([0, len(chosen)])).members():
                self._add_column(name, column)

    def _add_column(self, path: str, column: "Column") -> None:
        if column.holds_lists:
            self._add_column(path, column.elements(most=_MOST_ELEMENTS))
        elif column.holds_objects:
            for name, member in column.members():
                if len(self.values) == _MOST_PATHS:
                    break
                self._add_column(f"{path}.{name}", member)
        else:
            self._add_texts(path, [])
            with suppress(pa.ArrowException):  # the reader refuses the column by name, unless it is ignored
                self._add_texts(path, column.texts(_LONGEST_TEXT))

    def _add_texts(self, path: str, texts: Sequence[str | None]) -> None:
        if path not in self.values:
            if len(self.values) == _MOST_PATHS or len(path) > _LONGEST_PATH or _NO_FIELD.search(path):
                return
            self.values[path] = []
        kept = [text[:_LONGEST_TEXT] for text in texts[: self._room] if text]
        self.values[path] += kept
        self._room -= len(kept)


def _stratified(records: int) -> NDArray[np.int64]:
    """One record from each of equal strata. Its place there varies, or a column that cycles would look constant."""
    if records <= _SAMPLE_EVENTS:
        return np.arange(records)
    bounds = np.arange(_SAMPLE_EVENTS + 1) * records // _SAMPLE_EVENTS
    scrambled = np.array([zlib.crc32(b"%d" % stratum) for stratum in range(_SAMPLE_EVENTS)])
    return np.asarray(bounds[:-1] + (scrambled * np.diff(bounds) >> 32))


def _parsed(record: bytes) -> dict[str, Any] | Reason:
    if len(record) > MAX_RECORD_BYTES:
        return Reason.TOO_LARGE
    try:
        event = _DECODER.decode(record.decode().removeprefix("\ufeff"))
    except UnicodeError:
        return Reason.INVALID_UTF8
    except ValueError:
        return Reason.INVALID_JSON
    except RecursionError:
        return Reason.TOO_DEEP
    return event if isinstance(event, dict) else Reason.NOT_AN_OBJECT
