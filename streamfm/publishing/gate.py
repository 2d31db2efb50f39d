"""Decides whether a snapshot may be published. docs/reliability.md gives the rules and their reasons.

To add a rule, return its reason from `Gate._fault`, and test it in tests/learning/test_gate.py. Its statistics are kept
by `observe` and saved by `tensors`. A hold lasts until `_has_recovered`, whichever rule began it.
"""

import logging

import numpy as np

from streamfm.features.batch import Batch
from streamfm.learning.recent import RecentEvents
from streamfm.models.logistic import Predictions
from streamfm.models.model import Model, Tensors, row_bytes
from streamfm.models.weights import Floats
from streamfm.publishing.evidence import BLOCK_EVENTS, TRIPPING_NATS, Cusum, evidence_in, keeps_up, looks_flipped
from streamfm.snapshots.manifest import Hold, Manifest
from streamfm.snapshots.restore import newest_whole, scoring_model
from streamfm.snapshots.store import Mark, Store, sequence_of

log = logging.getLogger(__name__)

# Manifests hold these two, and they are known by their wording.
NOT_FINITE = "some weights are not finite"
NOTHING_LEARNED = "nothing has been learned yet"
_FLIPPED = "the model now fits earlier events only with their labels swapped"

_REFERENCE_EVENTS = 4000
_REFERENCE_FEATURES = 160_000
# A model fits flipped labels within this many events, so it is compared with events at least this old.
_REFERENCE_LAG = 100_000
# To end a hold, look at the fewest recent events that can be judged, and load only their rows.
_RECOVERY_WINDOWS = (4000, 16_000, 64_000, 256_000)
_RECOVERY_BYTES = 128 << 20
_RECOVERY_NATS = TRIPPING_NATS / 20


def _samples(saved: Tensors, title: str) -> list[Batch]:
    prefixes = sorted(name.removesuffix("key") for name in saved if name.startswith(title) and name.endswith(".key"))
    return [Batch(*(saved[prefix + column].copy() for column in Batch._fields)) for prefix in prefixes]


class Gate:
    """Follows what is learned, and holds snapshots back while `_fault` has a reason."""

    def __init__(self, saved: Tensors | None = None, manifest: Manifest | None = None) -> None:
        saved = saved or {}
        self.hold = manifest.hold if manifest else None
        self.before_hold = manifest.saved.before_hold if manifest else None
        self.held_snapshots = 0
        self.references = _samples(saved, "reference")
        """Samples of earlier events that a good model fitted."""
        self._if_accepted = _samples(saved, "if_accepted")  # what replaces them if a held snapshot is accepted
        self._since_reference = int(saved.get("since_reference", [0])[0])
        self._last_reviewed = manifest.name if manifest else ""
        self._cusum = Cusum(saved)
        self.recent = RecentEvents()

    def tensors(self) -> Tensors:
        tensors = self._cusum.tensors() | {"since_reference": np.array([self._since_reference])}
        for title, samples in ("reference", self.references), ("if_accepted", self._if_accepted):
            for number, batch in enumerate(samples):
                tensors |= {f"{title}{number}.{name}": column for name, column in batch._asdict().items()}
        return tensors

    def observe(self, batch: Batch, scores: Predictions, learned: int) -> None:
        if not learned:
            return
        if self.hold and self.hold.reason == NOTHING_LEARNED:
            self.hold = None
        self._cusum.add(batch, scores)
        self.recent.add(batch, scores.logits)
        self._since_reference += learned
        if not self.references and self._since_reference >= _REFERENCE_EVENTS:
            self.references, self._since_reference = self._sample(), 0

    def has_doubts(self, model: Model) -> bool:
        """A quick look, for a delta. If there are any, it takes a checkpoint's `review` to settle them."""
        return bool(self.hold or self._cusum.peak.fault() or self._fault(model))

    def review(self, name: str, model: Model, is_finite: bool, store: Store) -> Hold | None:
        """The hold on the snapshot of this name, if any."""
        if not model.table.rows:  # as while a join waits for its first windows to close
            self.hold, self._last_reviewed = Hold(NOTHING_LEARNED, name, latched=False), name
            return self.hold
        earlier = self.hold = self.hold if self.hold and self.hold.reason != NOTHING_LEARNED else None
        self._apply_acceptance(store)
        latched = self.hold.reason if self.hold and self.hold.latched else self._cusum.peak.fault()
        if latched and self._has_recovered(model, store):
            latched = None
        if reason := (self._fault(model) or latched) if is_finite else NOT_FINITE:
            if self.hold is None:
                self.before_hold = newest_whole(store, lambda found: found.name, published=True, resumable=True)
            # Until the model has once been good, there is no better one to wait for.
            latches = self._cusum.has_been_good or reason in (_FLIPPED, latched)
            self.hold = Hold(reason, self.hold.since if self.hold else name, latches)
            self._if_accepted, self.held_snapshots = self._sample() or self._if_accepted, self.held_snapshots + 1
            log.warning("snapshot %s is held back from scorers: %s; see `streamfm snapshots`", name, reason)
        else:
            self.hold, self._if_accepted = None, []
            if earlier:
                log.info("the hold has ended, and snapshot %s is published", name)
            if self._since_reference >= _REFERENCE_LAG and (sample := self._sample()):
                self.references, self._since_reference = self.references[-1:] + sample, 0
        self._cusum.forget_peak()
        self._last_reviewed = name
        return self.hold

    def _sample(self) -> list[Batch]:
        events, logits = self.recent.last(_REFERENCE_EVENTS, _REFERENCE_FEATURES)
        return [events] if len(logits) >= BLOCK_EVENTS else []

    def _apply_acceptance(self, store: Store) -> None:
        """`accept` covers one snapshot and the events before it. What was learned since is still checked."""
        accepted = max(store.marked(Mark.ACCEPTED), default=None) if self.hold else None
        if self.hold and accepted and sequence_of(accepted) >= sequence_of(self.hold.since):
            self.references = _samples(store.read(store.manifest(accepted).saved.counters), "if_accepted")
            if sequence_of(accepted) >= sequence_of(self._last_reviewed):
                self.hold = None

    def _fault(self, model: Model) -> str | None:
        """The rules for a finite model. Each gives the reason for a hold, of deltas and checkpoints alike."""
        flipped = any(looks_flipped(events, model.score(events)) for events in self.references)
        return _FLIPPED if flipped else self._cusum.now.fault()

    def _has_recovered(self, model: Model, store: Store) -> bool:
        """Whether the last published model is acceptable on recent events, and this one beats a constant again.

        Where that cannot be asked, the question is turned round: whether this model is acceptable on earlier events.
        """
        windows = map(self.recent.last, _RECOVERY_WINDOWS)
        if window := next((window for window in windows if evidence_in(*window)), None):
            events, progressive = window
            keys = np.unique(events.key)
            if len(keys) * row_bytes(model.shape) <= _RECOVERY_BYTES and (
                published := newest_whole(store, lambda found: scoring_model(store, found, keys), published=True)
            ):
                logits = published.score(events)
                return _is_acceptable(events, logits) and keeps_up(events, progressive, logits)
        elif not self.recent.is_full:
            return False
        return all(_is_acceptable(events, model.score(events)) for events in self.references)


def _is_acceptable(events: Batch, logits: Floats) -> bool:
    evidence = evidence_in(events, logits)
    return evidence is None or not evidence.fault(_RECOVERY_NATS)
