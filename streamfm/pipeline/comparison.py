"""`--compare`: every model on the same events, in one read."""

import time
from collections import Counter
from typing import Any

from streamfm.errors import StreamfmError
from streamfm.features.stream import Featurized
from streamfm.learning.trainer import Step, Trainer
from streamfm.models.model import check_budget
from streamfm.models.terms import MODELS
from streamfm.monitoring.quality import Quality
from streamfm.pipeline.engines import new_trainer
from streamfm.pipeline.run import Run
from streamfm.settings import Settings

# Its table has the fewest rows, and so limits an event's size.
_MAIN_MODEL = "ffm"


class Comparison(Run):
    """A run of the main model, with the others learning beside it."""

    def __init__(self, given: Settings, is_shown: bool = False) -> None:
        if given.store.target or given.store.carry_from or given.monitoring.report:
            raise StreamfmError("--compare only evaluates: it takes no --store, --from or --report")
        check_budget(len(MODELS) * given.model.memory)
        super().__init__(given.replacing(model=_MAIN_MODEL, monitor=False), is_shown)
        self._models: dict[str, tuple[Trainer, Quality]] = {}
        self._nanoseconds = Counter[str]()

    def summary(self) -> dict[str, Any]:
        """The speed is of learning alone, and the size is of what a scorer loads."""
        results = [
            {
                "model": name,
                "logloss": quality.logloss,
                "auc": quality.auc,
                "calibration": quality.calibration,
                "events_per_second": trainer.learned / (self._nanoseconds[name] / 1e9),
                "bytes": trainer.model.served_bytes,
                "evictions": trainer.model.table.evictions,
            }
            for name, (trainer, quality) in self._models.items()
            if trainer.learned and self._nanoseconds[name]
        ]
        return super().summary() | {"models": results}

    def _learn(self, events: Featurized) -> Step:
        self._models = self._models or {name: self._new_model(name) for name in MODELS}
        for name, (trainer, quality) in self._models.items():
            started = time.thread_time_ns()
            if name == _MAIN_MODEL:
                main = super()._learn(events)
            else:
                step = trainer.learn(events)
                quality.add(step.weighted, step.scores)
            self._nanoseconds[name] += time.thread_time_ns() - started
        return main

    def _new_model(self, name: str) -> tuple[Trainer, Quality]:
        if name == _MAIN_MODEL:
            return self.started, self.monitor.quality
        return new_trainer(self.settings.replacing(model=name), self.started.schema), Quality()
