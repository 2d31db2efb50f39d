"""Gives a replay the events that the trainer has yet to learn, in bounded memory.

A short way ahead, the trainer's own items are held back. Further ahead, and behind a join, the source is read twice.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from streamfm.errors import StreamfmError
from streamfm.features.batch import BATCH_EVENTS
from streamfm.features.exploding import Exploder
from streamfm.features.featurizer import Featurizer
from streamfm.features.stream import Featurized
from streamfm.joining.notices import JoinItem
from streamfm.learning.trainer import Trainer
from streamfm.sources.background import SECOND_READER, in_background
from streamfm.sources.chunk import Chunk, Position
from streamfm.sources.opening import Sources
from streamfm.sources.stream import IDLE, Idle, PositionUpdate, Source, map_chunks

_MOST_BYTES = 32 << 20
# A pipe may be live, so learning waits no longer than this for later events.
_PIPE_SECONDS = 0.25


class Part(NamedTuple):
    """Events that have been read ahead."""

    events: Featurized
    before: int
    """How many records of this run precede them."""
    factor: float
    """How many parts this stands for; 0 if it is not in the sample."""


class _Held(NamedTuple):
    """An item on its way to the trainer."""

    item: JoinItem | Exception
    size: int
    read_at: float


class ReadAhead:
    """Stands between the reader and the trainer. `factor` chooses the sample, given how many records precede a part."""

    def __init__(
        self, trainer: Trainer, sources: Sources, factor: Callable[[Chunk, int], float], must_wait: bool
    ) -> None:
        self._trainer, self._sources, self._factor, self._must_wait = trainer, sources, factor, must_wait
        self._held, self._bytes = deque[_Held](), 0
        self._parts, self._records = deque[Part](), 0
        self._second: Generator[Part | PositionUpdate | Idle, None, None] | None = None

    def attach(self, items: Iterable[JoinItem]) -> Generator[JoinItem, None, None]:
        self._items = iter(items)
        if self._sources.clicks:
            self._read_again(self._trainer.positions)
            yield from self._items
        while self._held or self._hold_next():
            if isinstance(item := self._held[0].item, Exception):
                raise item
            yield item
            self._bytes -= self._held.popleft().size

    def next_part(self) -> Part | None:
        """None if there is no more, or none that is worth waiting for."""
        while not (self._parts or self._gives_up()):
            if self._second:
                if (item := next(self._second, None)) is None:
                    break
                self._parts += [item] if isinstance(item, Part) else []
            elif self._sources.clicks or self._bytes > _MOST_BYTES:
                if not self._read_again(self._positions()):
                    break
            elif not self._hold_next():
                break
        return self._parts.popleft() if self._parts else None

    def drop_parts_before(self, record: int) -> None:
        while self._parts and self._parts[0].before < record:
            self._parts.popleft()

    def close(self) -> None:
        if self._second:
            self._second.close()

    def _gives_up(self) -> bool:
        if self._must_wait:
            return False
        if self._sources.is_finite:
            return not self._sources.events.status.connected
        return bool(self._held) and time.monotonic() > self._held[0].read_at + _PIPE_SECONDS

    def _hold_next(self) -> bool:
        """A fault is raised in its turn, so that all before it is learned."""
        try:
            item: JoinItem | Exception | None = next(self._items, None)
        except Exception as fault:
            item = fault
        if item is None or (item is IDLE and self._held):
            return item is IDLE
        size = 0
        if isinstance(item, Featurized) and not self._second:
            self._parts.append(Part(item, self._records, self._factor(item.chunk, self._records)))
            self._records, size = self._records + len(item.chunk), item.size if self._held else 0
        self._held.append(_Held(item, size, time.monotonic()))
        self._bytes += size
        return True

    def _positions(self) -> dict[str, Position]:
        """After all that is held."""
        positions = dict(self._trainer.positions)
        for item, *_ in self._held:
            positions |= item.chunk.positions_after() if isinstance(item, Featurized) else {}
            positions |= item.positions if isinstance(item, PositionUpdate) else {}
        return positions

    def _read_again(self, positions: dict[str, Position]) -> bool:
        if self._sources.reopen:
            self._second = in_background(self._sampled(self._sources.reopen(False), positions), name=SECOND_READER)
        elif self._must_wait:
            raise StreamfmError("a pipe cannot be read twice, which a join or so long a --delay needs: name the file")
        return self._second is not None

    def _sampled(self, source: Source, positions: dict[str, Position]) -> Iterator[Part | PositionUpdate | Idle]:
        schema = self._trainer.schema
        explode, featurize = (
            Exploder(schema.explode, learning=True),
            Featurizer(schema, self._trainer.model.table.capacity),
        )

        def parts(chunk: Chunk) -> Iterator[Part]:
            start = 0
            while start < len(chunk):
                part = chunk.slice(start, chunk.record_end(start + BATCH_EVENTS))
                if factor := self._factor(part, self._records):
                    yield Part(Featurized(part, featurize(part)), self._records, factor)
                start, self._records = start + len(part), self._records + len(part)

        # The first reader meets the same fault, and reports it.
        with closing(source), closing(source.read(positions)) as items, suppress(StreamfmError):
            for item in map_chunks(explode, items):
                yield from parts(item) if isinstance(item, Chunk) else [item]
