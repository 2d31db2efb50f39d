"""Tells the user about rejected records."""

import logging
import time
from typing import NamedTuple

import numpy as np

from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.monitoring.dead_letters import DeadLetters
from streamfm.sources.chunk import Chunk

log = logging.getLogger(__name__)

_SHOWN, _SHOWN_PER_BATCH = 12, 3


class Reject(NamedTuple):
    """One rejected record, as the dashboard lists it."""

    time: float
    position: str
    reason: str
    explanation: str


class RejectLog:
    """Logs the first record of each reason, and keeps them all if there is a file for them."""

    def __init__(self, dead_letters: DeadLetters | None = None) -> None:
        self.latest = tuple[Reject, ...]()
        self._dead_letters = dead_letters
        self._logged = np.array([not reason.is_fault for reason in Reason])

    def note(self, chunk: Chunk, batch: Batch) -> None:
        if not batch.reason.any():
            return
        for index in np.flatnonzero((batch.reason != 0) & (batch.reason < Reason.SKIPPED))[-_SHOWN_PER_BATCH:]:
            reason, position = Reason(batch.reason[index]), f"{chunk.unit} {chunk.places[index]}"
            reject = Reject(time.time(), position.encode(errors="replace").decode(), reason.label, reason.explanation)
            self.latest = (*self.latest[1 - _SHOWN :], reject)
        while not (logged := self._logged[batch.reason]).all():
            index = logged.argmin()
            reason = Reason(batch.reason[index])
            self._logged[reason] = True
            log.warning("skipping %s %d, and any like it: %s", chunk.unit, chunk.places[index], reason.explanation)
        if self._dead_letters:
            self._dead_letters.write(chunk, batch)
