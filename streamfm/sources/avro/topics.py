"""Decodes a topic's values, each with the schema that it was written with."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamfm.errors import Reason
from streamfm.sources.avro.decoder import FAULTS, Decoder, packed
from streamfm.sources.avro.registry import Registry, Waiting, idle
from streamfm.sources.avro.wire import HEADER_BYTES, first_bytes, schema_ids
from streamfm.sources.chunk import Chunk
from streamfm.sources.stream import Idle

log = logging.getLogger(__name__)

_RECORDS_AT_ONCE = 4000
_MOST_SCHEMAS = 1000
# A registry may give an unknown id to its next schema, so a miss is believed only briefly.
_MISS_SECONDS = 2.0
# Garbage ids slow reading down. Skipping their look-ups would reject the good records among them.
_PAUSE_AFTER_MISS = 0.01
_JSON_STARTS = list(b"{ \t\r\n")


class TopicDecoder:
    """Turns chunks in the Confluent wire format into chunks of JSON."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._decoders: dict[int, Decoder | None] = {}  # the least recently used comes first
        self._missing_until: dict[int, float] = {}

    def __call__(self, chunk: Chunk) -> Iterator[Chunk | Idle]:
        """The same records as JSON, and `IDLE` while the registry is awaited."""
        if chunk.raw is None or ((first_bytes(chunk.raw) == ord("{")) | (chunk.flaws != 0)).all():
            yield chunk
        else:
            for part in chunk.split(_RECORDS_AT_ONCE):
                yield (yield from self._decoded(part))

    def _decoded(self, chunk: Chunk) -> Waiting[Chunk]:
        assert chunk.raw is not None
        data, starts, stops = chunk.raw
        view = data.data
        values = [bytes(view[start:stop]) for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
        texts, ids = np.array(values, object), schema_ids(chunk.raw)
        is_avro = (chunk.flaws == 0) & ~np.isin(first_bytes(chunk.raw), _JSON_STARTS)
        texts[is_avro] = Reason.INVALID_AVRO
        for schema_id in np.unique(ids[is_avro & (ids >= 0)]).tolist():
            chosen = np.flatnonzero(is_avro & (ids == schema_id))
            if decoder := (yield from self._decoder(schema_id)):
                texts[chosen] = np.array(decoder.values([values[at][HEADER_BYTES:] for at in chosen.tolist()]), object)
            else:
                texts[chosen] = Reason.UNKNOWN_SCHEMA
        raw, flaws = packed(texts.tolist(), values)
        return replace(chunk, raw=raw, flaws=np.where(is_avro, flaws, chunk.flaws))

    def _decoder(self, schema_id: int) -> Waiting[Decoder | None]:
        if schema_id in self._decoders:
            decoder = self._decoders.pop(schema_id)
        elif self._missing_until.get(schema_id, 0) > time.monotonic():
            return None
        else:
            try:
                if (schemas := (yield from self._registry.schemas(schema_id))) is None:
                    yield from self._note_miss(schema_id)
                    return None
                decoder = Decoder(schemas)
            except FAULTS as fault:
                log.warning("schema %d cannot be used: %.200s", schema_id, fault)
                decoder = None
        self._decoders[schema_id] = decoder
        if len(self._decoders) > _MOST_SCHEMAS:
            del self._decoders[next(iter(self._decoders))]
        return decoder

    def _note_miss(self, schema_id: int) -> Waiting[None]:
        now = time.monotonic()
        self._missing_until = {missing: until for missing, until in self._missing_until.items() if until > now}
        self._missing_until[schema_id] = now + _MISS_SECONDS
        yield from idle(_PAUSE_AFTER_MISS)
