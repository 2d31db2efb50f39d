"""What can go wrong: errors that stop a run, and reasons for which one record is skipped."""

import difflib
from collections.abc import Iterable
from enum import IntEnum
from importlib.util import find_spec
from typing import Any, Self

from streamfm.limits import MAX_DEPTH, MAX_ELEMENTS, MAX_RECORD_BYTES, MAX_VALUES, MAX_WEIGHT


class StreamfmError(Exception):
    """A fault that the user can mend. The message is one line that names the cause."""


class Reason(IntEnum):
    """Why a record was not learned. Checkpoints and metrics carry the lower-case name, not the number."""

    explanation: str

    def __new__(cls, number: int, explanation: str = "") -> Self:
        reason = int.__new__(cls, number)
        reason._value_, reason.explanation = number, explanation
        return reason

    NONE = 0
    INVALID_JSON = 1, "it is not valid JSON"
    INVALID_UTF8 = 2, "it is not UTF-8 (--encoding names a file's encoding)"
    NOT_AN_OBJECT = 3, "it is not a JSON object"
    WRONG_CELL_COUNT = 4, "it has more or fewer cells than the first row, or a quote that is never closed"
    TOMBSTONE = 5, "it has no value"
    TOO_LARGE = 6, f"it is larger than {MAX_RECORD_BYTES >> 20} MiB, or is in a Kafka batch that is too large"
    TOO_DEEP = 7, f"it is nested more than {MAX_DEPTH} deep"
    TOO_MANY_VALUES = 8, f"it has more than {MAX_VALUES:,} values, or more than the model has rows"
    MISSING_LABEL = 9, "it has no label"
    UNKNOWN_LABEL = 10, "its label is not 1, 0, -1, true, false, yes or no"
    BAD_WEIGHT = 11, f"its weight is not a number from 0 to {MAX_WEIGHT:,.0f}"
    BAD_TIME = 12, "a time in it is neither ISO 8601 nor an epoch count"
    NOT_A_NUMBER = 13, "a number or value field holds something else, such as a word or a decimal comma"
    NOT_A_VALUE = 14, "a field holds an object, or something that JSON cannot"
    INVALID_AVRO = 15, "it is not an Avro record in the Confluent wire format"
    UNKNOWN_SCHEMA = 16, "it is Avro, and --schema-registry names no registry that has its schema"
    TOO_MANY_ELEMENTS = 17, f"the list to explode has more than {MAX_ELEMENTS:,} elements, or makes events too large"
    MISSING_ID = 18, "it lacks exactly one value for a part of the id to join on"
    MISSING_TIME = 19, "it has no time"
    STRAY_TIME = 20, "its time is far ahead of the records around it"
    LATE_IMPRESSION = 21, "it is older than the impressions before it by more than window plus grace"
    BAD_FEATURE = 22, "a feature is not index:value (libsvm), field:index:value (libffm), or a name after a | (VW)"
    COMPOUND_LABEL = 23, "multi-label, cost-sensitive, bandit, shared and label:weight examples are not supported"
    BASE_PREDICTION = 24, "a base prediction, the third number of a Vowpal Wabbit label, is not supported"
    QUERY_ID = 25, "ranking by qid is not supported"
    # From here on nothing is wrong with the record: it is left out on purpose.
    SKIPPED = 26, "its time is in a range that is skipped"
    FILTERED = 27, "it does not meet --where, or has no element to explode"
    DOWN_SAMPLED = 28, "it is a negative that down-sampling drops"
    DUPLICATE_IMPRESSION = 29, "an impression with its id came within one window of it"

    @property
    def is_fault(self) -> bool:
        return Reason.NONE < self < Reason.SKIPPED

    @property
    def label(self) -> str:
        return self.name.lower()


class RejectedEvents(StreamfmError, ValueError):
    """Some events could not be scored. The others were."""

    def __init__(self, reasons: dict[int, Reason], scores: Any) -> None:
        self.reasons = reasons
        """By the record's index."""
        self.scores = scores
        """Every event's, with NaN for the rejected. An exploded record has several."""
        self.index = min(reasons)
        more = f" (and {len(reasons) - 1:,} more)" if len(reasons) > 1 else ""
        super().__init__(f"cannot score the event at index {self.index}: {reasons[self.index].explanation}{more}")

    def __reduce__(self) -> tuple[Any, ...]:
        return RejectedEvents, (self.reasons, self.scores)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, if any is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def require_torch(feature: str) -> None:
    """Call this before importing torch. `feature` is what the user asked for, such as "--engine torch"."""
    if find_spec("torch") is None:
        raise StreamfmError(f"{feature} needs PyTorch, which is the `torch` extra: pip install '.[torch]'")
