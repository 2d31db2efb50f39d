"""Gives each key a row of its own, within a fixed number of rows.

Rows are handed out from 1 in order of arrival; row 0 is all zeros and stands for every unseen key. Once all are
taken, a hand goes round them, takes one use from every eighth, and evicts the first that has none left (generalised
CLOCK). New keys therefore mostly displace one another, and not rows that have proved useful. The index only finds
rows: its size and layout change no result.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel, outline
from streamfm.compiled.simd import prefetch
from streamfm.models.memory import reserve
from streamfm.models.weights import Rows

Keys = NDArray[np.uint64]

MAX_USES = 15
LAPS_PER_USE = 8
# The parts of a byte in `uses`: the count, and whether the row has changed since it was last published.
USES, CHANGED = 0x7F, 0x80
MAX_ROWS = 2**31 - 2

# Looked up, because a comparison would compile to a branch that is hard to predict.
_USED_AGAIN = np.minimum((np.arange(256, dtype=np.uint8) & USES) + 1, MAX_USES) | CHANGED
_SLOTS_PER_ROW = 2
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LOOK_AHEAD = 96
_ROWS_AT_ONCE = 1 << 20
_SLOT = np.dtype([("key", "u8"), ("row", "u8")])
_COUNTERS = np.dtype([("rows", "i8"), ("hand", "i8"), ("evictions", "i8")])

BYTES_PER_ROW = _SLOTS_PER_ROW * _SLOT.itemsize + 2 * 8 + 1  # the index, the key now and as published, the uses


class Table(NamedTuple):
    """Which key has which row, and how much each row is used."""

    slots: NDArray[Any]
    """The index: linear probing, at most half full. A free slot has row 0."""
    room: NDArray[Any]
    """What `slots` is the start of, and can grow into."""
    keys: Keys
    uses: NDArray[np.uint8]
    counters: NDArray[Any]

    @classmethod
    def allocate(cls, capacity: int) -> "Table":
        rows, room = (capacity + 1,), reserve((_SLOTS_PER_ROW * capacity + 1,), _SLOT)
        return cls(room[:1], room, reserve(rows, np.uint64), reserve(rows, np.uint8), np.zeros(1, _COUNTERS))

    @property
    def capacity(self) -> int:
        return len(self.keys) - 1

    @property
    def rows(self) -> int:
        return int(self.counters["rows"][0])

    @property
    def evictions(self) -> int:
        return int(self.counters["evictions"][0])

    def rows_of(self, keys: Keys) -> Rows:
        """0 for an unseen key."""
        rows = np.empty(len(keys), np.uint32)
        _find_rows(self, keys.copy(), rows)  # writable, like the keys that it was compiled for
        return rows

    def with_room(self, new_keys: int) -> "Table":
        """The index grows with the rows in use, so that a small job touches little memory. Spoils this table."""
        needed = _SLOTS_PER_ROW * min(self.rows + new_keys, self.capacity) + 1
        if needed <= len(self.slots):
            return self
        self.slots.view(np.uint8).fill(0)
        grown = self._replace(slots=self.room[: max(needed, 2 * len(self.slots))])
        for first in range(1, self.rows + 1, _ROWS_AT_ONCE):
            rows = np.arange(first, min(first + _ROWS_AT_ONCE, self.rows + 1), dtype=np.uint32)
            enter_keys(grown, self.keys[first : first + len(rows)], rows)
        return grown


@inline
def _home(table: Table, key: np.uint64) -> np.uint64:
    return (key >> np.uint64(32)) * np.uint64(len(table.slots)) >> np.uint64(32)


@inline
def _following(table: Table, at: np.uint64) -> np.uint64:
    at += np.uint64(1)
    return np.uint64(0) if at == np.uint64(len(table.slots)) else at


@inline
def _slot_of(table: Table, key: np.uint64) -> np.uint64:
    """The slot that holds the key, or the free one where it belongs."""
    at = _home(table, key)
    while table.slots[at].key != key and table.slots[at].row:
        at = _following(table, at)
    return at


@inline
def _insert(table: Table, key: np.uint64, row: int) -> None:
    slot = table.slots[_slot_of(table, key)]
    slot.key, slot.row = key, row


@inline
def _remove(table: Table, key: np.uint64) -> None:
    """Moves later keys back into the gap, so that probes need no tombstones."""
    gap = _slot_of(table, key)
    at = _following(table, gap)
    while table.slots[at].row:
        home = _home(table, table.slots[at].key)
        if not (gap < home <= at if gap < at else gap < home or home <= at):
            table.slots[gap].key, table.slots[gap].row = table.slots[at].key, table.slots[at].row
            gap = at
        at = _following(table, at)
    table.slots[gap].row = 0


@inline
def _prefetch_ahead(table: Table, keys: Keys, at: int) -> None:
    prefetch(table.slots, _home(table, keys[np.uint64(min(at + _LOOK_AHEAD, len(keys) - 1))]))


@inline
def look_up(table: Table, keys: Keys, rows: Rows, first: int, stop: int, to_use: bool = False) -> None:
    for at in range(np.uint64(first), np.uint64(stop)):
        _prefetch_ahead(table, keys, at)
        rows[at] = row = table.slots[_slot_of(table, keys[at])].row
        if to_use:
            prefetch(table.uses, row)


@inline
def use(table: Table, row: np.uint32) -> None:
    table.uses[row] = _USED_AGAIN[table.uses[row]]


@inline
def _evict(table: Table, spared: Rows) -> int:
    counters = table.counters[0]
    # `turn` picks the rows that lose a use. It is scrambled, or laps of one length could spare some rows for ever.
    row, turn = counters.hand, np.int64(np.uint64(counters.evictions) * _GOLDEN >> np.uint64(61))
    while True:
        row, turn = (row + 1, turn) if row < counters.rows else (1, turn + np.int64(1))
        if not table.uses[min(row + _LOOK_AHEAD, counters.rows)] & USES:
            _prefetch_ahead(table, table.keys, row)
        if table.uses[row] & USES:
            table.uses[row] -= (row + turn) % LAPS_PER_USE == 0
            continue
        matches = 0
        for at in range(len(spared)):
            matches += spared[at] == row
        if not matches:
            _remove(table, table.keys[row])
            counters.hand, counters.evictions = row, counters.evictions + 1
            return int(row)


@outline
def admit(table: Table, key: np.uint64, spared: Rows) -> int:
    """Give a new key a row, which is none of the `spared` ones."""
    counters = table.counters[0]
    if counters.rows < len(table.keys) - 1:
        counters.rows = row = counters.rows + 1
    else:
        row = _evict(table, spared)
    table.keys[row], table.uses[row] = key, CHANGED
    _insert(table, key, row)
    return int(row)


@kernel
def _find_rows(table: Table, keys: Keys, rows: Rows) -> None:
    look_up(table, keys, rows, 0, len(keys))


@kernel
def enter_keys(table: Table, keys: Keys, rows: Rows) -> None:
    for at in range(len(keys)):
        _prefetch_ahead(table, keys, at)
        table.keys[rows[at]] = keys[at]
        _insert(table, keys[at], rows[at])


@kernel
def remove_keys(table: Table, keys: Keys) -> None:
    """They must be in the table. Their rows are the caller's to fill, before the index next grows."""
    for at in range(len(keys)):
        _prefetch_ahead(table, keys, at)
        _remove(table, keys[at])
