"""Is it learning, is the model good, is it fresh; and if not, why."""

import math
import time
from collections.abc import Iterator
from typing import Any

from streamfm.learner import Learner
from streamfm.monitoring.findings import Finding, clock, findings_of
from streamfm.monitoring.history import ratio, total
from streamfm.monitoring.monitor import Monitor
from streamfm.monitoring.recent import Recent
from streamfm.publishing.gate import NOTHING_LEARNED
from streamfm.times import duration
from streamfm.wording import counted

_STALLED_SECONDS = 300
_BEHIND_SECONDS = 300
_MISSED_CHECKPOINTS = 5
_RETENTION_SECONDS = 6 * 3600


def findings(learner: Learner, recent: Recent | None) -> list[Finding]:
    """The gravest first."""
    found = [*_faults(learner)]
    if recent and learner.monitor and learner.state:
        found += [
            *_delays(learner, learner.monitor, recent),
            *findings_of(learner.monitor, recent, learner.state.schema),
        ]
    return sorted(found, key=lambda finding: finding.level != "critical")


def verdicts(learner: Learner, recent: Recent | None, found: list[Finding]) -> dict[str, dict[str, str]]:
    """For each question, a level (ok, warning, critical or unknown) and a few words."""
    answers = {"learning": _learning(learner, recent), "quality": _quality(recent), "freshness": _freshness(learner)}
    return {
        about: {"level": next((each.level for each in found if each.about == about), level), "text": text}
        for about, (level, text) in answers.items()
    }


def _faults(learner: Learner) -> Iterator[Finding]:
    state, join, checkpoints = learner.state, learner.join_status, learner.checkpoints
    if not learner.is_closed and not all(source.connected for source in learner.sources):
        yield Finding("critical", "learning", "The source does not answer")
    if join and join.pause:
        yield Finding(
            "critical" if state and state.learned else "warning", "learning", f"Learning is paused: {join.pause}"
        )
        if join.retention_left < _RETENTION_SECONDS:
            left = duration(max(join.retention_left, 0))
            yield Finding("critical", "learning", f"The waiting impressions pass their topic's retention in {left}")
    if state and state.gate.hold and state.gate.hold.reason != NOTHING_LEARNED:
        hold = state.gate.hold
        yield Finding("critical", "freshness", f"Snapshots from {hold.since} on are held back: {hold.reason}")
    if checkpoints and checkpoints.is_failing:
        yield Finding("critical", "freshness", "The last checkpoint could not be written; the log says why")


def _delays(learner: Learner, monitor: Monitor, recent: Recent) -> Iterator[Finding]:
    if learner.is_closed or (learner.join_status and learner.join_status.pause):
        return
    settings, figures = learner.settings, recent.figures()
    wait = (settings.window or 0) + settings.grace if settings.clicks else 0
    last = monitor.learned_at or monitor.started_at + wait
    if time.time() - last > _STALLED_SECONDS:
        yield Finding("warning", "learning", f"No event has been learned since {clock(min(last, time.time()))}")
    elif (behind := ratio(figures["lag"], figures["events_per_second"]) - wait) > _BEHIND_SECONDS:
        yield Finding("warning", "freshness", f"The learner is about {duration(float(behind))} behind its topics")


def _learning(learner: Learner, recent: Recent | None) -> tuple[str, str]:
    if not (learner.state and learner.state.learned):
        return "unknown", "Waiting for the first windows to close" if learner.join_status else "Waiting for events"
    if learner.is_closed or not learner.monitor:
        return "ok", f"{counted(learner.state.learned, 'event')} learned"
    if learner.join_status and learner.join_status.pause:
        return "critical", "Paused"
    latest: Any = total(learner.monitor.history[-3:])
    rate = float(ratio(latest["events"], latest["seconds"]))
    return "ok", "Starting" if math.isnan(rate) else f"{rate:,.{0 if rate >= 10 else 1}f} events a second"


def _quality(recent: Recent | None) -> tuple[str, str]:
    entropy = recent.figures()["normalised_entropy"] if recent else math.nan
    if math.isnan(entropy):
        return "unknown", "Too few events to tell"
    return (
        "ok" if entropy < 1 else "unknown",
        f"{abs(1 - entropy):.1%} {'less' if entropy < 1 else 'more'} loss than a constant",
    )


def _freshness(learner: Learner) -> tuple[str, str]:
    checkpoints = learner.checkpoints
    if checkpoints is None:
        return "unknown", "No store: only evaluating"
    newest = checkpoints.newest
    if newest is None or (newest.hold and newest.hold.reason == NOTHING_LEARNED):
        return "unknown", "No snapshot yet"
    if newest.hold:
        return "critical", "Snapshots are held back"
    if learner.is_closed:
        return "ok", f"Snapshot {newest.name} is published"
    age, every = max(time.time() - newest.created, 0), learner.settings.checkpoint_every.seconds or math.inf
    is_stale = age > max(_MISSED_CHECKPOINTS * every, _STALLED_SECONDS)
    return "warning" if is_stale else "ok", f"Published {duration(round(age))} ago"
