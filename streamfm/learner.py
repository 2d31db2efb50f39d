"""`streamfm.Learner`: a run that is fed from Python. docs/python.md describes it."""

from itertools import chain, islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import Reason, StreamfmError
from streamfm.features.batch import BATCH_EVENTS
from streamfm.features.exploding import Exploder
from streamfm.features.inference.sample import SAMPLE_RECORDS
from streamfm.features.stream import Featurized
from streamfm.models.logistic import probabilities
from streamfm.models.scoring import EventScorer
from streamfm.models.weights import Floats
from streamfm.pipeline.run import Run
from streamfm.publishing.publisher import Publisher
from streamfm.settings import (
    EventSettings,
    JoinSettings,
    ModelSettings,
    MonitoringSettings,
    Settings,
    StoreSettings,
    names_in,
)
from streamfm.sources.chunk import Chunk
from streamfm.sources.objects import Events, chunks_of

# The join's settings open a store that has learned from one, to score with it.
_HONOURED = names_in(EventSettings, JoinSettings, ModelSettings, StoreSettings, MonitoringSettings) - {
    *("report", "merge_every", "complete", "skip_outages")
}


class Learner:
    """Learns events one at a time. Takes the settings of docs/settings.md as keywords.

    With a `store` it resumes the last checkpoint there, and writes one every `checkpoint_every` and on `close`.
    Only one thread may use it at a time.
    """

    def __init__(self, **settings: Any) -> None:
        given = Settings.of(settings)
        given.refuse_others(_HONOURED, "Learner")
        self._run = Run(given)
        self._explode = Exploder(self._run.settings.events.explode, learning=True)
        self._score_events: EventScorer | None = None

    def learn(self, events: Events) -> NDArray[np.float64]:
        """Returns each event's probability from before its update, or NaN if it was rejected."""
        if self._run.settings.join.clicks:
            raise StreamfmError("`learn` takes labelled events; `streamfm train` joins impressions and clicks")
        chunks = chain.from_iterable(map(self._explode, chunks_of(events, BATCH_EVENTS)))
        if self._run.needs_sample:
            sample = list(islice(chunks, SAMPLE_RECORDS // BATCH_EVENTS))
            self._run.start(sample, complete=any(chunk.table is not None for chunk in sample))
            chunks = chain(sample, chunks)
        return probabilities(np.concatenate([np.zeros(0, np.float32), *map(self._learn, chunks)]))

    def score(self, events: Events) -> NDArray[np.float64]:
        """Each event's probability, as a snapshot taken now would give it."""
        trainer = self._run.started
        self._score_events = self._score_events or EventScorer(trainer.schema)
        return self._score_events(trainer.model.score, events)

    def summary(self) -> dict[str, Any]:
        """Counts and progressive quality over the model's whole life."""
        return self._run.summary()

    def checkpoint(self) -> str:
        """Write a full snapshot now. Returns its name."""
        return self._publisher().checkpoint().name

    def publish(self) -> str:
        """Give scorers the model as it is now, as a delta where that can be done. Returns the snapshot's name."""
        name = self._publisher().publish()
        self._publisher().wait()
        return name

    def close(self, save: bool = True) -> None:
        """Checkpoint what is unsaved, unless told not to, and leave the store to other learners."""
        self._run.close(save)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _learn(self, chunk: Chunk) -> Floats:
        run, batch = self._run, self._run.featurizer(chunk)
        unlearned = run.started.model.score(batch) if run.settings.events.keep_negatives < 1 else None
        step = run.learn(Featurized(chunk, batch))
        assert step is not None
        run.publish_if_due()
        logits = step.scores.logits
        return logits if unlearned is None else np.where(batch.reason == Reason.DOWN_SAMPLED, unlearned, logits)

    def _publisher(self) -> Publisher:
        if self._run.publisher is None or self._run.trainer is None or self._run.is_closed:
            raise StreamfmError("a snapshot needs an open learner that has a store and has learned something")
        return self._run.publisher
