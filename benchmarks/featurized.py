"""A file's events as batches in memory, for timing learning with no reading. As a program, it times just that."""

import sys
import threading
import time

from streamfm.features.batch import Batch
from streamfm.learner import Learner
from streamfm.pipeline import choose_fields, featurized, load_kernels
from streamfm.sources.chunk import Chunk
from streamfm.sources.opening import open_source


def learner_and_batches(events: str, model: str) -> tuple[Learner, list[tuple[Chunk, Batch]]]:
    """The learner has default settings, and has learned nothing yet."""
    learner = Learner(label="click", model=model)
    choose_fields(open_source([events], learner.settings), learner, threading.Event(), lambda: None)
    load_kernels()
    chunks = open_source([events], learner.settings).read({})
    return learner, [delivery for delivery in featurized(chunks, learner.featurize) if delivery]


def seconds_to_learn(learner: Learner, batches: list[tuple[Chunk, Batch]]) -> float:
    started = time.perf_counter()
    for chunk, batch in batches:
        learner.absorb(chunk, batch)
        learner.keep_watch()
    return time.perf_counter() - started


if __name__ == "__main__":
    print(seconds_to_learn(*learner_and_batches(*sys.argv[1:])))
