"""Runs in which the model does not learn: `streamfm evaluate`, and the end of `train --holdout`."""

import logging
from typing import Any

from streamfm.errors import StreamfmError
from streamfm.evaluation.contenders import Contender
from streamfm.evaluation.evaluator import Evaluator
from streamfm.features.inference.sample import Sample
from streamfm.features.schema import Schema
from streamfm.joining.state import JoinState
from streamfm.learning.trainer import FrozenTrainer
from streamfm.models.model import Model
from streamfm.monitoring.quality import reliability_of
from streamfm.pipeline.resolving import resolved
from streamfm.pipeline.run import Run
from streamfm.publishing.gate import Gate
from streamfm.settings import Settings
from streamfm.snapshots.restore import ancestry, chosen_snapshot, scoring_model
from streamfm.snapshots.store import Store
from streamfm.sources.opening import Sources

log = logging.getLogger(__name__)


class FrozenRun(Run):
    """Takes events along the same path as a run that learns. It has no store to write to."""

    def __init__(self, settings: Settings, schema: Schema, model: Model, snapshot: str | None) -> None:
        """The settings are resolved already."""
        self.snapshot, self._schema, self._model = snapshot, schema, model
        is_detailed = bool(settings.monitoring.report or settings.monitoring.slices)
        own = {
            "store": None,
            "carry_from": None,
            "compare": False,
            "keep_negatives": 1.0,
            "engine": "kernels",
            "device": "cpu",
        }
        super().__init__(settings.replacing(**own, monitor=is_detailed), is_shown=bool(settings.monitoring.report))

    @classmethod
    def of_snapshot(cls, given: Settings, name: str | None) -> "FrozenRun":
        """The label, the join and the filters are the store's, unless they are given."""
        assert given.store.location is not None
        store = Store(given.store.location)
        manifest, model = chosen_snapshot(store, name, lambda found: (found, scoring_model(store, found)))
        settings = resolved(given.replacing(until_end=True), ancestry(store, manifest)[0], is_resumed=False)
        if settings.events.label is None and not settings.join.clicks:
            raise StreamfmError(
                "this store has learned from a join: name the clicks with --clicks, or the label with --label"
            )
        if any(settings.evaluation.baseline == field.path for field in manifest.schema.fields):
            log.warning("the baseline %r is one of this model's own fields", settings.evaluation.baseline)
        return cls(settings, Schema.of(manifest.schema.fields, settings.events, settings.join), model, manifest.name)

    @classmethod
    def after(cls, run: Run) -> "FrozenRun":
        """For what follows the records that a closed run has learned, with all of its models."""
        learned, snapshot = run.started, run.last_checkpoint
        frozen = cls(
            run.settings.replacing(report=None), learned.schema, learned.model, snapshot.name if snapshot else None
        )
        frozen.started.seek(learned.positions)
        if frozen.join_state and (join := run.join_state):
            frozen.join_state = JoinState(join.saved(), join.tensors())
        frozen.needs_sample = False
        if run.evaluator:
            frozen._contenders, frozen._columns = list(run.evaluator.contenders), run.evaluator.columns
        return frozen

    def start_evaluating(self, sources: Sources) -> Evaluator:
        self.evaluator = Evaluator(self.started, self._contenders, self._columns)
        return self.evaluator

    def summary(self, is_final: bool = False) -> dict[str, Any]:
        summary = self._summary(self.trainer) | {"snapshot": self.snapshot}
        figures = self.evaluator.summary(with_groups=is_final) if self.evaluator else {}
        return summary | {name: figures[name] for name in figures.keys() - {"events"}}

    def results(self) -> dict[str, Any]:
        """Once it has ended. Raises unless the events had both outcomes."""
        summary, quality, recorder = self.summary(is_final=True), self.monitor.quality, self.monitor.recorder
        names, label = ", ".join(self.settings.sources.names), self.started.schema.label
        if not summary["learned"]:
            pending = (
                "; pass --complete if no more clicks will come"
                if summary["join"] and summary["join"]["pending"]
                else ""
            )
            raise StreamfmError(f"there is no event to evaluate in {names}{pending}")
        if summary["auc"] is None:
            outcome = "positive" if quality.sums["clicks"][0] else "negative"
            labels = f"label {label!r}" if label else "label from the join"
            raise StreamfmError(
                f"the {labels} is {outcome} in all that is evaluated of {names}, and figures need both outcomes"
            )
        unwanted = {"learned", "rows", "evictions", "held"}
        return {name: value for name, value in summary.items() if name not in unwanted} | {
            "evaluated": summary["learned"],
            "reliability": reliability_of(quality.histogram),
            "slices": recorder.recent().slice_figures() if recorder else [],
        }

    def _open(self, given: Settings) -> None:
        self.settings = given
        self._begin(
            given,
            FrozenTrainer(self._schema, self._model, given.model, given.events, given.monitoring.monitor),
            Gate(),
            {},
        )
        self.needs_sample = True

    def _new_contenders(self, settings: Settings, sample: Sample) -> list[Contender]:
        return []
