"""Served scores on a live stream: a sample is scored on arrival, by whatever is published at that moment."""

import logging
import queue
import random
import threading
import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Any

from streamfm.errors import StreamfmError
from streamfm.evaluation.contenders import Contender
from streamfm.evaluation.published import PublishedCopy, StoreScorer
from streamfm.evaluation.sampler import SHADOW_COLUMN, Block, Sampler
from streamfm.features.exploding import Exploder
from streamfm.features.featurizer import Featurizer
from streamfm.features.stream import Featurized
from streamfm.joining.notices import JoinItem
from streamfm.learning.trainer import Step, Trainer
from streamfm.models.shadow import ShadowCopy
from streamfm.publishing.publisher import Publisher, Timer
from streamfm.settings import Interval
from streamfm.sources.background import SECOND_READER
from streamfm.sources.chunk import Chunk
from streamfm.sources.opening import Sources
from streamfm.sources.stream import Source

log = logging.getLogger(__name__)

_EVENTS_PER_SECOND, _BURST_EVENTS, _FEWEST_EVENTS = 1000, 2000, 50
# However long the join's window, no more than these wait for their labels.
_MOST_PENDING_EVENTS, _MOST_PENDING_PARTS = 500_000, 20_000


class _Throttle:
    """Chooses runs of records from those that arrive, at a bounded rate."""

    def __init__(self, wait: float) -> None:
        self._rate = min(_EVENTS_PER_SECOND, _MOST_PENDING_EVENTS / max(wait, 1))
        self._least_gap, self._taken_at = wait / _MOST_PENDING_PARTS, -float(_BURST_EVENTS) / self._rate
        self._allowance, self._passed = 0.0, 0

    def choose(self, chunk: Chunk) -> tuple[int, int, float] | None:
        """The run's bounds, and how many events each of its own stands for."""
        gap, self._passed = time.monotonic() - self._taken_at, self._passed + len(chunk)
        allowance = min(self._allowance + gap * self._rate, _BURST_EVENTS)
        if gap < self._least_gap or allowance < min(len(chunk), _FEWEST_EVENTS):
            return None
        count = min(int(allowance), len(chunk))
        start = int(chunk.places.searchsorted(chunk.places[random.randint(0, len(chunk) - count)]))
        stop = chunk.record_end(start + count)
        factor = self._passed / (stop - start)
        self._taken_at, self._allowance, self._passed = self._taken_at + gap, allowance - (stop - start), 0
        return start, stop, factor


class Live(Sampler):
    """The model's scores come from the store. What is not published is copied whenever the model is."""

    def __init__(
        self,
        trainer: Trainer,
        contenders: Sequence[Contender],
        publisher: Publisher | None,
        every: Interval,
        wait: float,
        sources: Sources,
    ) -> None:
        """Without a publisher, the model counts as published this often. `wait` is the join's."""
        super().__init__(trainer, contenders)
        self._publisher, self._every, self._timer = publisher, every, Timer(trainer.events)
        self._store = StoreScorer(publisher.store, trainer.model.shape) if publisher else None
        models = [trainer.model, *(contender.trainer.model for contender in contenders)]
        self._copies = {column: PublishedCopy(model) for column, model in enumerate(models) if column or not publisher}
        self._shadow = ShadowCopy(trainer.model.shadow, trainer.model.table.capacity) if trainer.model.shadow else None
        self._published: str | None = None
        self._throttle, self._is_joined = _Throttle(wait), bool(sources.clicks)
        self._arrived = queue.SimpleQueue[tuple[Featurized, float, str]]()
        self._closed, self._reader = threading.Event(), None
        if sources.clicks and sources.reopen:  # the join reads a whole window behind
            self._reader = threading.Thread(
                target=self._read, args=[sources.reopen(True)], name=SECOND_READER, daemon=True
            )
            self._reader.start()

    def describe(self) -> dict[str, Any]:
        text = "by what was published" if self._publisher else "by what would have been published"
        return {"events": None, "seconds": None, "text": text}

    def attach(self, items: Iterable[JoinItem]) -> Generator[JoinItem, None, None]:
        for item in items:
            while not self._arrived.empty():
                events, factor, published = self._arrived.get()
                if published == self._published:
                    self._score(events, factor, published)
            self._follow_publishing()
            yield item

    def blocks_during(self, events: Featurized) -> list[Block]:
        if self._published and not self._is_joined and (chosen := self._throttle.choose(events.chunk)):
            start, stop, factor = chosen
            self._score(
                Featurized(events.chunk.slice(start, stop), events.batch.slice(start, stop)), factor, self._published
            )
        return []

    def observe(self, step: Step) -> None:
        if self._shadow:
            self._shadow.forget(step.trace)

    def close(self) -> None:
        self._closed.set()
        if self._store:
            self._store.close()
        super().close()

    def _follow_publishing(self) -> None:
        published = self._published
        if self._publisher:
            published = self._publisher.published()
        elif self._trainer.learned and self._timer.is_due(self._every, self._trainer.events):
            published, self._timer = str(self._trainer.revision), Timer(self._trainer.events)
        if published != self._published:
            self._published = published
            for copy in self._copies.values():
                copy.update()
            if self._shadow:
                self._shadow.update(self._trainer.model.table)

    def _score(self, events: Featurized, factor: float, published: str) -> None:
        if self.pending.count > _MOST_PENDING_PARTS or (self._store and not self._store.has_room):
            return
        scores, batches = self._new_scores(events, factor)
        for column, copy in self._copies.items():
            scores.events["logits"][:, column] = copy.model.score(batches[column])
        if self._shadow:
            scores.events["logits"][:, SHADOW_COLUMN] = self._shadow.score(self._trainer.model.table, events.batch)
        if self._store:
            self._store.submit(published, events.batch, scores)

    def _read(self, source: Source) -> None:
        schema = self._trainer.schema
        explode, featurize = Exploder(schema.explode, learning=True), Featurizer(schema)
        try:
            with closing(source), closing(source.read({})) as items:
                for item in items:
                    if self._closed.is_set():
                        return
                    if (
                        isinstance(item, Chunk)
                        and (published := self._published)
                        and (chosen := self._throttle.choose(item))
                    ):
                        for part in explode(item.slice(*chosen[:2])):
                            self._arrived.put((Featurized(part, featurize(part)), chosen[2], published))
        except StreamfmError as error:
            log.warning("there will be no more served figures, as new impressions cannot be read: %s", error)
