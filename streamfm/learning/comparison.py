"""All four models on the same events, in one read."""

import time
from collections import Counter
from typing import Any, get_args

from streamfm.errors import StreamfmError
from streamfm.features.batch import Batch
from streamfm.learner import Learner
from streamfm.learning.trainer import State
from streamfm.models.model import check_budget
from streamfm.models.shape import ModelName
from streamfm.models.weights import Floats
from streamfm.settings import Settings
from streamfm.sources.chunk import Chunk

_MODELS = get_args(ModelName)


class Comparison(Learner):
    """Learns FFM, whose table has the fewest rows and so limits an event's size; and the others beside it."""

    def __init__(self, settings: Settings) -> None:
        if (settings.store and not settings.no_store) or settings.carry_from or settings.report:
            raise StreamfmError("--compare only evaluates: it takes no --store, --from or --report")
        check_budget(len(_MODELS) * settings.memory)
        super().__init__(settings.model_copy(update={"model": "ffm", "monitor": False}))
        self._others: dict[str, State] = {}
        self._nanoseconds = Counter[str]()

    def absorb(self, chunk: Chunk, batch: Batch) -> Floats:
        assert self.state is not None
        started = time.thread_time_ns()
        logits = super().absorb(chunk, batch)
        self._nanoseconds["ffm"] += time.thread_time_ns() - started
        for name in _MODELS[:-1]:
            if name not in self._others:
                self._others[name] = State.new(self.settings.model_copy(update={"model": name}), self.state.schema)
            started = time.thread_time_ns()
            self._others[name].learn(chunk, batch, self.settings)
            self._nanoseconds[name] += time.thread_time_ns() - started
        return logits

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"models": self._results()}

    def _results(self) -> list[dict[str, Any]]:
        """The speed is of learning alone, and the size is of what a scorer loads."""
        states = self._others | {"ffm": self.state} if self.state and self._others and self.state.learned else {}
        return [
            {
                "model": name,
                "logloss": state.quality.logloss,
                "auc": state.quality.auc,
                "calibration": state.quality.calibration,
                "events_per_second": state.learned / (self._nanoseconds[name] / 1e9),
                "bytes": state.model.served_bytes,
                "evictions": state.model.table.evictions,
            }
            for name, state in states.items()
        ]
