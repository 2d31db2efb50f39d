"""`streamfm demo`: simulated traffic, a learner and a scorer, in one process."""

import json
import logging
import shlex
import tempfile
import time
from collections import deque
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from streamfm.cli.console import stop_on_signal
from streamfm.cli.serve import DEFAULT_PORT
from streamfm.cli.train import metrics_server
from streamfm.features.batch import BATCH_EVENTS
from streamfm.learning.learner import Learner
from streamfm.monitoring.progress import describe
from streamfm.pipeline import load_kernels, train
from streamfm.serving.app import scoring_app
from streamfm.serving.http import listen, serving_in_background, url_of
from streamfm.serving.scorer import Scorer
from streamfm.settings import Settings
from streamfm.simulation import Sample, Traffic
from streamfm.snapshots.store import Store
from streamfm.sources.chunk import Chunk, Positions, Source
from streamfm.sources.objects import chunks_of

log = logging.getLogger(__name__)

_EVENTS_PER_SECOND = 30_000
_REPORT_SECONDS = 3
_EXAMPLE = {"events": [{"device": {"type": "phone", "os": "android"}, "position": 0}]}


class _SimulatedSource(Source):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.unread = deque[Sample]()
        """Traffic that the learner has not been given yet."""
        self._seconds = seconds

    def read(self, positions: Positions) -> Generator[Chunk | None, None, None]:
        traffic, started = Traffic(drift=0.05), time.monotonic()
        due = started
        while not self._seconds or time.monotonic() - started < self._seconds:
            self.unread.append(traffic.take(BATCH_EVENTS))
            if len(self.unread) > 10:
                yield from chunks_of(self.unread.popleft().json_lines(), BATCH_EVENTS)
                due += BATCH_EVENTS / _EVENTS_PER_SECOND
                time.sleep(max(due - time.monotonic(), 0))
                yield None


def _log_loss(clicks: np.ndarray, predicted: np.ndarray) -> float:
    return float(-np.log(np.where(clicks, predicted, 1 - predicted)).mean())


def _report(source: _SimulatedSource, scorer: Scorer) -> None:
    samples, version = list(source.unread), scorer.current()
    clicks = np.concatenate([sample.table["click"].to_numpy() for sample in samples])
    served = version.score(b"".join(sample.json_lines() for sample in samples))
    best = np.concatenate([sample.probabilities for sample in samples])
    losses = [_log_loss(clicks, predicted) for predicted in (np.full(len(clicks), clicks.mean()), served, best)]
    gain = (losses[0] - losses[1]) / (losses[0] - losses[2])
    print(
        f"{version.manifest.learned:>12,} {losses[0]:>10.4f} {losses[1]:>10.4f} {losses[2]:>10.4f} {gain:>12.0%}",
        flush=True,
    )


def run_demo(given: Settings, seconds: float) -> None:
    with ExitStack() as stack:
        store = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamfm-demo-")))
        settings = Settings.of(
            {
                "label": "click",
                "number": "user.visits",
                "memory": "256MiB",
                "checkpoint_every": "2s",
                "store": store,
            }
        )
        listener = listen(settings, given.port, DEFAULT_PORT)
        load_kernels()
        source, scorer = _SimulatedSource(seconds), stack.enter_context(closing(Scorer(Store(store))))
        stack.enter_context(serving_in_background(scoring_app(scorer, settings), listener))
        stop, learner = stack.enter_context(stop_on_signal()), Learner(settings)
        stack.enter_context(metrics_server(learner, source, by_default=True))
        logging.getLogger("streamfm.serving").setLevel(logging.WARNING)
        reported_at = 0.0

        def report(last: bool = False) -> None:
            nonlocal reported_at
            if learner.snapshot and (last or time.monotonic() - reported_at > _REPORT_SECONDS):
                scorer.refresh()
                if not reported_at:
                    print("\nThe scorer is up. Try it from another terminal (Ctrl-C stops the demo):\n")
                    print(f"  curl {url_of(listener)}/v1/score -d {shlex.quote(json.dumps(_EXAMPLE))}\n")
                    print("Log loss on traffic that the learner has not seen yet:\n")
                    print(f"{'learned':>12} {'constant':>10} {'streamfm':>10} {'truth':>10} {'gap closed':>12}")
                _report(source, scorer)
                reported_at = time.monotonic()

        train(source, learner, stop, report)
        report(last=True)
        log.info("%s", describe(learner.summary()))
