"""The learner's Prometheus metrics, read from its state at each scrape. docs/monitoring.md lists them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamfm.dashboard.status import findings
from streamfm.errors import Reason
from streamfm.joining.status import JoinStatus
from streamfm.learning.trainer import Trainer
from streamfm.monitoring.history import field_shares, ratio
from streamfm.monitoring.recent import Recent
from streamfm.monitoring.recorder import Recorder
from streamfm.pipeline.run import Run
from streamfm.publishing.publisher import Publisher
from streamfm.snapshots.retention import size_of

Rows = Iterable[tuple[Sequence[str], Any]]

_CALIBRATION = "Progressive calibration (predicted over real clicks)"
_LIFETIME = {"logloss": "Progressive log loss", "auc": "Progressive AUC", "calibration": _CALIBRATION}
_SERVED = {"logloss": "Log loss", "auc": "AUC", "calibration": "Predicted over real clicks"}
_RECENT = {
    **{f"served_{name}": (f"recent_served_{name}", f"{meaning} as served") for name, meaning in _SERVED.items()},
    "served_shadow_logloss": ("recent_served_shadow_logloss", "The log loss of a plain LR as served"),
    "served_normalised_entropy": ("recent_served_normalised_entropy", "Log loss as served over a constant predictor's"),
    **{name: (f"recent_{name}", meaning) for name, meaning in _LIFETIME.items()},
    "shadow_logloss": ("recent_shadow_logloss", "The progressive log loss of a plain LR"),
    "normalised_entropy": ("recent_normalised_entropy", "Progressive log loss over a constant predictor's"),
    "click_rate": ("recent_click_ratio", "The click rate"),
    "match_rate": ("join_match_ratio", "The share of clicks that matched an impression"),
    "returning_share": ("table_returning_ratio", "The share of features that came back after being evicted"),
    "delay_seconds": ("event_delay_seconds", "From an event's time to its being learned"),
}


def _family(kind: Any, name: str, meaning: str, labels: Sequence[str], rows: Rows) -> Metric:
    """A sample that is unknown is left out."""
    family = kind(f"streamfm_{name}", f"{meaning}.", labels=labels)
    for values, sample in rows:
        if sample is not None and not math.isnan(sample):
            family.add_metric(values, float(sample))
    return family  # type: ignore[no-any-return]


def _gauge(name: str, meaning: str, sample: Any) -> Metric:
    return _family(GaugeMetricFamily, name, meaning, [], [([], sample)])


def _counter(name: str, meaning: str, sample: Any) -> Metric:
    return _family(CounterMetricFamily, name, meaning, [], [([], sample)])


class LearnerMetrics(Collector):
    """Collects them from a run."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def collect(self) -> Iterator[Metric]:
        run = self._run
        summary, trainer, recorder = run.summary(), run.trainer, run.monitor.recorder
        recent = recorder.recent() if recorder else None
        yield from _stream(run, summary)
        yield from _model(trainer, run.publisher, summary)
        if run.join_status:
            yield from _join(run.join_status, summary["join"])
        if run.publisher:
            yield from _snapshots(run.publisher)
        if trainer and recorder and recent:
            yield from _recent(trainer, recorder, recent)
        levels = Counter(finding.level for finding in findings(run, recent))
        rows = [([level], levels[level]) for level in ("warning", "critical")]
        yield _family(GaugeMetricFamily, "findings", "What the dashboard lists at its top", ["level"], rows)


def _stream(run: Run, summary: dict[str, Any]) -> Iterator[Metric]:
    yield _counter("learned_events", "Events learned", summary["learned"])
    for outcome, meaning in ("rejected", "Records that are unusable"), ("left_out", "Records that are not wanted"):
        reasons = [reason.label for reason in Reason if reason and reason.is_fault == (outcome == "rejected")]
        rows = [([reason], summary[f"{outcome}_by_reason"].get(reason, 0)) for reason in reasons]
        yield _family(CounterMetricFamily, f"{outcome}_records", meaning, ["reason"], rows)
    yield _counter("non_finite_values", "NaN or infinite values, taken as missing", summary["non_finite_values"])
    yield _gauge("source_connected", "Whether the sources answer", all(each.connected for each in run.monitor.sources))
    lags = {(topic, str(index)): lag for each in run.monitor.sources[::-1] for (topic, index), lag in each.lag.items()}
    yield _family(GaugeMetricFamily, "source_lag_offsets", "Offsets not yet read", ["topic", "partition"], lags.items())


def _model(trainer: Trainer | None, publisher: Publisher | None, summary: dict[str, Any]) -> Iterator[Metric]:
    for name, meaning in _SERVED.items():
        yield _gauge(f"served_{name}", f"{meaning} as served, since this process started", summary[f"served_{name}"])
    for name, meaning in _LIFETIME.items():
        yield _gauge(name, f"{meaning}, over the model's life", summary[name])
    yield _gauge("table_rows", "Rows in use", summary["rows"])
    yield _gauge("table_capacity_rows", "Rows that fit", trainer and trainer.model.table.capacity)
    yield _counter("table_evictions", "Rows evicted to make room", summary["evictions"])
    is_holding = bool(summary["held"] and summary["learned"])
    yield _gauge("gate_holding", "Whether snapshots are held back", is_holding)
    yield _counter(
        "gate_held_snapshots",
        "Snapshots that this process held back",
        publisher.gate.held_snapshots if publisher else 0,
    )


def _join(status: JoinStatus, join: dict[str, Any]) -> Iterator[Metric]:
    clicks = [([outcome], join[f"{outcome}_clicks"]) for outcome in ("matched", "double", "late", "orphan", "rejected")]
    yield _family(CounterMetricFamily, "join_clicks", "Clicks, by what became of them", ["outcome"], clicks)
    yield _counter("join_early_clicks", "Matched clicks that are older than their impression", join["early_clicks"])
    yield _gauge("join_held_clicks", "Clicks in memory", join["held_clicks"])
    yield _gauge("join_paused", "Whether learning waits for missing clicks", bool(status.pause))
    partitions = [(["idle"], status.idle_partitions), (["lagging"], status.lagging_partitions)]
    yield _family(GaugeMetricFamily, "join_partitions", "Partitions with nothing to take", ["state"], partitions)
    yield _gauge("join_retention_left_seconds", "Until waiting impressions may be deleted", status.retention_left)


def _snapshots(publisher: Publisher) -> Iterator[Metric]:
    latest, newest = publisher.latest, publisher.newest
    yield _gauge("checkpoint_timestamp_seconds", "When the last checkpoint was written", latest and latest.created)
    yield _gauge("checkpoint_size_bytes", "The size of the last checkpoint", latest and size_of([latest]))
    yield _gauge(
        "snapshot_timestamp_seconds", "When the last checkpoint or delta was written", newest and newest.created
    )
    yield _gauge("snapshot_size_bytes", "The size of the last checkpoint or delta", newest and size_of([newest]))
    yield _counter(
        "checkpoint_write_seconds", "For how long writing has kept learning waiting", publisher.seconds_spent
    )
    yield _gauge("checkpoint_last_write_seconds", "How long the last checkpoint took", publisher.last_seconds)
    yield _counter("checkpoint_failures", "Writes that failed", publisher.failures)


def _recent(trainer: Trainer, recorder: Recorder, recent: Recent) -> Iterator[Metric]:
    figures = recent.figures()
    for figure, (name, meaning) in _RECENT.items():
        yield _gauge(name, f"{meaning}, of late", figures[figure])
    for name, meaning, parts, whole in (
        ("calibration", _CALIBRATION, "predicted", "clicks"),
        ("logloss", "Progressive log loss", "loss", "weight"),
    ):
        slices = [(names, ratio(sums[parts], sums[whole])) for names, sums in recent.slices.items()]
        yield _family(GaugeMetricFamily, f"slice_{name}", f"{meaning}, of late", ["field", "value"], slices)
    clicks = [(names, sums["clicks"]) for names, sums in recent.slices.items()]
    yield _family(
        GaugeMetricFamily, "slice_clicks", "The clicks that a slice's figures rest on", ["field", "value"], clicks
    )

    shares, names = field_shares(recent.sums), [[field.name] for field in trainer.schema.fields]
    for name, meaning in ("missing", "events that lack the field"), ("unseen", "its values that were new to the model"):
        fields = zip(names, shares[name], strict=True)
        yield _family(GaugeMetricFamily, f"field_{name}_ratio", f"The share of {meaning}, of late", ["field"], fields)
    paths = [([path], 1) for path in recorder.unused_paths]
    yield _family(GaugeMetricFamily, "unused_path", "A path that is in events and in no field", ["path"], paths)
