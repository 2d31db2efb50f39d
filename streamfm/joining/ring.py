"""A queue of entries that can also be found by id.

Entries with the same low bits of their id are chained from newest to oldest. Links are serial numbers, so a link to
an entry that has left the queue is simply too old to follow, and leaving costs nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel
from streamfm.compiled.simd import prefetch

_BOUNDS = np.dtype([("first", "i8"), ("next", "i8")])
_SERIAL_MASK = 0xFFFFFFFF
_CHAINS_PER_ENTRY = 2
_LOOK_AHEAD = 8


class Ring(NamedTuple):
    """A ring buffer with a hash index."""

    entries: NDArray[Any]
    """Records with an `id` and a `link`. There is a power of two of them."""
    heads: NDArray[np.uint32]
    bounds: NDArray[Any]
    """The serial numbers of the oldest entry, and of the next."""

    @classmethod
    def of(cls, entries: NDArray[Any], room: int = 0) -> "Ring":
        capacity = 1 << (len(entries) + room).bit_length()
        heads = np.zeros(_CHAINS_PER_ENTRY * capacity, np.uint32)
        ring = cls(np.zeros(capacity, entries.dtype), heads, np.ones(1, _BOUNDS))
        ring.entries[1 : len(entries) + 1] = entries
        _link(ring, len(entries))
        return ring

    @property
    def size(self) -> int:
        first, following = self.bounds.item()
        return int(following - first)

    @property
    def nbytes(self) -> int:
        return self.entries.nbytes + self.heads.nbytes

    def newest(self, count: int) -> NDArray[Any]:
        """Up to this many entries, oldest first."""
        count, stop = min(count, self.size), int(self.bounds["next"][0]) % len(self.entries)
        wrapped = self.entries[len(self.entries) + stop - count :]
        return np.concatenate([wrapped, self.entries[max(stop - count, 0) : stop]])

    def with_room(self, count: int) -> "Ring":
        """With room for this many in all, and no great excess."""
        if count < len(self.entries) <= max(8 * count, 1 << 16):
            return self
        return Ring.of(self.newest(self.size), max(count - self.size, 0))


@inline
def _chain(ring: Ring, id: np.uint64) -> np.uint64:
    return id & np.uint64(len(ring.heads) - 1)


@inline
def entry_at(ring: Ring, age: int) -> Any:
    """The newest entry has age 1."""
    return ring.entries[np.uint64((ring.bounds[0].next - age) & (len(ring.entries) - 1))]


@inline
def length(ring: Ring) -> int:
    return int(ring.bounds[0].next - ring.bounds[0].first)


@inline
def _age(ring: Ring, link: np.uint32) -> int:
    return int((ring.bounds[0].next - link) & _SERIAL_MASK)


@inline
def find(ring: Ring, id: np.uint64, age: int) -> int:
    """The age of the newest entry with this id; or, if `age` is such an entry's, of the one before it. Else 0."""
    link = entry_at(ring, age).link if age else ring.heads[_chain(ring, id)]
    while age < _age(ring, link) <= length(ring):
        age = _age(ring, link)
        if entry_at(ring, age).id == id:
            return age
        link = entry_at(ring, age).link
    return 0


@inline
def push(ring: Ring, id: np.uint64) -> Any:
    entry, chain = entry_at(ring, 0), _chain(ring, id)
    entry.id, entry.link = id, ring.heads[chain]
    ring.heads[chain] = ring.bounds[0].next & _SERIAL_MASK
    ring.bounds[0].next += 1
    return entry


@inline
def pop(ring: Ring) -> None:
    ring.bounds[0].first += 1


@inline
def prefetch_ahead(ring: Ring, ids: NDArray[np.uint64], at: int) -> None:
    prefetch(ring.heads, _chain(ring, ids[min(at + 2 * _LOOK_AHEAD, len(ids) - 1)]))
    head = ring.heads[_chain(ring, ids[min(at + _LOOK_AHEAD, len(ids) - 1)])]
    prefetch(ring.entries, np.int64(head) & (len(ring.entries) - 1))


@kernel
def _link(ring: Ring, count: int) -> None:
    for _ in range(count):
        push(ring, entry_at(ring, 0).id)
