"""Compiles dotted paths into an automaton that the JSON reader follows through a record.

`a.b` matches `{"a": {"b": …}}` and `{"a.b": …}` alike. In a list, a segment of digits picks one element, and any
other segment applies to them all. A state stands for every path that the reader is partway along.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import mmh3
import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline
from streamfm.features.keys.murmur import hash_word

NOWHERE, ROOT = 0, 1

_INDEX_MARK = 0xFF << 32  # makes the token of an index differ from every key, as it is not UTF-8
_INDEX_BYTES = 5
_STATE_COLUMNS = [("first_slot", "u4"), ("stop_slot", "u4"), ("elements", "u4"), ("indexed", "?"), ("leaf", "?")]
_STATE = np.dtype(_STATE_COLUMNS, align=True)
_EDGE = np.dtype([("hash", "u8"), ("target", "u8")])

_Progress = frozenset[tuple[int, tuple[str, ...]]]  # pairs of a slot and the segments that its path has left


class Paths(NamedTuple):
    """The automaton of a schema's paths."""

    states: NDArray[Any]
    slots: NDArray[np.uint32]
    edges: NDArray[Any]
    """An open-addressed table, keyed by the hash of a key or index seeded with the state that it leaves."""


def is_index(segment: str) -> bool:
    return segment.isascii() and segment.isdigit() and len(segment) < 8


def unindexed(path: str) -> str:
    return re.sub(r"\.\d+(?=\.|$)", "", path)


def compile_paths(paths: Sequence[str | None]) -> Paths:
    start = frozenset((slot, tuple(path.split("."))) for slot, path in enumerate(paths) if path is not None)
    order: list[_Progress] = [frozenset(), start]
    numbers = {order[NOWHERE]: NOWHERE}

    def number(progress: _Progress) -> int:
        if progress not in numbers:
            numbers[progress] = len(order)
            order.append(progress)
        return numbers[progress]

    states, slots, targets = [], list[int](), {}
    for state, progress in enumerate(order):  # `number` extends the list as new states turn up
        arrived = sorted(slot for slot, left in progress if not left)
        any_element = frozenset((slot, left) for slot, left in progress if not (left and is_index(left[0])))
        steps: dict[bytes, _Progress] = {}
        for slot, left in progress:
            for taken in range(1, len(left) + 1):
                key = ".".join(left[:taken]).encode(errors="surrogatepass")
                steps[key] = steps.get(key, frozenset()) | {(slot, left[taken:])}
            if left and is_index(left[0]):
                index = (_INDEX_MARK | int(left[0])).to_bytes(_INDEX_BYTES, "little")
                steps[index] = steps.get(index, any_element) | {(slot, left[1:])}
        for token, following in steps.items():
            targets[mmh3.hash64(token, state, signed=False)[0]] = number(following)
        is_leaf = bool(arrived) and not steps
        states.append((len(slots), len(slots) + len(arrived), number(any_element), any_element != progress, is_leaf))
        slots += arrived

    edges = np.zeros(16 << max(len(targets).bit_length(), 8), _EDGE)  # so that unwanted keys seldom share one
    for hashed, target in targets.items():
        at = hashed % len(edges)
        while edges[at]["target"]:
            at = (at + 1) % len(edges)
        edges[at] = hashed, target
    return Paths(np.array(states, _STATE), np.array(slots, np.uint32), edges)


@inline
def find_edge(paths: Paths, hashed: np.uint64) -> np.uint64:
    """The edge with this hash, or else an unused one, whose target is NOWHERE."""
    mask = np.uint64(len(paths.edges) - 1)
    at = hashed & mask
    while paths.edges[at].hash != hashed and paths.edges[at].target:
        at = (at + np.uint64(1)) & mask
    return at


@inline
def element_state(paths: Paths, state: int, index: int) -> int:
    if paths.states[np.uint64(state)].indexed:
        target = paths.edges[find_edge(paths, hash_word(_INDEX_MARK | index, _INDEX_BYTES, state))].target
        if target:
            return int(np.int64(target))
    return int(np.int64(paths.states[np.uint64(state)].elements))
