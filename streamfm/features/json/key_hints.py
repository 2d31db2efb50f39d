"""Predicts an object's next key. Members mostly come in one order, so each key has a hint: what followed last time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline
from streamfm.compiled.raw import WIDE, differing, equal, load_wide, lowest_bit, store_wide, warm, wide_window
from streamfm.compiled.text import COMMA, Text
from streamfm.features.json.short_values import short_value
from streamfm.features.keys.cells import NULL, Cells, put_cell
from streamfm.features.paths import NOWHERE, Paths
from streamfm.limits import MAX_VALUES

_UNWANTED, _NOT_ONE_SLOT = -1, -2  # in place of a slot
_WARMED_BYTES = 1024
_HINT = np.dtype(
    [
        # The next key: all the bytes up to its value, and where it leads from which state.
        ("next_bytes", "u1", WIDE),
        ("next_length", "u2"),
        ("next_slot", "i2"),
        ("next_source", "u4"),  # plus 1, so that a blank hint expects nothing
        ("next_edge", "u4"),
        ("next_target", "u4"),
        # Where this key was last seen, so that a repeat can replace its cells.
        ("object", "i8"),
        ("first_cell", "u4"),
        ("last_cell", "u4"),
    ]
)


def allocate_hints(paths: Paths) -> NDArray[Any]:
    """One for each edge, and then one for the start of each edge's object. Each fills a cache line."""
    size = 2 * len(paths.edges) * _HINT.itemsize
    room = np.zeros(size + _HINT.itemsize, np.uint8)
    return room[-room.ctypes.data % _HINT.itemsize :][:size].view(_HINT)


@inline
def expect_key(hint: Any, state: int, lanes: Any, length: int, paths: Paths, edge: np.uint64) -> None:
    """Note that the first `length` lanes came next, and led along an edge."""
    target = paths.edges[edge].target
    wanted = paths.states[target]
    store_wide(hint.next_bytes, 0, lanes)
    hint.next_source, hint.next_length = state + 1 if length <= WIDE else 0, length
    hint.next_edge, hint.next_target = edge, target
    if wanted.stop_slot == wanted.first_slot + 1:
        hint.next_slot = paths.slots[wanted.first_slot]
    else:
        hint.next_slot = _UNWANTED if target == NOWHERE else _NOT_ONE_SLOT


@inline
def is_expected(hint: Any, state: int, lanes: Any) -> bool:
    same = lowest_bit(differing(lanes, load_wide(hint.next_bytes, 0)))
    return bool(hint.next_source == state + 1 and same >= hint.next_length)


@inline
def replace_repeat(found: Cells, hint: Any, serial: int, count: int) -> None:
    """Mark a key as seen in this object. As in other parsers, a repeated key replaces the first."""
    if hint.object == serial:
        for replaced in range(hint.first_cell + 1, hint.last_cell + 1):
            found.cells[replaced].form = NULL
    hint.object, hint.first_cell = serial, count


@inline
def _commas(at: int) -> np.uint64:
    """A bit for each of the next 64 bytes, which must be there to read."""
    near, far = wide_window(at, at + WIDE), wide_window(at + WIDE, at + 2 * WIDE)
    return np.uint64(equal(near, COMMA) | equal(far, COMMA) << WIDE)


@inline
def read_expected(
    hints: NDArray[Any], found: Cells, record: Text, at: int, state: int, serial: int, hint: int, count: int
) -> tuple[int, int, int]:
    """Read on while a member is the expected key, a short value and a comma. Returns `at`, `hint` and `count`.

    Most bytes of most records pass through this loop, which is small enough to keep its state in registers.
    """
    last_start = record.limit - 2 * WIDE
    commas = _commas(at) if at <= last_start else np.uint64(0)
    while at <= last_start and count < MAX_VALUES:
        previous, length = hints[np.uint64(hint)], lowest_bit(commas)
        if not is_expected(previous, state, wide_window(at, at + WIDE)) or at + length >= record.stop:
            break
        is_short, form, contents = short_value(at + previous.next_length, at + length, record.limit)
        if not is_short:
            break
        edge, slot = previous.next_edge, previous.next_slot
        if slot >= 0 and hints[edge].object != serial:
            seen = hints[edge]
            seen.object, seen.first_cell, seen.last_cell = serial, count, count + 1
            count += 1
            put_cell(found, count, slot, form, contents)
        elif slot != _UNWANTED:
            break
        warm(at + _WARMED_BYTES)
        # Looking from this member's start, the search for the next one's comma need not wait for this one's.
        at, hint, commas = at + length + 1, edge, _commas(at) >> np.uint64(length) >> np.uint64(1)
    return at, hint, count
