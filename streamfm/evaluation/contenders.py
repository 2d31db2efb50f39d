"""Other models that learn the same events, to be compared with a run's own. They are never published."""

from streamfm.features.batch import Batch
from streamfm.features.featurizer import Featurizer
from streamfm.features.schema import Schema
from streamfm.features.stream import Featurized
from streamfm.learning.trainer import Trainer
from streamfm.monitoring.quality import Quality


class Contender:
    """One such model, with its progressive figures."""

    def __init__(self, name: str, trainer: Trainer, main: Schema) -> None:
        self.name, self.trainer, self.quality = name, trainer, Quality()
        own = Featurizer(trainer.schema, trainer.model.table.capacity)
        self._featurize = None if trainer.schema == main else own

    def batch_of(self, events: Featurized) -> Batch:
        """The same events and labels in its own fields. It leaves out whatever the main model does."""
        if self._featurize is None:
            return events.batch
        own, main = self._featurize(events.chunk), events.batch
        own.reason[main.reason > 0] = main.reason[main.reason > 0]
        return own._replace(label=main.label, weight=main.weight)
