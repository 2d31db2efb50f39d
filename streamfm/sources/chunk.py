"""Runs of raw records, with the position after each record."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# Where to go on reading one file or partition. It is stored in checkpoints as JSON.
Position = dict[str, Any]
Positions = Mapping[str, Position]


class Spans(NamedTuple):
    """Records in one buffer: record i is `data[starts[i]:stops[i]]`."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    @classmethod
    def of(cls, records: Sequence[bytes]) -> "Spans":
        bounds = np.cumsum([0, *map(len, records)])
        return cls(np.frombuffer(b"".join(records), np.uint8), bounds[:-1], bounds[1:])

    def record(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.stops[index]].tobytes()

    def take(self, which: slice | NDArray[Any]) -> "Spans":
        return Spans(self.data, self.starts[which], self.stops[which])


@dataclass(frozen=True)
class Chunk:
    """Consecutive records of one file or partition."""

    origin: str
    """The key of this file or partition among a checkpoint's positions."""
    unit: str
    """Followed by a number from `places`, it names a record: "clicks.csv line", "clicks[2] offset"."""
    places: NDArray[np.int64]
    """Ascending. The events that one record was exploded into share its place."""
    flaws: NDArray[np.uint8]
    """For each record, the `Reason` for which the source already knows that it is unusable, or 0."""
    position_after: Callable[[int], Position | None]
    """The position once the first n records are learned. None if the source cannot be read again."""
    raw: Spans | None = None
    """The records' bytes. They are JSON unless there is a `table`."""
    table: pa.Table | None = None
    """One row for each record."""
    times: NDArray[np.float64] | None = None
    """Each record's timestamp in epoch seconds, where the source keeps one."""
    is_sparse: bool = False
    """The table is of Vowpal Wabbit, libffm or libsvm text, and has columns only for the namespaces in these lines."""

    def __len__(self) -> int:
        return len(self.places)

    @property
    def size(self) -> int:
        """Roughly the bytes that the records take up."""
        raw = 0 if self.raw is None else int((self.raw.stops - self.raw.starts).sum())
        return raw + (0 if self.table is None else int(self.table.nbytes))

    def positions_after(self) -> dict[str, Position]:
        """By origin, once all of it is learned. Empty if the source cannot be read again."""
        position = self.position_after(len(self))
        return {} if position is None else {self.origin: position}

    def record_end(self, count: int) -> int:
        """The least count, from this one on, that ends with a whole record. Only there is a position exact."""
        return int(self.places.searchsorted(self.places[count - 1], "right")) if 0 < count < len(self) else count

    def split(self, size: int) -> Iterator["Chunk"]:
        return (self.slice(start, start + size) for start in range(0, len(self), size))

    def slice(self, start: int, stop: int) -> "Chunk":
        if start == 0 and stop >= len(self):
            return self
        table = None if self.table is None else self.table[start:stop]
        return self.take(slice(start, stop), lambda count: self.position_after(start + count), table)

    def take(self, which: Any, position_after: Callable[[int], Position | None], table: pa.Table | None) -> "Chunk":
        """The records that a slice or an array of indices selects. The caller supplies their positions and rows."""
        raw = None if self.raw is None else self.raw.take(which)
        times = None if self.times is None else self.times[which]
        places, flaws = self.places[which], self.flaws[which]
        return Chunk(self.origin, self.unit, places, flaws, position_after, raw, table, times, self.is_sparse)
