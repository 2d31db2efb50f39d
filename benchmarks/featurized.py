"""A file's events as batches in memory, for timing learning with no reading. As a program, it times just that."""

import sys
import threading
import time

from streamfm.features.stream import Featurized, featurized
from streamfm.pipeline import choose_fields, read
from streamfm.pipeline.engines import load_kernels
from streamfm.pipeline.run import Run
from streamfm.settings import Settings


def run_and_batches(events: str, model: str) -> tuple[Run, list[Featurized]]:
    """The run has default settings, and has learned nothing yet."""
    run = Run(Settings.of({"sources": [events], "label": "click", "model": model}))
    source = run.open_sources().events
    records = choose_fields(run, source, read(run, source, threading.Event()), lambda: None)
    load_kernels(model)
    return run, [
        item for item in featurized(records, run.featurizer, run.batch_limit()) if isinstance(item, Featurized)
    ]


def seconds_to_learn(run: Run, batches: list[Featurized]) -> float:
    started = time.perf_counter()
    for batch in batches:
        run.learn(batch)
        run.publish_if_due()
    return time.perf_counter() - started


if __name__ == "__main__":
    print(seconds_to_learn(*run_and_batches(*sys.argv[1:])))
