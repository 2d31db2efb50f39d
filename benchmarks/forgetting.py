"""What forgetting costs on steady streams and real logs, and what it gains after a shift, against textbook Adagrad."""

import argparse
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from benchmarks.report import describe_machine, print_progress, print_table
from streamfm.features.batch import Batch
from streamfm.models.logistic import probabilities
from streamfm.models.model import Model
from streamfm.models.shape import ModelName, Rates, Shape
from streamfm.pipeline import train
from streamfm.pipeline.run import Run
from streamfm.settings import Settings
from streamfm.simulation import Column, Traffic

_MODELS = get_args(ModelName)
_POOL_EVENTS = 125_000
_CARDINALITIES = (4, 30, 300, 3000)
_REAL_LOGS: dict[str, dict[str, Any]] = {
    "kuairand.csv.gz": {"label": "is_click", "ignore": "time_ms,date", "number": "duration_ms"},
    "criteo.tsv.gz": {"label": "1", "header": False, "number": [str(column) for column in range(2, 15)]},
    "avazu.csv.gz": {"label": "click", "ignore": "id,hour"},
    "bank.csv.gz": {"label": "y", "ignore": "duration"},
}


class Stream(NamedTuple):
    click_rate: float
    fields: int = 4
    heavy: bool = False
    """Whether events have log-normal weights around 1,000."""


class Pool:
    """Impressions that are shown over and over, with fresh clicks. Each seed gives the same ids other effects."""

    def __init__(self, stream: Stream, seed: int) -> None:
        sizes = np.resize(_CARDINALITIES, stream.fields).tolist()
        columns = [Column(f"f{field}", size, "count") for field, size in enumerate(sizes)]
        sample = Traffic(columns, seed=seed, click_rate=stream.click_rate).take(_POOL_EVENTS)
        keys = np.random.default_rng(0).integers(2**64, size=(stream.fields, max(sizes)), dtype=np.uint64)
        ids = np.stack([sample.table[column.name].to_numpy() for column in columns], axis=1)
        fields = np.arange(stream.fields)
        self._truth = sample.probabilities.astype(np.float32)
        self._random = np.random.default_rng([seed, 1])
        self._batch = batch = Batch.allocate(np.zeros(_POOL_EVENTS, np.uint8), ids.size)
        batch.offsets[:] = np.arange(_POOL_EVENTS + 1) * stream.fields
        batch.field[:], batch.key[:], batch.value[:] = np.tile(fields, _POOL_EVENTS), keys[fields, ids].ravel(), 1
        batch.weight[:] = 1000 * self._random.lognormal(size=_POOL_EVENTS) if stream.heavy else 1

    def teach(self, model: Model, rates: Rates) -> float:
        """One pass. Its log loss is taken over the true probabilities, which leaves out the noise of the clicks."""
        self._batch.label[:] = self._random.random(_POOL_EVENTS, np.float32) < self._truth
        logits = model.learn(self._batch, rates)
        losses = np.log1p(np.exp(logits)) - self._truth * logits
        return float((losses * self._batch.weight).sum(dtype=np.float64) / self._batch.weight.sum(dtype=np.float64))

    def calibration(self, model: Model) -> float:
        return float(probabilities(model.score(self._batch)).mean() / self._truth.mean())


class Outcome(NamedTuple):
    steady: float
    shifted: float
    calibrations: NDArray[np.float64]


def _run(name: ModelName, stream: Stream, events: int, forget: bool) -> Outcome:
    """The last fifth of the steady events is measured, and as many again after the shift."""
    shape = Shape.of(name, stream.fields, 1 << 30, None, 20)
    model = Model(shape, stream.fields * max(_CARDINALITIES), learning=True)
    rates, fifth = Rates.of(shape, forget=forget), max(events // _POOL_EVENTS // 5, 1)
    before, after = Pool(stream, seed=0), Pool(stream, seed=1)
    for _ in range(4 * fifth):
        before.teach(model, rates)
    losses, calibrations = np.array([(before.teach(model, rates), before.calibration(model)) for _ in range(fifth)]).T
    return Outcome(losses.mean(), sum(after.teach(model, rates) for _ in range(fifth)) / fifth, calibrations)


def simulated(name: ModelName, stream: Stream, events: int) -> dict[str, str]:
    off, on = (_run(name, stream, events, forget) for forget in (False, True))
    row = {
        "Model": name,
        "Stream": f"{stream.click_rate:.1%} clicks, {stream.fields} fields{', heavy weights' * stream.heavy}",
        "Steady loss": f"{on.steady / off.steady - 1:+.3%}",
        "Loss after the shift": f"{on.shifted / off.shifted - 1:+.2%}",
        "Calibration": f"{on.calibrations.mean():.3f} ± {on.calibrations.std():.3f}",
        "Textbook's": f"{off.calibrations.mean():.3f} ± {off.calibrations.std():.3f}",
    }
    print_progress(" | ".join(row.values()))
    return row


def _log_loss(path: Path, chosen: dict[str, Any]) -> float:
    run = Run(Settings.of(chosen | {"sources": [str(path)]}))
    train(run, run.open_sources(), threading.Event())
    return float(run.summary()["logloss"])


def real(path: Path) -> dict[str, str]:
    row = {"Log": path.name}
    for name in _MODELS:
        off, on = (_log_loss(path, _REAL_LOGS[path.name] | {"model": name, "forget": each}) for each in (False, True))
        row[name] = f"{on:.4f} ({on / off - 1:+.4%})"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000_000, help="steady events before the shift")
    parser.add_argument("--fields", type=int, default=4)
    options = parser.parse_args()

    streams = [Stream(click_rate, options.fields) for click_rate in (0.002, 0.1, 0.4)]
    streams.append(Stream(0.1, options.fields, heavy=True))
    print(f"{options.events:,} steady events; changes from textbook Adagrad. {describe_machine()}.\n")
    print_table([simulated(name, stream, options.events) for stream in streams for name in _MODELS])
    if folder := os.environ.get("STREAMFM_DATASETS"):
        print_table([real(Path(folder, name)) for name in _REAL_LOGS])
    else:
        print_progress("Skipping the real logs, as STREAMFM_DATASETS is unset.")


if __name__ == "__main__":
    main()
