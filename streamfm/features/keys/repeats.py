"""Sorts one field's features by key, and merges those that repeat."""

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, outline

Keys = NDArray[np.uint64]
Xs = NDArray[np.float32]

_MOST_RANKED = 256
_LANES = 16
_NO_KEY = np.uint64(2**64 - 1)


@inline
def _rank_sort(keys: Keys, xs: Xs, first: int, stop: int, padded: int) -> None:
    """Each key goes to the place that the count of smaller ones gives. That is quadratic, but it has no branch.

    It overwrites `padded` features past the stop. A repeat leaves a gap, which has `_NO_KEY`.
    """
    copies = keys[stop : stop + padded]
    for at in range(padded):
        copies[at] = _NO_KEY
    for at in range(stop - first):
        source, copy = np.uint64(first + at), np.uint64(stop + at)
        keys[copy], xs[copy], keys[source], xs[source] = keys[source], xs[source], _NO_KEY, 0
    for at in range(stop - first):
        key, smaller = copies[at], 0
        for other in range(len(copies)):
            smaller += copies[other] < key
        keys[np.uint64(first + smaller)] = key
        xs[np.uint64(first + smaller)] += xs[np.uint64(stop + at)]


@inline
def _shell_sort(keys: Keys, xs: Xs, first: int, stop: int) -> None:
    gap = 1
    while gap < (stop - first) // 3:
        gap = 3 * gap + 1
    while gap:
        for source in range(first + gap, stop):
            key, x, at = keys[source], xs[source], source
            while at - gap >= first and keys[np.uint64(at - gap)] > key:
                keys[np.uint64(at)], xs[np.uint64(at)] = keys[np.uint64(at - gap)], xs[np.uint64(at - gap)]
                at -= gap
            keys[at], xs[at] = key, x
        gap //= 3


@outline
def sum_repeats(keys: Keys, xs: Xs, first: int, stop: int) -> int:
    """A repeated key gets the sum of its x. Returns the new stop. Whatever lies past the old one is lost."""
    padded = stop - first + (first - stop) % _LANES
    if padded <= min(_MOST_RANKED, len(keys) - stop):
        _rank_sort(keys, xs, first, stop, padded)
    else:
        _shell_sort(keys, xs, first, stop)
    end = first + 1
    for source in range(first + 1, stop):
        key, x = keys[np.uint64(source)], xs[np.uint64(source)]
        if key == keys[np.uint64(end - 1)]:
            xs[np.uint64(end - 1)] += x
        elif key != _NO_KEY:
            keys[np.uint64(end)], xs[np.uint64(end)] = key, x
            end += 1
    return end
