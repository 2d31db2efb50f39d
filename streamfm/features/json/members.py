"""The members of JSON objects mostly come in the same order, so each key has a note of which came next last time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline
from streamfm.compiled.raw import WIDE, differing, equal, load_wide, lowest_bit, store_wide, warm, wide_window
from streamfm.compiled.text import COMMA, Text
from streamfm.features.cells import NULL, Cells, put_cell
from streamfm.features.json.plain import plain_value
from streamfm.features.paths import NOWHERE, Paths
from streamfm.limits import MAX_VALUES

_UNWANTED, _NOT_ONE_SLOT = -1, -2  # in place of a slot
_WARMED_BYTES = 1024
_NOTE = np.dtype(
    [
        # The next key: all the bytes up to its value, and where it leads from which state.
        ("next_spelling", "u1", WIDE),
        ("next_length", "u2"),
        ("next_slot", "i2"),
        ("next_source", "u4"),  # plus 1, so that a blank note expects nothing
        ("next_edge", "u4"),
        ("next_target", "u4"),
        # Where this key was last met, so that a repeat can replace its cells.
        ("object", "i8"),
        ("first_cell", "u4"),
        ("last_cell", "u4"),
    ]
)


def allocate_notes(paths: Paths) -> NDArray[Any]:
    """One for each edge, and then one for the start of each edge's object. Each fills a cache line."""
    size = 2 * len(paths.edges) * _NOTE.itemsize
    room = np.zeros(size + _NOTE.itemsize, np.uint8)
    return room[-room.ctypes.data % _NOTE.itemsize :][:size].view(_NOTE)


@inline
def expect_key(note: Any, state: int, lanes: Any, length: int, paths: Paths, edge: np.uint64) -> None:
    """Note that the first `length` lanes came next, and led along an edge."""
    target = paths.edges[edge].target
    wanted = paths.states[target]
    store_wide(note.next_spelling, 0, lanes)
    note.next_source, note.next_length = state + 1 if length <= WIDE else 0, length
    note.next_edge, note.next_target = edge, target
    if wanted.stop_slot == wanted.first_slot + 1:
        note.next_slot = paths.slots[wanted.first_slot]
    else:
        note.next_slot = _UNWANTED if target == NOWHERE else _NOT_ONE_SLOT


@inline
def is_expected_key(note: Any, state: int, lanes: Any) -> bool:
    same = lowest_bit(differing(lanes, load_wide(note.next_spelling, 0)))
    return bool(note.next_source == state + 1 and same >= note.next_length)


@inline
def meet_key(found: Cells, note: Any, serial: int, count: int) -> None:
    """As in other parsers, a repeated key replaces the first."""
    if note.object == serial:
        for replaced in range(note.first_cell + 1, note.last_cell + 1):
            found.cells[replaced].form = NULL
    note.object, note.first_cell = serial, count


@inline
def _commas(at: int) -> np.uint64:
    """A bit for each of the next 64 bytes, which must be there to read."""
    near, far = wide_window(at, at + WIDE), wide_window(at + WIDE, at + 2 * WIDE)
    return np.uint64(equal(near, COMMA) | equal(far, COMMA) << WIDE)


@inline
def read_usual_members(
    notes: NDArray[Any], found: Cells, record: Text, at: int, state: int, serial: int, note: int, count: int
) -> tuple[int, int, int]:
    """Read on while a member is the expected key, a plain value and a comma. Returns `at`, `note` and `count`.

    Most bytes of most records pass through this loop, which is small enough to keep its state in registers.
    """
    last_start = record.limit - 2 * WIDE
    commas = _commas(at) if at <= last_start else np.uint64(0)
    while at <= last_start and count < MAX_VALUES:
        previous, length = notes[np.uint64(note)], lowest_bit(commas)
        if not is_expected_key(previous, state, wide_window(at, at + WIDE)) or at + length >= record.stop:
            break
        is_plain, form, contents = plain_value(at + previous.next_length, at + length, record.limit)
        if not is_plain:
            break
        edge, slot = previous.next_edge, previous.next_slot
        if slot >= 0 and notes[edge].object != serial:
            met = notes[edge]
            met.object, met.first_cell, met.last_cell = serial, count, count + 1
            count += 1
            put_cell(found, count, slot, form, contents)
        elif slot != _UNWANTED:
            break
        warm(at + _WARMED_BYTES)
        # Looking from this member's start, the search for the next one's comma need not wait for this one's.
        at, note, commas = at + length + 1, edge, _commas(at) >> np.uint64(length) >> np.uint64(1)
    return at, note, count
