"""What can go wrong: errors that stop a run, and reasons for which one record is skipped."""

from enum import IntEnum


class StreamfmError(Exception):
    """A fault that the user can mend. The message is one line that names the cause."""


class Reason(IntEnum):
    """Why a record was rejected. Checkpoints and metrics carry the lower-case name, not the number."""

    NONE = 0
    INVALID_JSON = 1
    INVALID_UTF8 = 2
    NOT_AN_OBJECT = 3
    WRONG_CELL_COUNT = 4
    TOMBSTONE = 5
    TOO_LARGE = 6
    TOO_DEEP = 7
    TOO_MANY_VALUES = 8
    MISSING_LABEL = 9
    UNKNOWN_LABEL = 10
    BAD_WEIGHT = 11
    BAD_TIME = 12
    NOT_A_NUMBER = 13
    NOT_A_VALUE = 14

    @property
    def label(self) -> str:
        return self.name.lower()
