"""Events that are already in memory: dicts, JSON bytes and frames."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamfm.errors import Reason, StreamfmError
from streamfm.sources.chunk import Chunk, Spans
from streamfm.sources.framing import frame_json_lines

# One dict or JSON text, several of them, JSON lines as one text, or a pandas, polars or pyarrow frame.
Events = Any

_BYTES = (bytes, bytearray, memoryview)


def chunks_of(events: Events, size: int) -> Iterator[Chunk]:
    """The events in order, at most `size` to a chunk."""
    if isinstance(events, Mapping):
        yield _encode([events])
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


def chunk_in_memory(flaws: Any, raw: Spans | None = None, table: pa.Table | None = None) -> Chunk:
    return Chunk("", "event", np.arange(len(flaws)), flaws, lambda _: None, raw, table)


def _json_lines(text: bytes) -> Chunk:
    records = frame_json_lines(text, final=True)
    if len(records.flaws) > 1 and text.lstrip()[1:].lstrip(b" \r").startswith(b"\n"):
        return _encode([text])  # one indented object
    return chunk_in_memory(records.flaws, records.spans)


def _frame_chunks(frame: Any, size: int) -> Iterator[Chunk]:
    try:
        table = pa.table(frame)
    except (pa.ArrowException, OverflowError, ValueError) as error:
        if not hasattr(frame, "notna"):
            raise StreamfmError(f"cannot read this frame: {error}") from error
        # A pandas column may mix types, as in [7, "a"], and an Arrow column may not.
        return chunks_of(frame.astype(object).where(frame.notna(), None).to_dict("records"), size)
    return chunk_in_memory(np.zeros(len(table), np.uint8), table=table).split(size)


def _plain(value: Any) -> Any:
    """What JSON can hold of NumPy's values and of other mappings."""
    if isinstance(value, np.floating):
        return float(str(value))  # float32's 0.1 is 0.1, not 0.10000000149
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "isoformat"):  # pandas' Timestamp, and its NaT, which does not equal itself
        return value.isoformat() if value == value else None
    if value is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    raise TypeError(type(value).__name__)


_ENCODER = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number")


def _as_json(event: Any) -> bytes:
    if isinstance(event, str):
        return event.encode(errors="surrogatepass")
    return bytes(event) if isinstance(event, _BYTES) else _ENCODER.encode(event)


def _encode(events: list[Any]) -> Chunk:
    flaws, texts = np.zeros(len(events), np.uint8), []
    for index, event in enumerate(events):
        try:
            texts.append(_as_json(event))
        except (TypeError, ValueError, RecursionError) as error:
            texts.append(b"")
            flaws[index] = Reason.TOO_DEEP if isinstance(error, RecursionError) else Reason.NOT_A_VALUE
    bounds = np.cumsum([0, *map(len, texts)])
    return chunk_in_memory(flaws, Spans(np.frombuffer(b"".join(texts), np.uint8), bounds[:-1], bounds[1:]))
