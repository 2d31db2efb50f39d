"""From Avro records of one schema to JSON texts, or from a file's blocks to tables.

fastavro decides what is valid and what it means. pyruhvro is many times faster but knows fewer types, and
fails a whole call for one bad record, so it is only a fast path to the same result.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any

import fastavro
import msgspec
import numpy as np
import pyarrow as pa
import pyruhvro  # type: ignore[import-untyped]
from fastavro.schema import SchemaParseException
from numpy.typing import NDArray

from streamfm.errors import Reason
from streamfm.sources.avro.arrow_json import json_texts
from streamfm.sources.avro.schemas import Schema, expansion_factor, for_arrow, for_fastavro
from streamfm.sources.chunk import Spans

Decoded = bytes | Reason

# What fastavro raises for bad bytes or a bad schema.
_BUILT_IN_FAULTS = (ValueError, EOFError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
FAULTS = (*_BUILT_IN_FAULTS, SchemaParseException)

_FEWEST_FOR_ARROW = 100  # below this, the cost of each Arrow call outweighs the gain
_MOST_ARROW_BYTES = 256 << 20  # in the worst case; real records take a small part of it
# pyruhvro ignores bytes that are left over. Reading this mark next shows that there were none.
_END_MARK = bytes.fromhex("9d3ac7e15b86f241")
_ENCODER = msgspec.json.Encoder()


class Decoder:
    """Decodes the records of one writer's schema."""

    def __init__(self, schemas: Sequence[str]) -> None:
        """The last is the writer's schema, which may refer to those before it. Raises one of `FAULTS`."""
        self._schema, named = for_fastavro([json.loads(schema) for schema in schemas])
        self._value_reader: _ArrowReader | None = None
        self._block_reader: _ArrowReader | None = None
        with suppress(ValueError):
            record = for_arrow(self._schema, named)
            most_bytes = _MOST_ARROW_BYTES // expansion_factor(record)
            self._value_reader = _ArrowReader(record, most_bytes)
            self._block_reader = _ArrowReader({"type": "array", "items": record}, most_bytes)

    def values(self, values: Sequence[bytes]) -> list[Decoded]:
        """Each value should be exactly one record."""
        if self._value_reader is None or len(values) < _FEWEST_FOR_ARROW:
            return list(map(self._value, values))
        if (records := self._value_reader.read(values)) is not None:
            return _texts(records)
        half = len(values) // 2
        return self.values(values[:half]) + self.values(values[half:])

    def blocks(self, counts: Sequence[int], blocks: Sequence[bytes]) -> Iterator[pa.Table | list[Decoded]]:
        """Each block holds its count of records, back to back. Raises one of `FAULTS` if it does not."""
        counted = list(zip(counts, blocks, strict=True))
        # Between its count and a zero, a block is an Avro array.
        reader = self._block_reader
        arrays = reader.read([_long(count) + block + b"\0" for count, block in counted]) if reader else None
        if arrays is not None and len(records := arrays.values) == sum(counts):
            is_table = pa.types.is_struct(records.type) and not records.null_count
            yield pa.Table.from_struct_array(records) if is_table else _texts(records)
        elif reader and (half := len(blocks) // 2):
            yield from self.blocks(counts[:half], blocks[:half])
            yield from self.blocks(counts[half:], blocks[half:])
        else:
            yield [text for count, block in counted for text in self._block(count, block)]

    def _value(self, value: bytes) -> Decoded:
        try:
            return self._block(1, value)[0]
        except FAULTS:
            return Reason.INVALID_AVRO

    def _block(self, count: int, block: bytes) -> list[Decoded]:
        stream, read = BytesIO(block), fastavro.schemaless_reader
        texts = [_json(read(stream, self._schema, handle_unicode_errors="surrogateescape")) for _ in range(count)]
        if stream.tell() != len(block):
            raise ValueError("bytes are left over")
        return texts


class _ArrowReader:
    """The fast path: decodes many values into one Arrow array with pyruhvro."""

    def __init__(self, schema: Schema, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        fields = [{"name": "value", "type": schema}, {"name": "end", "type": "double"}]
        self._schema = json.dumps({"type": "record", "name": "Marked", "fields": fields})

    def read(self, values: Sequence[bytes]) -> pa.Array | None:
        """None if anything is wrong with any of them, or if they are too large to read at once."""
        if sum(map(len, values)) > self._most_bytes:
            return None
        try:
            decoded, marks = pyruhvro.deserialize_array([value + _END_MARK for value in values], self._schema).columns
            decoded.validate(full=True)  # pyruhvro does not check UTF-8
        except (ValueError, pa.ArrowException):
            return None
        return decoded if marks.buffers()[1].to_pybytes().startswith(_END_MARK * len(values)) else None


def packed(texts: Sequence[Decoded], originals: Sequence[bytes] = ()) -> tuple[Spans, NDArray[np.uint8]]:
    """The texts and their flaws. A rejected record keeps its original, if there is one, for the dead letters."""
    flaws, kept = np.zeros(len(texts), np.uint8), list[Any](texts)
    if set(map(type, texts)) != {bytes}:
        for index, text in enumerate(texts):
            if not isinstance(text, bytes):
                flaws[index], kept[index] = text, originals[index] if originals else b""
    return Spans.of(kept), flaws


def _texts(records: pa.Array) -> list[Decoded]:
    texts: list[Decoded] = json_texts(records).view(pa.large_binary()).to_pylist()
    return texts


def _long(number: int) -> bytes:
    stream = BytesIO()
    fastavro.schemaless_writer(stream, "long", number)
    return stream.getvalue()


def _json(record: object) -> Decoded:
    try:
        return _ENCODER.encode(record)
    except UnicodeError:
        return Reason.INVALID_UTF8
