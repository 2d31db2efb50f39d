"""Counts and progressive quality over a model's whole life. docs/python.md names the keys."""

from collections.abc import Mapping
from typing import Any

from streamfm.errors import Reason
from streamfm.joining.state import Ledger
from streamfm.joining.status import JoinStatus
from streamfm.learning.trainer import State
from streamfm.snapshots.manifest import Manifest
from streamfm.sources.files.bookmarks import bookmarks_in

_LEFT_OUT = {reason.label for reason in Reason if not reason.is_fault}


def summary_of(state: State | None, snapshot: Manifest | None, join: JoinStatus | None) -> dict[str, Any]:
    unlearned = dict(state.rejected) if state else {}
    if state and (unfinished := sum(bookmark.unfinished for bookmark in bookmarks_in(state.positions).values())):
        unlearned["unfinished_line"] = unfinished
    learned, rejected = state.learned if state else 0, _faults(unlearned)
    left_out = {reason: count for reason, count in unlearned.items() if reason in _LEFT_OUT}
    return {
        "events": learned + sum(unlearned.values()),
        "learned": learned,
        "rejected": sum(rejected.values()),
        "rejected_by_reason": rejected,
        "left_out": sum(left_out.values()),
        "left_out_by_reason": left_out,
        "non_finite_values": state.non_finite if state else 0,
        "logloss": state and state.quality.logloss,
        "auc": state and state.quality.auc,
        "calibration": state and state.quality.calibration,
        "rows": state.model.table.rows if state else 0,
        "evictions": state.model.table.evictions if state else 0,
        "held": state and state.gate.hold and state.gate.hold.reason,
        "snapshot": snapshot and snapshot.name,
        "join": join and _join_summary((state and state.ledger) or Ledger(), join),
    }


def _faults(counts: Mapping[str, int]) -> dict[str, int]:
    return {reason: count for reason, count in counts.items() if reason not in _LEFT_OUT}


def _join_summary(ledger: Ledger, status: JoinStatus) -> dict[str, Any]:
    counts = {
        f"{name}_clicks": ledger.count(f"{name}_clicks") for name in ("matched", "early", "double", "late", "orphan")
    }
    for name, count in (status.unused or {}).items():
        counts[name] += count
    rejected = _faults(ledger.rejected)
    return counts | {
        "held_clicks": 0 if status.unused else ledger.held_clicks,
        "rejected_clicks": sum(rejected.values()),
        "rejected_clicks_by_reason": rejected,
        "pending": status.pending + status.pending_elsewhere,
        "paused": status.pause,
        "bytes": ledger.nbytes,
    }
