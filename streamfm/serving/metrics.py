"""The scorer's Prometheus metrics, which are the same for one worker as for several."""

import math
import threading
from collections.abc import Callable, Iterable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from streamfm.serving.scorer import Scorer

_LATENCY_BUCKETS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5]
_TIMESTAMP = "streamfm_scorer_snapshot_timestamp_seconds"
_WORKERS = "streamfm_scorer_workers"
_NO_SNAPSHOT = math.inf  # a shared gauge cannot be absent, and this is never the oldest


class ScorerMetrics(Collector):
    """Counts this worker's share. With a `folder`, which the environment must name too, it collects every worker's."""

    def __init__(self, scorer: Scorer, folder: str | None = None) -> None:
        own = CollectorRegistry()
        self.is_shared = folder is not None
        self.is_accepting = not self.is_shared
        """Whether this worker takes connections yet."""
        self._all: Collector = MultiProcessCollector(None, folder) if folder else own  # type: ignore[no-untyped-call]
        self._scorer, self._counted_failures, self._lock = scorer, 0, threading.Lock()
        self._requests = Counter("streamfm_scorer_requests", "Requests.", ["endpoint", "status"], registry=own)
        self.events = Counter("streamfm_scorer_events", "Events and candidates scored.", ["endpoint"], registry=own)
        self._seconds = Histogram(
            "streamfm_scorer_request_seconds", "Time to answer.", ["endpoint"], buckets=_LATENCY_BUCKETS, registry=own
        )
        self._failures = Counter("streamfm_scorer_load_failures", "Failed attempts to load a snapshot.", registry=own)
        self._timestamp = Gauge(
            _TIMESTAMP, "When the oldest snapshot in use was written.", multiprocess_mode="livemin", registry=own
        )
        self._workers = Gauge(
            _WORKERS, "Workers that take connections.", ["state"], multiprocess_mode="livesum", registry=own
        )
        self.update()

    def recorder(self, endpoint: str) -> Callable[[int, float], None]:
        """Counts a request by its status and seconds. Finding a series costs more than counting, so it is done once."""
        observe = self._seconds.labels(endpoint).observe
        requests = cache(lambda status: self._requests.labels(endpoint, status))
        requests(200)

        def record(status: int, seconds: float) -> None:
            requests(status).inc()
            observe(seconds)

        return record

    def update(self) -> None:
        """Copy the scorer's state to where any worker's scrape finds it."""
        with self._lock:
            failures, version = self._scorer.load_failures, self._scorer.version
            self._failures.inc(failures - self._counted_failures)
            self._counted_failures = failures
            self._timestamp.set(version.manifest.created if version else _NO_SNAPSHOT)
            self._workers.labels("ready").set(self.is_accepting and version is not None)
            self._workers.labels("loading").set(self.is_accepting and version is None)

    def workers(self, state: str) -> int:
        (family,) = (family for family in self.collect() if family.name == _WORKERS)
        return next(int(sample.value) for sample in family.samples if sample.labels["state"] == state)

    def collect(self) -> Iterable[Metric]:
        self.update()
        for family in self._all.collect():
            # A new worker's gauge reads 0 until its first update.
            if family.name != _TIMESTAMP or 0 < family.samples[0].value < _NO_SNAPSHOT:
                yield family
