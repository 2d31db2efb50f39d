"""A partition's clock: the latest event time that can be believed.

A small step forward is believed at once. A jump is believed only if the records after it agree, so that a wrong
timestamp neither closes every window nor holds up its partition.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel
from streamfm.errors import Reason

_LOOK_AHEAD = 256
_DAY = 86_400.0
_MONTH = 30 * _DAY


class Tolerance(NamedTuple):
    """How far a record's time may run ahead, in seconds."""

    step: float
    """How far ahead a time may be and be believed at once."""
    disorder: float
    """How far ahead of the records after it a time may be and not be stray."""


@inline
def _count_following(times: NDArray[np.float64], at: int, clock: float, tolerance: Tolerance) -> tuple[int, int, int]:
    """Of the records after this one: how many are not late, how many are near it or later, and how many agree."""
    timely = near = agreeing = 0
    for later in range(at + 1, min(at + 1 + _LOOK_AHEAD, len(times))):
        timely += times[later] >= clock - tolerance.disorder
        near += times[later] >= times[at] - tolerance.disorder
        agreeing += times[later] >= times[at] - tolerance.step
    return timely, near, agreeing


@kernel
def advance_clock(
    times: NDArray[np.float64],
    clocks: NDArray[np.float64],
    reasons: NDArray[np.uint8],
    clock: float,
    tolerance: Tolerance,
    overdue: int,
    now: float,
) -> int:
    """Fill in the clock after each record, and flag the stray. Returns the first record that has too few after it.

    The first `overdue` records make do with as many as there are.
    """
    for at in range(len(times)):
        time, is_stray = times[at], False
        if clock < time <= clock + tolerance.step:
            clock = time
        elif -math.inf < clock <= now + _DAY and time > now + _DAY:
            is_stray = True
        elif time > clock:
            if at >= overdue and at + _LOOK_AHEAD >= len(times):
                return at
            timely, near, agreeing = _count_following(times, at, clock, tolerance)
            is_alone = not agreeing and clock > -math.inf
            is_stray = 2 * near < timely or (is_alone and time > clock + _MONTH)
            if 2 * agreeing >= timely and not (is_stray or (is_alone and clock <= now < time - tolerance.step)):
                clock = time
        clocks[at] = clock
        if is_stray and not reasons[at]:
            reasons[at] = Reason.STRAY_TIME.value
    return len(times)
