"""`--holdout`: a run learns all but the end of its files, and is then evaluated on that end."""

import logging
import threading
from contextlib import closing

from streamfm.errors import StreamfmError
from streamfm.pipeline import train
from streamfm.pipeline.frozen import FrozenRun
from streamfm.pipeline.run import Run
from streamfm.sources.background import SECOND_READER, in_background
from streamfm.sources.chunk import Chunk, Positions
from streamfm.sources.opening import Sources
from streamfm.sources.stream import Source, Stream, chunks_in

log = logging.getLogger(__name__)

_KEPT = {"logloss", "auc", "grouped_auc", "calibration", "comparisons", "reliability", "slices"}


class _FirstRecords(Source):
    """So many records of another source."""

    def __init__(self, source: Source, count: int) -> None:
        self._source, self._count, self.status = source, count, source.status

    def read(self, positions: Positions) -> Stream:
        left = self._count
        with closing(self._source.read(positions)) as items:
            while left and (item := next(items, None)) is not None:
                if isinstance(item, Chunk):
                    item = item.slice(0, left)
                    left -= len(item)
                yield item


def without_holdout(run: Run, sources: Sources) -> Sources:
    """The share is of all the records in the files, so a run that resumes holds out the same ones."""
    share, reopen = run.settings.evaluation.holdout, sources.reopen
    if not share:
        return sources
    if sources.events.status.bytes_total is None or reopen is None:
        raise StreamfmError("--holdout needs files, whose end is known; for a topic, use `streamfm evaluate`")

    def count(positions: Positions) -> int:
        return sum(map(len, chunks_in(in_background(reopen(False).read(positions), name=SECOND_READER))))

    records = count({})
    held_out, unread = round(share * records), count(run.positions) if run.positions else records
    if unread < held_out:
        raise StreamfmError("the store has already learned events that --holdout is to keep from it: use a new store")
    if records and not 0 < held_out < records:
        raise StreamfmError(f"there are too few records to hold out {share * 100:g}% of them")
    return sources._replace(events=_FirstRecords(sources.events, unread - held_out))


def evaluate_holdout(run: Run, stop: threading.Event) -> None:
    """Of a run that has ended. The figures go into its summary."""
    log.info("evaluating the held-out end")
    frozen = FrozenRun.after(run)
    train(frozen, frozen.open_sources(), stop)
    if not stop.is_set():
        results = frozen.results()
        run.add_holdout({name: results[name] for name in results.keys() & _KEPT} | {"events": results["evaluated"]})
