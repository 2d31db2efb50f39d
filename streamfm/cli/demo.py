"""`streamfm demo`: simulated impressions and clicks, a learner and a scorer, in one process."""

import json
import logging
import queue
import shlex
import tempfile
import textwrap
import threading
import time
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from streamfm.cli.console import stop_on_signal
from streamfm.cli.demo_story import SLICES, Story
from streamfm.cli.serve import DEFAULT_PORT
from streamfm.dashboard.app import DASHBOARD_PORT, dashboard_app
from streamfm.features.batch import BATCH_EVENTS
from streamfm.monitoring.progress import describe
from streamfm.pipeline import train
from streamfm.pipeline.engines import load_kernels
from streamfm.pipeline.run import Run
from streamfm.serving.app import scoring_app
from streamfm.serving.scorer import Scorer
from streamfm.settings import HttpSettings, Settings
from streamfm.simulation import Sample
from streamfm.simulation.funnel import live_intervals
from streamfm.snapshots.store import Store
from streamfm.sources.chunk import Positions
from streamfm.sources.objects import chunks_of
from streamfm.sources.opening import Sources
from streamfm.sources.stream import IDLE, Source, Stream
from streamfm.web.server import listen, serving_in_background, url_of

log = logging.getLogger(__name__)

_EVENTS_PER_SECOND = 8000
_WINDOW_SECONDS = 2
_REPORT_SECONDS = 3
_MOST_BEHIND_SECONDS = _WINDOW_SECONDS + 3
_HELD_OUT_STRETCHES = 20
_MOST_WAITING = 300  # intervals
_EXAMPLE = {"events": [{"device": {"type": "phone", "os": "android"}, "position": 0}]}


class _Topic(Source):
    """JSON lines in memory. None ends them."""

    def __init__(self) -> None:
        super().__init__()
        self.lines = queue.SimpleQueue[bytes | None]()

    def read(self, positions: Positions) -> Stream:
        offset = 0
        while True:
            try:
                lines = self.lines.get(timeout=0.1)
            except queue.Empty:
                lines = b""
            if lines is None:
                return
            for chunk in chunks_of(lines, BATCH_EVENTS):
                yield replace(chunk, places=offset + np.arange(len(chunk)))
                offset += len(chunk)
            if not lines:
                yield IDLE


class _Simulation:
    """Shows impressions and draws clicks, on a thread of its own."""

    def __init__(self, story: Story, run: Run, stop: threading.Event) -> None:
        self.impressions, self.clicks, self.arrivals = _Topic(), _Topic(), _Topic()
        """`arrivals` has the impressions again, for the reader that scores them as they are shown."""
        self.latest = deque[Sample](maxlen=_HELD_OUT_STRETCHES)
        """Traffic whose windows are still open, so that the learner has not seen it."""
        self.opened_at: float | None = None
        """When the scorer came up. The story waits for that."""
        self._story, self._learner = story, run
        threading.Thread(target=self._run, args=[stop], name="streamfm-simulation", daemon=True).start()

    def _is_followed(self, shown: int) -> bool:
        """The story also waits for a learner that is slow or still compiling, or its acts would run together."""
        run = self._learner
        if self._story.feed.is_down:
            return bool(run.join_status and run.join_status.paused)
        return bool(run.trainer and shown - run.trainer.learned < _MOST_BEHIND_SECONDS * _EVENTS_PER_SECOND)

    def _run(self, stop: threading.Event) -> None:
        story, shown = self._story, 0
        for interval in live_intervals(story.traffic, _EVENTS_PER_SECOND, _WINDOW_SECONDS, stop):
            self.latest.append(interval.sample)
            self.impressions.lines.put(interval.impressions)
            self.arrivals.lines.put(interval.impressions)
            self.clicks.lines.put(story.feed.deliver(interval.clicks))
            shown += (count := interval.sample.table.num_rows)
            if self.opened_at and story.is_over(time.monotonic() - self.opened_at):
                break
            if self.opened_at and self._is_followed(shown):
                story.advance(count / _EVENTS_PER_SECOND)
            # In an outage the learner waits for the simulation, so the simulation must not wait for it.
            while self.impressions.lines.qsize() > _MOST_WAITING and not story.feed.is_down and not stop.wait(0.1):
                pass
        self.impressions.lines.put(None)
        self.clicks.lines.put(None)
        self.arrivals.lines.put(None)


def _log_loss(clicks: np.ndarray, predicted: np.ndarray) -> float:
    return float(-np.log(np.where(clicks, predicted, 1 - predicted)).mean())


def _report(simulation: _Simulation, scorer: Scorer) -> None:
    samples, loaded = list(simulation.latest), scorer.current()
    clicks = np.concatenate([sample.table["click"].to_numpy() for sample in samples])
    served = loaded.score(b"".join(sample.json_lines() for sample in samples))
    best = np.concatenate([sample.probabilities for sample in samples])
    losses = [_log_loss(clicks, predicted) for predicted in (np.full(len(clicks), clicks.mean()), served, best)]
    gain = (losses[0] - losses[1]) / (losses[0] - losses[2])
    print(
        f"{loaded.manifest.learned:>12,} {losses[0]:>10.4f} {losses[1]:>10.4f} {losses[2]:>10.4f} {gain:>12.0%}",
        flush=True,
    )


def run_demo(given: HttpSettings, seconds: float) -> None:
    with ExitStack() as stack:
        store = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamfm-demo-")))
        story = Story(seconds)
        settings = Settings.of(
            {
                "clicks": "simulated",
                "join_on": "id",
                "time": "time",
                "window": f"{_WINDOW_SECONDS}s",
                "grace": "1s",
                "ignore": "time",
                "number": "user.visits",
                "memory": "256MiB",
                "checkpoint_every": "4s",
                "store": store,
                "slices": SLICES,
                "chart_every": "500ms",
            }
        )
        listener = listen(settings.http, given.port, DEFAULT_PORT)
        dashboard = listen(settings.http, given.metrics_port, DASHBOARD_PORT)
        load_kernels(settings.model.name, joining=True, is_shown=True)
        scorer = stack.enter_context(closing(Scorer(Store(store))))
        stack.enter_context(serving_in_background(scoring_app(scorer, settings.http), listener))
        stop, run = stack.enter_context(stop_on_signal()), Run(settings, is_shown=True)
        stack.enter_context(serving_in_background(dashboard_app(run), dashboard))
        print(f"Open the dashboard, and keep it beside this terminal:\n\n  {url_of(dashboard)}\n", flush=True)
        simulation = _Simulation(story, run, stop)
        logging.getLogger("streamfm.serving").setLevel(logging.WARNING)
        reported_at = 0.0

        def report(last: bool = False) -> None:
            nonlocal reported_at
            while story.news:
                news = textwrap.fill(story.news.popleft(), 80, initial_indent=">> ", subsequent_indent="   ")
                print(f"\n{news}\n", flush=True)
            if (
                run.last_checkpoint
                and not run.last_checkpoint.hold
                and (last or time.monotonic() - reported_at > _REPORT_SECONDS)
            ):
                scorer.refresh()
                if not simulation.opened_at:
                    simulation.opened_at = time.monotonic()
                    print("\nThe scorer is up. Try it from another terminal (Ctrl-C stops the demo):\n")
                    print(f"  curl {url_of(listener)}/v1/score -d {shlex.quote(json.dumps(_EXAMPLE))}\n")
                    print("Log loss on traffic that the learner has not seen yet:\n")
                    print(f"{'learned':>12} {'constant':>10} {'streamfm':>10} {'truth':>10} {'gap closed':>12}")
                _report(simulation, scorer)
                reported_at = time.monotonic()

        train(
            run, Sources(simulation.impressions, simulation.clicks, reopen=lambda _: simulation.arrivals), stop, report
        )
        report(last=True)
        log.info("%s", describe(run.summary()))
