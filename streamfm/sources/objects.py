"""Events that are already in memory: dicts, JSON bytes and frames."""

import gc
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamfm.compiled.text import NEWLINE
from streamfm.errors import Reason, StreamfmError
from streamfm.sources.chunk import Chunk, Spans
from streamfm.sources.files.framing import JSON_LINES, frame_rows
from streamfm.sources.files.json_parser import INDENTED_OBJECT
from streamfm.sources.tables import rows_to_take

# One dict or JSON text, several of them, JSON lines as one text, `Spans` of JSON, or a pandas, polars or pyarrow frame.
Events = Any

_BYTES = (bytes, bytearray, memoryview)
_SCALAR_TYPES = frozenset({str, int, bool, type(None), date, datetime, Decimal})
_JSON_TYPES = _SCALAR_TYPES | {float, dict, list}
_UNWRITABLE = (TypeError, ValueError, RecursionError)
_NOT_FINITE = msgspec.Raw(b"NaN")  # msgspec would write null, which is not counted, and is a weight of 1


def chunks_of(events: Events, size: int) -> Iterator[Chunk]:
    """The events in order, at most `size` to a chunk."""
    if type(events) is dict and (record := single_record(events)):
        bounds = np.array([0, len(record)])
        yield chunk_in_memory(np.zeros(1, np.uint8), Spans(np.frombuffer(record, np.uint8), bounds[:1], bounds[1:]))
    elif isinstance(events, Mapping):
        yield _encode([events])
    elif isinstance(events, Spans):
        yield from chunk_in_memory(np.zeros(len(events.starts), np.uint8), events).split(size)
    elif isinstance(events, (str, *_BYTES)):
        yield from _json_lines(_as_json(events)).split(size)
    elif hasattr(events, "__arrow_c_stream__"):
        yield from _frame_chunks(events, size)
    elif isinstance(events, Iterable):
        remaining = iter(events)
        while some := list(islice(remaining, size)):
            yield _encode(some)
    else:
        raise StreamfmError(f"events must be dicts, JSON bytes or a frame, not {type(events).__name__}")


def single_record(events: Events) -> bytes | None:
    """The JSON of what is plainly one event, without the cost of a chunk. Anything else needs `chunks_of`."""
    kind = type(events)
    if kind is list and len(events) == 1 and type(events[0]) is dict:
        kind, events = dict, events[0]
    if kind is dict:
        try:
            return _ENCODER.encode(events if _are_scalars(events.values()) else _jsonable(events))
        except _UNWRITABLE:
            return None
    if kind is Spans and len(events.starts) == 1:
        return Spans.record(events, 0)
    return bytes(events) if kind is bytes and events.find(b"\n", 0, -1) < 0 else None


def chunk_in_memory(flaws: Any, raw: Spans | None = None, table: pa.Table | None = None) -> Chunk:
    return Chunk("", "event", np.arange(len(flaws)), flaws, lambda _: None, raw, table)


def _json_lines(text: bytes) -> Chunk:
    if INDENTED_OBJECT.match(text):
        return _encode([text])
    records = frame_rows(text, True, JSON_LINES)
    return chunk_in_memory(records.flaws, records.spans)


def _frame_chunks(frame: Any, size: int) -> Iterator[Chunk]:
    try:
        table = pa.table(frame)
    except (pa.ArrowException, OverflowError, ValueError) as error:
        if not (hasattr(frame, "notna") and hasattr(frame, "columns") and frame.columns.is_unique):
            raise StreamfmError(f"cannot read this {type(frame).__name__} as a frame: {error}") from error
        # A pandas column may mix types, as in [7, "a"], and an Arrow column may not.
        float32s = {name: str for name, kind in frame.dtypes.items() if kind == np.float32}
        cells = frame.astype(float32s).astype(dict.fromkeys(float32s, float)).astype(object)
        dicts = cells.where(frame.notna(), None).to_dict("records")
        return chunks_of(({name: cell for name, cell in row.items() if cell is not None} for row in dicts), size)
    rows = rows_to_take(table, size) if len(table) > 1 else 1
    return chunk_in_memory(np.zeros(len(table), np.uint8), table=table).split(rows)


def _are_scalars(values: Iterable[Any]) -> bool:
    return _SCALAR_TYPES.issuperset(map(type, values))


def _jsonable(value: Any) -> Any:
    """The value in a form that msgspec writes as the other formats hold it."""
    if isinstance(value, np.floating):
        value = float(str(value))  # float32's 0.1 is 0.1, not 0.10000000149
    if isinstance(value, float):
        return value if math.isfinite(value) else _NOT_FINITE
    if isinstance(value, (dict, Mapping)):  # a dict is told sooner
        if type(value) is dict and _are_scalars(value.values()):
            return value
        return {key: member if type(member) in _SCALAR_TYPES else _jsonable(member) for key, member in value.items()}
    if isinstance(value, (list, tuple, set, frozenset, np.ndarray)):
        return [element if type(element) in _SCALAR_TYPES else _jsonable(element) for element in value]
    if isinstance(value, _BYTES):
        return str(value, "utf-8")  # and not base64
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "isoformat"):  # also pandas' Timestamp, and its NaT, which does not equal itself
        return value.isoformat() if value == value else None
    return None if value is getattr(sys.modules.get("pandas"), "NA", None) else value


def _jsonable_key(key: Any) -> Any:
    """msgspec asks about what it cannot write. After `_jsonable`, only NumPy's keys are worth saving."""
    if not isinstance(key, np.generic):
        raise TypeError(type(key).__name__)
    return key.item()


_ENCODER = msgspec.json.Encoder(enc_hook=_jsonable_key, decimal_format="number")


def _as_json(event: Any) -> bytes:
    if isinstance(event, str):
        return event.encode(errors="surrogatepass")
    return bytes(event) if isinstance(event, _BYTES) else _ENCODER.encode(_jsonable(event))


def _encode_unchanged(events: list[dict[Any, Any]]) -> bytes | None:
    """None unless `_jsonable` would change nothing, which is far quicker to check than to do."""
    try:
        lines = _ENCODER.encode_lines(events)  # first, since it also refuses an event that holds itself
    except _UNWRITABLE:
        return None
    values: list[Any] = events
    while True:
        values = gc.get_referents(*values)  # all their values, far sooner than a loop could list them
        kinds = set(map(type, values))
        floats = filter(float.__instancecheck__, values) if float in kinds else ()
        if not (kinds <= _JSON_TYPES and math.isfinite(sum(floats))):
            return None
        if kinds.isdisjoint((dict, list)):
            return lines


def _encode_dicts(events: list[dict[Any, Any]]) -> Spans:
    data = np.frombuffer(_encode_unchanged(events) or _ENCODER.encode_lines(list(map(_jsonable, events))), np.uint8)
    stops = np.flatnonzero(data == NEWLINE)
    if len(stops) != len(events):
        raise ValueError("a msgspec.Raw holds a line break")
    return Spans(data, np.append(0, stops[:-1] + 1), stops)


def _encode(events: list[Any]) -> Chunk:
    flaws, texts = np.zeros(len(events), np.uint8), []
    if set(map(type, events)) == {dict}:
        with suppress(*_UNWRITABLE):  # the loop below finds which event it was
            return chunk_in_memory(flaws, _encode_dicts(events))
    for index, event in enumerate(events):
        try:
            texts.append(_as_json(event))
        except _UNWRITABLE as error:
            texts.append(b"")
            flaws[index] = Reason.TOO_DEEP if isinstance(error, RecursionError) else Reason.NOT_A_VALUE
    return chunk_in_memory(flaws, Spans.of(texts))
