"""Stops a run whose settings plainly do not suit its records."""

import numpy as np

from streamfm.errors import Reason, StreamfmError
from streamfm.features.batch import Batch
from streamfm.features.schema import Schema
from streamfm.joining.startup_check import JoinStartupCheck
from streamfm.monitoring.rejects import record_text
from streamfm.sources.chunk import Chunk

_CHECKED_RECORDS = 1000
_MANY_LABELS = 20
_NEARLY_ALL = 0.95
_EXAMPLE_BYTES = 200
# These say nothing about whether the settings suit the data.
_EXPECTED = [Reason.TOMBSTONE, *(reason for reason in Reason if reason and not reason.is_fault)]


class StartupCheck:
    """Stops a run whose first records are nearly all useless, or lose one outcome: the settings are then at fault.

    A run that goes on inside a known file is not checked, or a kill within a bad stretch would stop it for good.
    """

    def __init__(self, is_needed: bool, known_origins: set[str], least_records: int, least_to_stop: int) -> None:
        """It judges no fewer than `least_records`, and stops a run that has ended for no fewer than `least_to_stop`."""
        self._least_to_stop = least_to_stop
        self._join_check: JoinStartupCheck | None = None
        self._counts, self._values = np.zeros(len(Reason), np.int64), 0
        self._positives = self._counted_labels = 0
        self._negatives_left_out, self._least_records = False, least_records
        self._examples: dict[int, str] = {}
        self._over, self._known_origins = not is_needed, known_origins

    @property
    def is_failing(self) -> bool:
        """Whether what has been learned so far is not to be kept."""
        return (not self._over and self._fault() is not None) or bool(self._join_check and self._join_check.is_failing)

    def include(self, join_check: JoinStartupCheck) -> None:
        self._join_check = join_check

    def note(self, chunk: Chunk, batch: Batch, schema: Schema) -> None:
        self._over |= chunk.origin in self._known_origins and not self._counts.any()
        if self._over:
            return
        self._counts += np.bincount(batch.reason, minlength=len(Reason))
        self._counts[_EXPECTED] = 0
        self._positives += int(batch.label[batch.reason == Reason.NONE].sum())
        self._counted_labels += int(batch.label[batch.reason == Reason.UNKNOWN_LABEL].sum())
        self._negatives_left_out |= bool((batch.reason == Reason.DOWN_SAMPLED).any())
        missing_keys = np.array([field.missing_key for field in schema.fields], np.uint64)
        self._values += int((batch.key != missing_keys[batch.field]).sum())
        for reason, index in zip(*np.unique(batch.reason, return_index=True), strict=True):
            if reason not in self._examples:
                example = record_text(chunk, index, _EXAMPLE_BYTES)
                self._examples[int(reason)] = f"{chunk.unit} {chunk.places[index]} is: {example}"
        if self._counts.sum() >= _CHECKED_RECORDS:
            self.finish()

    def finish(self) -> None:
        if not self._over and (fault := self._fault()) and self._counts.sum() >= self._least_to_stop:
            finding, reason = fault
            raise StreamfmError(f"{finding} (--keep-going goes on regardless). For example, {self._examples[reason]}")
        self._over = True

    def _fault(self) -> tuple[str, Reason] | None:
        records, learned, unlabelled = self._counts.sum(), self._counts[Reason.NONE], self._counts[Reason.MISSING_LABEL]
        if records < self._least_records:
            return None
        if min(learned, self._values) < (1 - _NEARLY_ALL) * records:
            if reason := Reason(int(self._counts.argmax())):
                rejected = f"{records - learned:,} of the first {records:,} records were rejected"
                return f"{rejected}, most because {reason.explanation}", reason
            return f"hardly any of the first {records:,} records has a value in any of the model's fields", reason
        if min(learned, unlabelled) >= _MANY_LABELS and self._positives == learned and not self._negatives_left_out:
            return (
                "every label is either positive or missing, and a missing one is no negative: write 0",
                Reason.MISSING_LABEL,
            )
        if self._counted_labels >= max(_MANY_LABELS, self._positives / 10):
            return "many labels are numbers above 1, which are rejected: write 1 for any click", Reason.UNKNOWN_LABEL
        return None
