"""Reads what `--group-by` and `--baseline` name. No model sees these through here."""

import numpy as np
from numpy.typing import NDArray

from streamfm.errors import StreamfmError
from streamfm.features.featurizer import Featurizer
from streamfm.features.inference.choosing import check_present
from streamfm.features.inference.sample import Sample
from streamfm.features.schema import Field, Kind, Schema
from streamfm.models.logistic import MAX_LOGIT
from streamfm.models.weights import Floats
from streamfm.settings import EvaluationSettings
from streamfm.sources.chunk import Chunk


class Columns:
    """The group and the logged score of each event, as far as the settings ask for them."""

    def __init__(self, settings: EvaluationSettings, schema: Schema, sample: Sample) -> None:
        """Raises unless the sample has them."""
        paths = {field.name: field.path for field in schema.fields}
        self.baseline_name = settings.baseline
        if schema.label and settings.baseline == schema.label:
            raise StreamfmError(f"the label {schema.label!r} cannot also be the baseline")
        self._group = _reader(
            "group", settings.group_by and paths.get(settings.group_by, settings.group_by), "category", sample
        )
        self._baseline = _reader("baseline", settings.baseline, "value", sample)
        if self._baseline and sample.events:
            scores = np.concatenate([self._scores(self._baseline, chunk) for chunk in sample.chunks])
            distances = abs(scores - 0.5)  # a few odd values are left out, as they would be later in the run
            if (distances <= 0.5).sum() <= (distances > 0.5).sum():
                raise StreamfmError(f"the baseline {settings.baseline!r} should hold probabilities, from 0 to 1")

    def groups(self, chunk: Chunk) -> NDArray[np.uint64] | None:
        """0 for an event that is in none."""
        return _first_values(self._group, chunk)[0] if self._group else None

    def baseline(self, chunk: Chunk) -> Floats | None:
        """As logits. NaN for an event that has no probability."""
        if self._baseline is None:
            return None
        scores = self._scores(self._baseline, chunk).astype(float)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.log(scores / (1 - scores)).clip(-MAX_LOGIT, MAX_LOGIT), np.float32)

    @staticmethod
    def _scores(reader: Featurizer, chunk: Chunk) -> Floats:
        keys, values = _first_values(reader, chunk)
        return np.where(keys > 0, values, np.float32(np.nan))


def _reader(role: str, path: str | None, kind: Kind, sample: Sample) -> Featurizer | None:
    if not path:
        return None
    check_present(role, path, sample)
    return Featurizer(Schema((Field(path, path, kind),)))


def _first_values(reader: Featurizer, chunk: Chunk) -> tuple[NDArray[np.uint64], Floats]:
    """Each event's key and x. The key is 0 where the value is missing or cannot be read."""
    batch = reader(chunk, may_lack_columns=True)
    firsts = np.where(batch.reason == 0, batch.offsets[:-1], len(batch.key))
    keys, values = np.pad(batch.key, (0, 1))[firsts], np.pad(batch.value, (0, 1))[firsts]
    return keys * (keys != reader.schema.fields[0].missing_key), values
