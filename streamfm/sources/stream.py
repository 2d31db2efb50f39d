"""What a source is, and the items that it yields: records, positions, or word that there is nothing new."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from streamfm.sources.chunk import Chunk, Position, Positions

BEHIND, FINISHED = -1.0, math.inf


@dataclass(frozen=True)
class PositionUpdate:
    """Positions that have moved without a record. A checkpoint holds all of them or none."""

    positions: dict[str, Position]


class Idle:
    """There is nothing to deliver just now, so whoever reads can do other work, or stop."""


IDLE = Idle()

Item = Chunk | PositionUpdate | Idle
"""A chunk in a stream is never empty."""
Stream = Generator[Item, None, None]

Mapped = TypeVar("Mapped")


def item_of(chunk: Chunk) -> Item:
    """For a reader that may have passed over nothing but blank lines or transaction markers."""
    if len(chunk):
        return chunk
    return PositionUpdate(positions) if (positions := chunk.positions_after()) else IDLE


def chunks_in(items: Iterable[Item]) -> Iterator[Chunk]:
    return (item for item in items if isinstance(item, Chunk))


def map_chunks(
    function: Callable[[Chunk], Iterable[Mapped]], items: Iterable[Item]
) -> Generator[Mapped | PositionUpdate | Idle, None, None]:
    """Each chunk is replaced by what the function makes of it. The other items pass through."""
    for item in items:
        if isinstance(item, Chunk):
            yield from function(item)
        else:
            yield item


@dataclass
class SourceStatus:
    """Written by the thread that reads, and read by any other."""

    connected: bool = True
    bytes_read: int = 0
    bytes_total: int | None = None
    """The size on disk of all files; None for a stream."""
    lag: Mapping[tuple[str, int], int] = field(default_factory=dict)
    """Offsets not yet read, by topic and partition. Replaced whole, never changed in place."""
    idle_seconds: Mapping[str, float] = field(default_factory=dict)
    """By partition, the seconds for which it is known to have had nothing new; or `BEHIND`, or `FINISHED`."""
    retention: float = math.inf
    """The seconds for which records are kept, as far as is known."""


class Source:
    """Somewhere to read records from."""

    is_partitioned = False
    """Otherwise its origins follow one another."""
    share = slice(None)
    """Which of the partitions to read."""

    def __init__(self) -> None:
        self.status = SourceStatus()

    def read(self, positions: Positions) -> Stream:
        """Yield what follows `positions`, and `IDLE` several times a second while nothing arrives."""
        raise NotImplementedError

    def check(self, positions: Positions) -> None:
        """Raise `StreamfmError` unless reading can go on from `positions` with nothing missed."""

    def pause(self, origins: frozenset[str]) -> None:
        """Leave these partitions alone until the next call. Any thread may call this."""

    def commit(self, positions: Positions) -> None:
        """Note that a checkpoint holds `positions`. Any thread may call this; it does not block or fail."""

    def close(self) -> None:
        """Release what is open. Called once, when no thread is reading any more."""
