"""Combines what several workers did to the same weights, starting from the same base.

Adding their steps is right while each step is small. But on a weight that all see often, each has made the whole
correction, and the sum would overshoot. The accumulators tell the two apart. With ΔG added to G, Adagrad has gone
a share a / (1 + a) of the way to the optimum, where a = s (√(G + ΔG) - √G) for a stiffness s. So the sum of n
workers' steps is scaled by what one learner would have covered with all of ΔG, over what they did with ΔG / n each.

For one weight alone s is 2η, but all of an event's fields move its score together, so each term has a measured s.
Too small a one overshoots, and too large a one only learns a little slower.
"""

from typing import NamedTuple

import numpy as np

from streamfm.compiled.jit import kernel
from streamfm.distributed.group import Group
from streamfm.models.weights import ACCUMULATOR, VALUE, Floats, Rows


class WeightBlock(NamedTuple):
    """Some of one parameter's weights, to be merged. Both arrays are [place, part, lane]."""

    current: Floats
    base: Floats
    """As of the last merge, and the same for all workers."""
    places: Rows
    base_places: Rows
    effective_workers: Floats
    """For each place, among how many workers its events were in effect divided."""
    stiffness: np.float32


def combine(group: Group, blocks: list[WeightBlock]) -> None:
    """Afterwards the current weights equal the new base."""
    shapes = [(len(block.places), *block.current.shape[1:]) for block in blocks]
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    flat = np.empty(ends[-1], np.float32)
    changes = [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
    for block, change in zip(blocks, changes, strict=True):
        _take_changes(block, change)
    group.add_up(flat)
    for block, change in zip(blocks, changes, strict=True):
        _apply(block, change)


@kernel
def _take_changes(block: WeightBlock, changes: Floats) -> None:
    for at in range(len(changes)):
        for part in range(2):
            current, base = block.current[block.places[at], part], block.base[block.base_places[at], part]
            change = changes[at, part]
            for lane in range(len(change)):
                change[lane] = current[lane] - base[lane]


@kernel
def _apply(block: WeightBlock, changes: Floats) -> None:
    zero, one, half = np.float32(0), np.float32(1), np.float32(0.5)
    for at in range(len(changes)):
        values, accumulators = block.base[block.base_places[at], VALUE], block.base[block.base_places[at], ACCUMULATOR]
        steps, added, share = changes[at, VALUE], changes[at, ACCUMULATOR], one / block.effective_workers[at]
        for lane in range(len(values)):
            before = accumulators[lane]
            gained = added[lane] if added[lane] > zero else zero  # forgetting can make it negative
            root, each, together = np.sqrt(before), np.sqrt(before + gained * share), np.sqrt(before + gained)
            covered_by_one = (one + block.stiffness * (each - root)) * (each + root)
            values[lane] += (
                steps[lane] * covered_by_one / ((one + block.stiffness * (together - root)) * (together + root))
            )
            accumulators[lane] = before + (added[lane] if added[lane] > -half * before else -half * before)
        for part in range(2):
            current, base = block.current[block.places[at], part], block.base[block.base_places[at], part]
            for lane in range(len(base)):
                current[lane] = base[lane]
