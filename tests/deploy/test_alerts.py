"""Each alert fires on its fault, no other alert does, and none fires on a healthy system."""

import pytest
import yaml

from tests.deploy.manifests import ALERTS
from tests.deploy.tools import DEPLOY, call

LEARNER_UP, SCORER_UP = 'up{job="streamfm-learner"}', 'up{job="streamfm-scorer"}'
READY = 'scorer_workers{state="ready"}'
FAST = 'scorer_request_seconds_bucket{endpoint="score",le="0.025"}'
# An hour by the minute, in promtool's notation: START+STEPxCOUNT.
HEALTHY = {
    LEARNER_UP: "1x20 0 1x38",  # a restart
    SCORER_UP: "1x60",
    "learned_events_total": "0+6000x60",
    'rejected_records_total{reason="bad_json"}': "0+6x60",
    "source_connected": "1x20 0 1x38",
    "event_delay_seconds": "660x60",
    "join_paused": "0x60",
    "join_retention_left_seconds": "7000x60",
    "recent_calibration": "1.1x60",
    "recent_normalised_entropy": "1.01x10 0.9x49",
    "table_returning_ratio": "0.001x60",
    'field_missing_ratio{field="site"}': "0.5x60",
    'field_unseen_ratio{field="site"}': "0.4x60",
    'scorer_field_missing_ratio{field="site"}': "0.55x60",
    'scorer_field_unseen_ratio{field="site"}': "0.55x60",
    "scorer_field_samples": "5000x60",
    "gate_holding": "0x60",
    "checkpoint_failures_total": "0x60",
    "snapshot_timestamp_seconds": "0+60x60",
    "scorer_snapshot_timestamp_seconds": "0+60x60",
    READY: "2x60",
    "scorer_load_failures_total": "0x20 1x39",
    'scorer_requests_total{status="200"}': "0+6000x60",
    'scorer_requests_total{status="422"}': "0+6x60",
    'scorer_requests_total{status="503"}': "0x60",
    FAST: "0+5990x60",
    FAST.replace("0.025", "0.1"): "0+6000x60",
    FAST.replace("0.025", "+Inf"): "0+6000x60",
}
STALLED = {"learned_events_total": "9x60", 'rejected_records_total{reason="bad_json"}': "0x60"}
PAUSED = STALLED | {"join_paused": "1x60"}
FAULTS = [
    ("LearnerDown", {LEARNER_UP: "0x60"}),
    ("LearnerDown", {LEARNER_UP: "1x10 stale"}),
    ("NotLearning", STALLED),
    ("SourceDisconnected", STALLED | {"source_connected": "0x60"}),
    ("LearnerBehind", {"event_delay_seconds": "660+60x60"}),
    ("JoinPaused", PAUSED | {"join_retention_left_seconds": "600000-60x60"}),
    ("JoinPaused PauseNearsRetention", PAUSED),
    ("RecordsRejected", {'rejected_records_total{reason="bad_json"}': "0+200x60"}),
    ("Miscalibrated", {"recent_calibration": "1.4x60"}),
    ("Miscalibrated", {"recent_calibration": "0.7x60"}),
    ("NoBetterThanConstant", {"recent_normalised_entropy": "1.01x60"}),
    ("TableTooSmall", {"table_returning_ratio": "0.05x60"}),
    ("MissingFieldSkew", {'scorer_field_missing_ratio{field="site"}': "0.9x60"}),
    ("MissingFieldSkew", {'field_missing_ratio{field="site"}': "0.9x60"}),
    ("UnseenFieldSkew", {'scorer_field_unseen_ratio{field="site"}': "1x60"}),
    ("", {'scorer_field_missing_ratio{field="site"}': "1x60", "scorer_field_samples": "3x60"}),
    ("GateHolding", {"gate_holding": "1x60"}),
    ("CheckpointsFailing", {"checkpoint_failures_total": "0x55 1x4"}),
    ("LearnerSnapshotStale", {"snapshot_timestamp_seconds": "0x60"}),
    ("ScorerSnapshotStale", {"scorer_snapshot_timestamp_seconds": "0x60"}),
    ("NoScorerReady", {READY: "0x60"}),
    ("NoScorerReady ScorerDown", {READY: "2x10 stale", SCORER_UP: "1x10 0x49"}),
    ("ScorerCannotLoad", {"scorer_load_failures_total": "0+1x60"}),
    ("", {"scorer_load_failures_total": "0+60x12 720x47", "scorer_snapshot_timestamp_seconds": "_x12 720+60x48"}),
    ("ScorerErrors", {'scorer_requests_total{status="503"}': "0+200x60"}),
    ("RequestsRefused", {'scorer_requests_total{status="422"}': "0+600x60"}),
    ("ScorerSlow", {FAST: "0+5000x60"}),
    ("", {}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("names", "fault"), FAULTS, ids=[names or "none" for names, _ in FAULTS])
def test_just_these_alerts_ever_fire(names, fault, tmp_path):
    series = [
        {"series": name if name.startswith("up{") else f"streamfm_{name}", "values": values}
        for name, values in (HEALTHY | fault).items()
    ]
    fired = {
        "expr": 'max by (alertname) (max_over_time(ALERTS{alertstate="firing"}[1h]))',
        "eval_time": "1h",
        "exp_samples": [{"labels": f'{{alertname="Streamfm{name}"}}', "value": 1} for name in names.split()],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [fired]}
    path = tmp_path / "test.yml"
    path.write_text(yaml.safe_dump({"rule_files": [str(DEPLOY / "prometheus/alerts.yml")], "tests": [test]}))
    call("promtool", "test", "rules", path)


def test_each_alert_is_fired_above_and_says_what_to_do():
    assert {f"Streamfm{name}" for names, _ in FAULTS for name in names.split()} == set(ALERTS)
    for alert in ALERTS.values():
        assert alert["annotations"].keys() == {"summary", "action"}
        assert alert["labels"]["severity"] in ("warning", "critical")


def test_prometheus_accepts_its_configurations():
    call("promtool", "check", "config", DEPLOY / "prometheus/compose.yml")
    call("promtool", "check", "config", "--syntax-only", DEPLOY / "prometheus/kubernetes.yml")  # the token is not here
