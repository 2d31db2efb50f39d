"""Sums over a stretch of learned events. Whatever is shown about recent events is worked out from these."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, kernel
from streamfm.features.batch import Batch
from streamfm.learning.outcomes import OUTCOME, add_outcome, add_to_histogram
from streamfm.models.kernels import Trace
from streamfm.models.logistic import Predictions

Keys = NDArray[np.uint64]
Floats = NDArray[np.float64]

SCORE_BINS = 512
SLICE_VALUES = 12
# One key in this many is sampled, to notice it coming back after it was evicted.
_KEYS_PER_SAMPLE = 64
_FEWEST_SAMPLED_KEYS, _MOST_SAMPLED_KEYS = 1 << 10, 1 << 18

_EXTRA = np.dtype([("shadow_loss", "f8"), ("returned", "f8")])
FIELD_COUNTS = ("values", "missing", "unseen")
_VALUES, _MISSING, _UNSEEN = range(len(FIELD_COUNTS))


class Tallies(NamedTuple):
    """The sums of the stretch that is open."""

    outcome: NDArray[Any]
    extra: NDArray[Any]
    """The shadow's loss, and about how many features came back after their rows were evicted."""
    scores: Floats
    """[label, bin of the logit]: weights"""
    fields: NDArray[np.int64]
    """[count, field]"""
    missing_keys: Keys
    slice_fields: NDArray[np.int64]
    slice_keys: Keys
    """[slice, value]"""
    slices: NDArray[Any]
    sampled_keys: Keys
    """Sampled keys that have been given a row. One that is given a row again was evicted in between."""

    @classmethod
    def allocate(cls, missing_keys: list[int], slice_fields: list[int], capacity: int) -> "Tallies":
        by_value = len(slice_fields), SLICE_VALUES
        sampled_keys = min(max(4 * capacity // _KEYS_PER_SAMPLE, _FEWEST_SAMPLED_KEYS), _MOST_SAMPLED_KEYS)
        return cls(
            np.zeros(1, OUTCOME),
            np.zeros(1, _EXTRA),
            np.zeros((2, SCORE_BINS)),
            np.zeros((len(FIELD_COUNTS), len(missing_keys)), np.int64),
            np.array(missing_keys, np.uint64),
            np.array(slice_fields, np.int64),
            np.zeros(by_value, np.uint64),
            np.zeros(by_value, OUTCOME),
            np.zeros(sampled_keys, np.uint64),
        )

    def clear(self) -> None:
        for sums in self.outcome, self.extra, self.scores, self.fields:
            sums.fill(0)


@inline
def _tally_feature(tallies: Tallies, batch: Batch, trace: Trace, i: np.uint64, field: np.uint64) -> None:
    tallies.fields[_VALUES, field] += 1
    tallies.fields[_MISSING, field] += batch.key[i] == tallies.missing_keys[field]
    tallies.fields[_UNSEEN, field] += trace.unseen[i]


@inline
def _tally_fields(tallies: Tallies, batch: Batch, trace: Trace, first: np.uint64, stop: np.uint64) -> None:
    if stop - first == len(tallies.missing_keys):  # one value in each field, which compiles to vector code
        for field in range(stop - first):
            _tally_feature(tallies, batch, trace, first + np.uint64(field), np.uint64(field))
    else:
        for i in range(first, stop):
            _tally_feature(tallies, batch, trace, np.uint64(i), np.uint64(batch.field[i]))


@inline
def _tally_returns(tallies: Tallies, new_keys: Keys) -> None:
    for key in new_keys:
        if key % np.uint64(_KEYS_PER_SAMPLE) == 0:
            slot = (key >> np.uint64(32)) * np.uint64(len(tallies.sampled_keys)) >> np.uint64(32)
            tallies.extra[0].returned += _KEYS_PER_SAMPLE * (tallies.sampled_keys[slot] == key)
            tallies.sampled_keys[slot] = key


def tally(tallies: Tallies, batch: Batch, trace: Trace, scores: Predictions, shadow: Predictions | None) -> None:
    shadow_loss = shadow.loss if shadow else np.zeros_like(scores.loss)
    _tally(tallies, batch, trace, scores, shadow_loss, batch.key[trace.unseen.nonzero()])


@kernel
def _tally(
    tallies: Tallies, batch: Batch, trace: Trace, scores: Predictions, shadow_loss: Floats, new_keys: Keys
) -> None:
    _tally_returns(tallies, new_keys)
    for event in range(len(trace.logits)):
        if math.isnan(trace.logits[event]):
            continue
        first, stop = np.uint64(batch.offsets[event]), np.uint64(batch.offsets[event + 1])
        add_outcome(tallies.outcome[0], batch, scores, event)
        add_to_histogram(tallies.scores, batch, scores, event)
        tallies.extra[0].shadow_loss += batch.weight[event] * shadow_loss[event]
        _tally_fields(tallies, batch, trace, first, stop)
        for number in range(len(tallies.slice_fields)):
            field = tallies.slice_fields[number]
            for i in range(np.int64(first) + field, np.int64(stop)):  # every earlier field has a feature
                if batch.field[i] > field:
                    break
                for value in range(SLICE_VALUES):
                    if batch.key[i] == tallies.slice_keys[number, value]:
                        add_outcome(tallies.slices[number, value], batch, scores, event)
