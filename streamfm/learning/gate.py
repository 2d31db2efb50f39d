"""Decides whether a snapshot may be published. docs/reliability.md gives the rules and their reasons."""

import logging

import numpy as np

from streamfm.features.batch import Batch
from streamfm.learning.recent import RecentEvents
from streamfm.models.model import Model, Tensors
from streamfm.models.weights import Floats
from streamfm.monitoring.evidence import TRIPPING_NATS, Watch, evidence_in, looks_flipped
from streamfm.snapshots.manifest import Hold, Manifest
from streamfm.snapshots.restore import newest_whole, scoring_model
from streamfm.snapshots.store import Mark, Store

log = logging.getLogger(__name__)

NOT_FINITE = "some weights are not finite"
_FLIPPED = "the model now fits earlier events only with their labels swapped"

_REFERENCE_EVENTS = 4000
_REFERENCE_FEATURES = 160_000
# A model fits flipped labels within this many events, so it is compared with events at least this old.
_REFERENCE_LAG = 100_000
# To end a hold, look at the fewest recent events that can be judged.
_RECOVERY_WINDOWS = (4000, 16_000, 64_000, 256_000)
_RECOVERY_NATS = TRIPPING_NATS / 20


class Gate:
    def __init__(self, saved: Tensors | None = None, manifest: Manifest | None = None) -> None:
        saved = saved or {}
        self.hold = manifest.hold if manifest else None
        self.before_hold = manifest.checkpoint.before_hold if manifest else None
        self.held_snapshots = 0
        self._watch = Watch(saved.get("watch"))
        self._recent = RecentEvents()
        self._since_reference = int(saved.get("since_reference", [0])[0])
        self._references = [
            Batch(*(saved[f"reference{number}.{name}"].copy() for name in Batch._fields))
            for number in range(2)
            if f"reference{number}.key" in saved
        ]

    def tensors(self) -> Tensors:
        tensors = {"watch": self._watch.state, "since_reference": np.array([self._since_reference])}
        for number, batch in enumerate(self._references):
            tensors |= {f"reference{number}.{name}": column for name, column in batch._asdict().items()}
        return tensors

    def observe(self, batch: Batch, logits: Floats, learned: int) -> None:
        if not learned:
            return
        self._watch.add(batch, logits)
        self._recent.add(batch)
        self._since_reference += learned
        if not self._references and self._since_reference >= _REFERENCE_EVENTS:
            self._take_reference()

    def review(self, name: str, model: Model, is_finite: bool, store: Store) -> Hold | None:
        """The hold on the snapshot of this name, if any."""
        earlier = self.hold
        if self.hold and max(store.marked(Mark.ACCEPTED), default="") >= self.hold.since:
            self.hold, self._watch, self._references = None, Watch(), []
        latched = self.hold.reason if self.hold else self._watch.peak.complaint()
        if latched and self._has_recovered(model, store):
            latched = None
        if reason := (self._complaint(model) or latched) if is_finite else NOT_FINITE:
            self.held_snapshots += 1
            if self.hold is None:
                self.hold, self.before_hold = (
                    Hold(reason, name),
                    newest_whole(store, lambda manifest: manifest.name, published=True),
                )
            elif reason == NOT_FINITE:
                self.hold = Hold(reason, self.hold.since)
            log.warning("snapshot %s is held back from scorers: %s; see `streamfm snapshots`", name, self.hold.reason)
        else:
            self.hold = None
            if earlier:
                log.info("the hold has ended, and snapshot %s is published", name)
            if self._since_reference >= _REFERENCE_LAG:
                self._take_reference()
        self._watch.forget_peak()
        return self.hold

    def _take_reference(self) -> None:
        self._references = [*self._references[-1:], self._recent.last(_REFERENCE_EVENTS, _REFERENCE_FEATURES)]
        self._since_reference = 0

    def _complaint(self, model: Model) -> str | None:
        flipped = any(looks_flipped(events, model.score(events)) for events in self._references)
        return _FLIPPED if flipped else self._watch.now.complaint()

    def _has_recovered(self, model: Model, store: Store) -> bool:
        """Whether the last published model is acceptable on recent events.

        If none has been published, the question is turned round: whether this model is acceptable on early ones.
        """
        keys = np.unique(self._recent.last(_RECOVERY_WINDOWS[-1]).key)
        published = newest_whole(store, lambda manifest: scoring_model(store, manifest, keys), published=True)
        samples = map(self._recent.last, _RECOVERY_WINDOWS) if published else self._references
        for events in samples:
            if evidence := evidence_in(events, (published or model).score(events)):
                return not evidence.complaint(_RECOVERY_NATS)
        # Too few clicks to judge. That is good enough only if there is no more to be had.
        return self._recent.is_full if published else True
