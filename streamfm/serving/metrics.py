"""The scorer's Prometheus metrics, which are the same for one worker as for several."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from streamfm.serving.field_sampling import SUMS, FieldSampler
from streamfm.serving.scorer import Scorer
from streamfm.snapshots.store import sequence_of

_LATENCY_BUCKETS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5]
_TIMESTAMP = "streamfm_scorer_snapshot_timestamp_seconds"
_NUMBER = "streamfm_scorer_snapshot_number"
_WORKERS = "streamfm_scorer_workers"
_FIELD_SUMS = "streamfm_scorer_field_sums"  # only for adding up among workers; a scrape gets the ratios
# Their series start at 0, or `rate` would miss the first errors.
_STATUSES = 200, 400, 413, 422, 500, 503
_NO_SNAPSHOT = 0  # a shared gauge cannot be absent, and a new worker's starts at this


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
        latency = partial(Histogram, buckets=_LATENCY_BUCKETS, registry=own)
        self._seconds = latency("streamfm_scorer_request_seconds", "Time to answer.", ["endpoint"])
        self._failures = Counter("streamfm_scorer_load_failures", "Failed attempts to load a snapshot.", registry=own)
        by_worker = partial(Gauge, multiprocess_mode="liveall", registry=own)
        summed = partial(Gauge, multiprocess_mode="livesum", registry=own)
        self._timestamp = by_worker(_TIMESTAMP, "When the oldest snapshot in use was written.")
        self._number = by_worker(_NUMBER, "The oldest snapshot in use.")
        self.fields, self._field_names = FieldSampler(), set[str]()
        field_sums = summed(_FIELD_SUMS, "", ["field", "sum"])
        self._field_sums = cache(lambda field: [field_sums.labels(field, name) for name in SUMS])
        self._workers = summed(_WORKERS, "Workers that take connections.", ["state"])
        self.update()

    def recorder(self, endpoint: str) -> Callable[[int, float], None]:
        """Counts a request by its status and seconds. Finding a series costs more than counting, so it is done once."""
        observe = self._seconds.labels(endpoint).observe
        requests = cache(lambda status: self._requests.labels(endpoint, status))
        for status in _STATUSES:
            requests(status)

        def record(status: int, seconds: float) -> None:
            requests(status).inc()
            observe(seconds)

        return record

    def update(self) -> None:
        """Copy the scorer's state to where any worker's scrape finds it."""
        with self._lock:
            failures, loaded = self._scorer.load_failures, self._scorer.loaded
            self._failures.inc(failures - self._counted_failures)
            self._counted_failures = failures
            self._timestamp.set(loaded.manifest.created if loaded else _NO_SNAPSHOT)
            self._number.set(sequence_of(loaded.manifest.name) if loaded else _NO_SNAPSHOT)
            self._workers.labels("ready").set(self.is_accepting and loaded is not None)
            self._workers.labels("loading").set(self.is_accepting and loaded is None)
            by_field = self.fields.sums()
            for field in self._field_names | by_field.keys():
                for gauge, value in zip(self._field_sums(field), by_field.get(field, [0] * len(SUMS)), strict=True):
                    gauge.set(value)
            self._field_names = set(by_field)

    def workers(self, state: str) -> int:
        (family,) = (family for family in self.collect() if family.name == _WORKERS)
        return next(int(sample.value) for sample in family.samples if sample.labels["state"] == state)

    def collect(self) -> Iterable[Metric]:
        self.update()
        for family in self._all.collect():
            if family.name == _FIELD_SUMS:
                yield from _field_ratios(family)
            elif family.name not in (_TIMESTAMP, _NUMBER):
                yield family
            elif in_use := [sample.value for sample in family.samples if sample.value != _NO_SNAPSHOT]:
                yield GaugeMetricFamily(family.name, family.documentation, min(in_use))


def _field_ratios(family: Metric) -> Iterator[Metric]:
    """As the learner defines them. A field drops out once its samples have faded."""
    by_field = defaultdict[str, dict[str, float]](lambda: dict.fromkeys(SUMS, 0))
    for sample in family.samples:
        by_field[sample.labels["field"]][sample.labels["sum"]] = sample.value
    sampled = {field: sums for field, sums in by_field.items() if sums["samples"] > 0.5}
    for part, whole, meaning in (
        ("missing", "events", "The share of scored events that lack the field, of late."),
        ("unseen", "values", "The share of its scored values that the snapshot lacks, of late."),
    ):
        ratios = GaugeMetricFamily(f"streamfm_scorer_field_{part}_ratio", meaning, labels=["field"])
        for field, sums in sampled.items():
            if sums[whole]:
                ratios.add_metric([field], min(sums[part] / sums[whole], 1))  # a worker may be writing them
        yield ratios
    samples = max((sums["samples"] for sums in sampled.values()), default=0)
    yield GaugeMetricFamily("streamfm_scorer_field_samples", "The events that the fields' ratios rest on.", samples)
