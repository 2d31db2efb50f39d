"""Tells the user about rejected records."""

import logging

import numpy as np

from streamfm.errors import Reason
from streamfm.features.batch import Batch
from streamfm.sources.chunk import Chunk

log = logging.getLogger(__name__)


class RejectLog:
    """Logs the first record of each reason. The rest are only counted."""

    def __init__(self) -> None:
        self._logged = np.zeros(len(Reason), bool)
        self._logged[Reason.NONE] = True

    def note(self, chunk: Chunk, batch: Batch) -> None:
        while not (logged := self._logged[batch.reason]).all():
            index = logged.argmin()
            reason = Reason(batch.reason[index])
            self._logged[reason] = True
            log.warning("skipping %s %d, and any like it: %s", chunk.unit, chunk.places[index], reason.explanation)
