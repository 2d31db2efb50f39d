"""What a learner does for its monitor at each point of the history."""

from collections.abc import Sequence
from typing import Any

from streamfm.learning.trainer import State
from streamfm.monitoring.monitor import Levels
from streamfm.monitoring.pair_effects import PairEffects
from streamfm.settings import Settings
from streamfm.sources.chunk import SourceStatus

# The pairs' effects are measured on up to this many events, for this share of the time, or this long for a report.
_PAIR_EVENTS, _PAIR_SHARE, _LAST_PAIR_SECONDS = 500, 0.003, 1.0


def levels_of(summary: dict[str, Any], state: State, sources: Sequence[SourceStatus]) -> Levels:
    join = summary["join"] or {}
    return Levels(
        rejected=summary["rejected"],
        matched=join.get("matched_clicks", 0),
        unmatched=join.get("late_clicks", 0) + join.get("orphan_clicks", 0),
        lag=sum(sources[0].lag.values()) if sources else 0,
        paused=bool(join.get("paused") and state.learned),
        held=bool(summary["held"] and state.learned),
        fill=summary["rows"] / state.model.table.capacity,
    )


def measure_pairs(effects: PairEffects, state: State, settings: Settings, is_last: bool) -> None:
    seconds = _LAST_PAIR_SECONDS if is_last and settings.report else _PAIR_SHARE * settings.chart_every
    effects.measure(state.gate.recent.last(_PAIR_EVENTS)[0], seconds)
