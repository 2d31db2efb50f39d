"""The values that a sample of events holds at each path, as text, whatever format carried them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamfm.limits import MAX_DEPTH
from streamfm.sources.chunk import Chunk

# Columns can stay constant for thousands of rows, so the sample is spread over this many.
SAMPLE_RECORDS = 100_000

_SAMPLE_EVENTS = 2000


@dataclass
class Sample:
    events: int = 0
    values: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Missing values are left out, so a path that is always null has an empty list."""

    @classmethod
    def of(cls, chunks: Sequence[Chunk]) -> "Sample":
        """Takes events at even steps through all the chunks."""
        sample, passed = cls(), 0
        step = max(sum(map(len, chunks)) // _SAMPLE_EVENTS, 1)
        for chunk in chunks:
            chosen = np.arange(-passed % step, len(chunk), step)
            passed += len(chunk)
            for event in _events(chunk, chosen[chunk.flaws[chosen] == 0].tolist()):
                sample.events += 1
                for key, value in event.items():
                    sample._add(key, value, depth=1)
        return sample

    def _add(self, path: str, value: Any, depth: int) -> None:
        if isinstance(value, str):
            self.values[path] += [value] if value else []
        elif depth > MAX_DEPTH:
            return
        elif isinstance(value, dict):
            for key, member in value.items():
                self._add(f"{path}.{key}", member, depth + 1)
        elif isinstance(value, list):
            self.values[path] += []
            for element in value:
                self._add(path, element, depth + 1)
        elif value is None:
            self.values[path] += []
        else:
            self._add(path, value.decode(errors="replace") if isinstance(value, bytes) else str(value), depth)


def _events(chunk: Chunk, chosen: list[int]) -> Iterator[dict[str, Any]]:
    if chunk.table is not None:
        for index in chosen:  # `take` lacks some of the types that polars uses
            yield from chunk.table[index : index + 1].to_pylist(maps_as_pydicts="lossy")
    elif chunk.raw is not None:
        for index in chosen:
            try:
                event = json.loads(chunk.raw.record(index).decode("utf-8-sig"), parse_int=str, parse_float=str)
            except (ValueError, RecursionError):
                continue
            if isinstance(event, dict):
                yield event
