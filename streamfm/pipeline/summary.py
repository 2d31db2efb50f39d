"""Counts and progressive quality over a model's whole life. docs/python.md names the keys."""

from collections.abc import Mapping
from typing import Any

from streamfm.errors import Reason
from streamfm.evaluation.figures import FIGURES
from streamfm.joining.state import JoinState
from streamfm.joining.status import JoinStatus
from streamfm.learning.trainer import Trainer
from streamfm.monitoring.quality import Quality
from streamfm.monitoring.recorder import Levels
from streamfm.snapshots.manifest import Hold, Manifest
from streamfm.sources.files.bookmarks import bookmarks_in
from streamfm.sources.stream import SourceStatus

_LEFT_OUT = {reason.label for reason in Reason if not reason.is_fault}


def summary_of(
    trainer: Trainer | None,
    quality: Quality,
    hold: Hold | None,
    snapshot: Manifest | None,
    join: JoinState | None,
    status: JoinStatus | None,
) -> dict[str, Any]:
    unlearned = dict(trainer.rejected) if trainer else {}
    if trainer and (unfinished := sum(bookmark.unfinished for bookmark in bookmarks_in(trainer.positions).values())):
        unlearned["unfinished_line"] = unfinished
    learned, rejected = trainer.learned if trainer else 0, _faults(unlearned)
    left_out = {reason: count for reason, count in unlearned.items() if reason in _LEFT_OUT}
    return {
        "events": learned + sum(unlearned.values()),
        "learned": learned,
        "rejected": sum(rejected.values()),
        "rejected_by_reason": rejected,
        "left_out": sum(left_out.values()),
        "left_out_by_reason": left_out,
        "non_finite_values": trainer.non_finite if trainer else 0,
        "logloss": quality.logloss,
        "auc": quality.auc,
        "calibration": quality.calibration,
        "rows": trainer.model.table.rows if trainer else 0,
        "evictions": trainer.model.table.evictions if trainer else 0,
        "held": hold and hold.reason,
        "snapshot": snapshot and snapshot.name,
        "join": status and _join_summary(join or JoinState(), status),
    }


def _faults(counts: Mapping[str, int]) -> dict[str, int]:
    return {reason: count for reason, count in counts.items() if reason not in _LEFT_OUT}


def _join_summary(state: JoinState, status: JoinStatus) -> dict[str, Any]:
    counts = {
        f"{name}_clicks": state.count(f"{name}_clicks") for name in ("matched", "early", "double", "late", "orphan")
    }
    for name, count in (status.unused or {}).items():
        counts[name] += count
    rejected = _faults(state.rejected)
    return counts | {
        "held_clicks": 0 if status.unused else state.held_clicks,
        "rejected_clicks": sum(rejected.values()),
        "rejected_clicks_by_reason": rejected,
        "pending": status.pending + status.pending_elsewhere,
        "paused": status.pause,
        "bytes": state.nbytes,
    }


def levels_of(summary: dict[str, Any], capacity: int, sources: list[SourceStatus]) -> Levels:
    join = summary["join"] or {}
    return Levels(
        rejected=summary["rejected"],
        matched=join.get("matched_clicks", 0),
        unmatched=join.get("late_clicks", 0) + join.get("orphan_clicks", 0),
        lag=sum(sources[0].lag.values()) if sources else 0,
        paused=bool(join.get("paused") and summary["learned"]),
        held=bool(summary["held"] and summary["learned"]),
        fill=summary["rows"] / capacity,
    )


def served_summary(served: dict[str, Any]) -> dict[str, Any]:
    own = (
        {"events": 0, "out_of": 0}
        | dict.fromkeys(FIGURES)
        | {name: served[name] for name in served.keys() - {"delay", "comparisons"}}
    )
    return {f"served_{name}": value for name, value in own.items()} | {
        "delay": served.get("delay"),
        "comparisons": served.get("comparisons", []),
    }
