"""The real logs and simulated streams that accuracy is measured on, each as one batch in memory."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.features.batch import Batch
from streamfm.features.featurizer import Featurizer
from streamfm.features.schema import Field, Schema
from streamfm.settings import Settings
from streamfm.simulation import AD_COLUMNS, CRITEO_COLUMNS, LABEL, Column, Traffic
from streamfm.sources.chunk import Chunk
from streamfm.sources.objects import chunks_of
from streamfm.sources.opening import open_source
from streamfm.sources.stream import chunks_in

REAL_LOGS: dict[str, dict[str, Any]] = {
    "kuairand.csv.gz": {"label": "is_click", "ignore": "time_ms,date", "number": "duration_ms"},
    "criteo.tsv.gz": {"label": "1", "header": False, "number": [str(column) for column in range(2, 15)]},
    "avazu.csv.gz": {"label": "click", "ignore": "id,hour"},
    "bank.csv.gz": {"label": "y", "ignore": "duration"},
}

_THREE = (Column("user", 20_000), Column("item", 2_000), Column("tag", 100))
_SHORT_LIVED = (Column("user", 20_000, churn=20), Column("ad", 3_000, churn=30), Column("site", 3_000))
_HUNDRED = tuple(Column(f"f{n}", (3, 10, 30, 100, 1000)[n % 5]) for n in range(100))
_LISTS = (*AD_COLUMNS[3:], Column("tags", 300, longest=8), Column("history", 5_000, longest=20), Column("topic", 30))
_REALS = (*AD_COLUMNS[4:], *(Column(f"x{n}", 1, "real") for n in range(4)))
WEAK, STRONG = 0.2, 1.5


@dataclass(frozen=True)
class Stream:
    name: str
    fields: int
    batch: Batch
    truth: NDArray[np.float64] | None = None

    def loss(self, logits: NDArray[np.floating]) -> float:
        """Over the true probabilities where they are known, which leaves out most of the noise of the clicks."""
        clicks = self.batch.label if self.truth is None else self.truth
        return float((np.logaddexp(0, logits) - clicks * logits).mean(dtype=np.float64))

    @cached_property
    def features(self) -> int:
        return len(np.unique(self.batch.key))


class Recipe(NamedTuple):
    columns: tuple[Column, ...]
    click_rate: float
    pair_strength: float
    events: int
    note: str = ""

    def stream(self, seed: int) -> Stream:
        traffic = Traffic(self.columns, seed=seed, click_rate=self.click_rate, pair_strength=self.pair_strength)
        sample = traffic.take(self.events)
        fields = (Field(c.name, c.name, "value" if c.values == "real" else "category") for c in self.columns)
        batch = _featurized(Schema(tuple(fields), LABEL), chunks_of(sample.json_lines(), self.events))
        name = f"{len(self.columns)} fields{self.note}, {100 * self.click_rate:g}%, pairs {self.pair_strength:g}"
        return Stream(name, len(self.columns), batch, sample.probabilities)


GRID = (
    Recipe(_THREE, 0.002, WEAK, 1_000_000),
    Recipe(_THREE, 0.05, WEAK, 200_000),
    Recipe(_THREE, 0.4, STRONG, 200_000),
    Recipe(AD_COLUMNS, 0.002, STRONG, 600_000),
    Recipe(AD_COLUMNS, 0.1, STRONG, 200_000),
    Recipe(AD_COLUMNS, 0.4, WEAK, 100_000),
    Recipe(_LISTS, 0.1, STRONG, 100_000, " with lists"),
    Recipe(_REALS, 0.03, WEAK, 200_000, " with reals"),
    Recipe(CRITEO_COLUMNS, 0.002, WEAK, 200_000),
    Recipe(CRITEO_COLUMNS, 0.25, STRONG, 60_000),
    Recipe(_HUNDRED, 0.02, WEAK, 30_000),
    Recipe(_HUNDRED, 0.4, STRONG, 30_000),
)
RARE_CLICKS = (
    Recipe(_THREE, 0.002, STRONG, 500_000),
    Recipe(AD_COLUMNS, 0.002, WEAK, 300_000),
    Recipe(AD_COLUMNS, 0.002, STRONG, 300_000),
)
CROWDED = (
    Recipe(_THREE, 0.1, STRONG, 200_000),
    Recipe(_SHORT_LIVED, 0.1, WEAK, 200_000, " with short-lived ids"),
    Recipe(AD_COLUMNS, 0.1, STRONG, 200_000),
    Recipe(CRITEO_COLUMNS, 0.25, WEAK, 60_000),
)


def real_log(path: Path) -> Stream:
    settings = Settings.of(REAL_LOGS[path.name])
    with closing(open_source([str(path)], settings.sources, settings.paths)) as source:
        chunks = list(chunks_in(source.read({})))
    # Every column is named, so that the figures do not depend on inference.
    assert chunks[0].table is not None
    names = sorted(set(chunks[0].table.column_names) - {settings.events.label, *settings.events.ignore})
    fields = tuple(Field(name, name, "number" if name in settings.events.number else "category") for name in names)
    return Stream(path.name.partition(".")[0], len(fields), _featurized(Schema(fields, settings.events.label), chunks))


def _featurized(schema: Schema, chunks: Iterable[Chunk]) -> Batch:
    batches = list(map(Featurizer(schema), chunks))
    lengths = np.concatenate([[0], *(np.diff(batch.offsets) for batch in batches)])
    columns = [np.concatenate(column) for column in zip(*(batch[1:] for batch in batches), strict=True)]
    batch = Batch(lengths.cumsum().astype(np.uint32), *columns)
    assert not batch.reason.any()
    return batch
