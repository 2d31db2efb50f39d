"""The learner's Prometheus metrics, read from its state at each scrape."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamfm.errors import Reason
from streamfm.learning.learner import Learner
from streamfm.sources.chunk import SourceStatus

_QUALITY = {
    "logloss": "Progressive log loss",
    "auc": "Progressive area under the ROC curve",
    "calibration": "Predicted over real clicks",
}


class LearnerMetrics(Collector):
    def __init__(self, learner: Learner, source: SourceStatus) -> None:
        self._learner, self._source = learner, source

    def collect(self) -> Iterator[Metric]:
        summary, state, snapshot = self._learner.summary(), self._learner.state, self._learner.snapshot
        yield CounterMetricFamily("streamfm_learned_events", "Events learned.", summary["learned"])
        rejected = CounterMetricFamily("streamfm_rejected_records", "Records skipped.", labels=["reason"])
        for reason in filter(None, Reason):
            rejected.add_metric([reason.label], summary["rejected_by_reason"].get(reason.label, 0))
        yield rejected
        yield CounterMetricFamily(
            "streamfm_non_finite_values",
            "Values taken as missing for being NaN or infinite.",
            summary["non_finite_values"],
        )
        for name, meaning in _QUALITY.items():
            if summary[name] is not None:
                yield GaugeMetricFamily(f"streamfm_{name}", f"{meaning}, over the model's life.", summary[name])

        yield GaugeMetricFamily("streamfm_table_rows", "Rows in use.", summary["rows"])
        yield CounterMetricFamily("streamfm_table_evictions", "Rows evicted to make room.", summary["evictions"])
        if state:
            yield GaugeMetricFamily("streamfm_table_capacity_rows", "Rows that fit.", state.model.table.capacity)
        if snapshot:
            yield GaugeMetricFamily(
                "streamfm_checkpoint_timestamp_seconds",
                "When the last checkpoint was written.",
                snapshot.created,
            )
        if checkpoints := self._learner.checkpoints:
            if newest := checkpoints.newest:
                yield GaugeMetricFamily(
                    "streamfm_snapshot_timestamp_seconds", "Of the last checkpoint or delta.", newest.created
                )
            yield CounterMetricFamily(
                "streamfm_checkpoint_write_seconds", "Time spent writing.", checkpoints.seconds_spent
            )
            yield CounterMetricFamily("streamfm_checkpoint_failures", "Writes that failed.", checkpoints.failures)
        yield GaugeMetricFamily("streamfm_gate_holding", "Whether snapshots are held back.", bool(summary["held"]))
        held = state.gate.held_snapshots if state else 0
        yield CounterMetricFamily("streamfm_gate_held_snapshots", "Snapshots that this process held back.", held)

        yield GaugeMetricFamily("streamfm_source_connected", "Whether the source answers.", self._source.connected)
        lag = GaugeMetricFamily("streamfm_source_lag_offsets", "Offsets not yet read.", labels=["topic", "partition"])
        for (topic, partition), offsets in self._source.lag.items():
            lag.add_metric([topic, str(partition)], offsets)
        yield lag
