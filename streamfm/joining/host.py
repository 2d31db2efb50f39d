"""What the join needs of the learner."""

from typing import Protocol

from streamfm.features.batch import Batch
from streamfm.sources.chunk import Chunk
from streamfm.times import TimeRange


class Host(Protocol):
    tick_seconds: float
    workers: int

    @property
    def skipped_times(self) -> list[TimeRange]: ...
    def skip(self, times: TimeRange) -> None: ...
    def records_until_checkpoint(self) -> int: ...
    def note_clicks(self, chunk: Chunk, batch: Batch) -> None: ...
