"""All that is measured about a run, behind one object."""

from pathlib import Path

from streamfm.features.batch import Batch
from streamfm.learning.recent import RecentEvents
from streamfm.learning.trainer import FrozenTrainer, Step, Trainer
from streamfm.models.model import Tensors
from streamfm.models.weights import Floats
from streamfm.monitoring.pair_effects import PairEffects
from streamfm.monitoring.quality import Quality
from streamfm.monitoring.recorder import Levels, Recorder
from streamfm.monitoring.rejects import DeadLetters, RejectLog
from streamfm.settings import EventSettings, MonitoringSettings
from streamfm.sources.opening import Sources
from streamfm.sources.stream import SourceStatus

# The pairs' effects are measured on up to this many events, for this share of the time, or this long for a report.
_PAIR_EVENTS, _PAIR_SHARE, _LAST_PAIR_SECONDS = 500, 0.003, 1.0


class Monitor:
    """The learner's thread feeds it, and any other may read it."""

    def __init__(self, settings: MonitoringSettings, dead_letters: Path | None, is_shown: bool) -> None:
        """`is_shown` says that there is a dashboard or a report, for which alone the pairs' effects are measured."""
        self.rejects = RejectLog(DeadLetters(dead_letters, settings.dead_letters_size) if dead_letters else None)
        self.quality, self.sources = Quality(), list[SourceStatus]()
        self.recorder: Recorder | None = None
        self.pair_effects: PairEffects | None = None
        self._recent = RecentEvents()
        self._settings, self._is_shown, self._is_finite = settings, is_shown, False

    def start(self, trainer: Trainer, events: EventSettings, saved: Tensors, levels: Levels) -> None:
        """Once there is a model."""
        self.quality, model = Quality(saved), trainer.model
        if self._settings.monitor:
            self.recorder = Recorder(
                self._settings, events, trainer.schema, model.table.capacity, saved, isinstance(trainer, FrozenTrainer)
            )
            self.recorder.is_finite = self._is_finite
            self.recorder.start(levels)
            self.pair_effects = PairEffects(model) if self._is_shown and model.shape.has_pairs else None

    def watch(self, sources: Sources) -> None:
        self.sources, self._is_finite = sources.statuses, sources.is_finite
        if self.recorder:
            self.recorder.is_finite = sources.is_finite

    def observe(self, step: Step) -> None:
        self.quality.add(step.weighted, step.scores)
        self.rejects.note(step.chunk, step.batch)
        if self.recorder and step.learned:
            self.recorder.observe(step)
            self.keep_for_pairs(step.weighted, step.scores.logits)

    def keep_for_pairs(self, events: Batch, logits: Floats) -> None:
        if self.pair_effects:
            self._recent.add(events, logits)

    @property
    def is_point_due(self) -> bool:
        return bool(self.recorder and self.recorder.is_point_due)

    def add_point(self, levels: Levels, is_last: bool = False) -> None:
        if self.recorder:
            self.recorder.close_point(levels)
        if self.pair_effects and (is_last or not self._is_finite):
            seconds = (
                _LAST_PAIR_SECONDS if is_last and self._settings.report else _PAIR_SHARE * self._settings.chart_every
            )
            self.pair_effects.measure(self._recent.last(_PAIR_EVENTS)[0], seconds)

    def tensors(self) -> Tensors:
        return self.quality.tensors() | (self.recorder.tensors() if self.recorder else {})
