"""Is it learning, is the model good, is it fresh; and if not, why."""

import math
import time
from collections.abc import Iterator
from typing import Any

from streamfm.monitoring.findings import Finding, clock, findings_of
from streamfm.monitoring.history import ratio, total
from streamfm.monitoring.recent import Recent
from streamfm.monitoring.recorder import Recorder
from streamfm.pipeline.frozen import FrozenRun
from streamfm.pipeline.run import Run
from streamfm.publishing.gate import NOTHING_LEARNED
from streamfm.times import duration
from streamfm.wording import counted

_STALLED_SECONDS = 300
_BEHIND_SECONDS = 300
_MISSED_CHECKPOINTS = 5
_RETENTION_SECONDS = 6 * 3600


def findings(run: Run, recent: Recent | None) -> list[Finding]:
    """The gravest first."""
    found = [*_faults(run)]
    if recent and run.monitor.recorder and run.trainer:
        found += [
            *_delays(run, run.monitor.recorder, recent),
            *findings_of(run.monitor.recorder, recent, run.trainer.schema, isinstance(run, FrozenRun)),
        ]
    return sorted(found, key=lambda finding: finding.level != "critical")


def verdicts(run: Run, recent: Recent | None, found: list[Finding]) -> dict[str, dict[str, str]]:
    """For each question, a level (ok, warning, critical or unknown) and a few words."""
    if isinstance(run, FrozenRun):
        evaluated = "ok", f"{counted(run.started.learned, 'event')} evaluated"
        answers = {"learning": evaluated, "quality": _quality(recent, is_frozen=True)}
    else:
        answers = {"learning": _learning(run, recent), "quality": _quality(recent), "freshness": _freshness(run)}
    return {
        about: {"level": next((each.level for each in found if each.about == about), level), "text": text}
        for about, (level, text) in answers.items()
    }


def _faults(run: Run) -> Iterator[Finding]:
    trainer, join, publisher = run.trainer, run.join_status, run.publisher
    if not run.is_closed and not all(source.connected for source in run.monitor.sources):
        yield Finding("critical", "learning", "The source does not answer")
    if join and join.pause:
        yield Finding(
            "critical" if trainer and trainer.learned else "warning", "learning", f"Learning is paused: {join.pause}"
        )
        if join.retention_left < _RETENTION_SECONDS:
            left = duration(max(join.retention_left, 0))
            yield Finding("critical", "learning", f"The waiting impressions pass their topic's retention in {left}")
    if (hold := run.hold) and hold.reason != NOTHING_LEARNED:
        yield Finding("critical", "freshness", f"Snapshots from {hold.since} on are held back: {hold.reason}")
    if publisher and publisher.is_failing:
        yield Finding("critical", "freshness", "The last checkpoint could not be written; the log says why")


def _delays(run: Run, recorder: Recorder, recent: Recent) -> Iterator[Finding]:
    if run.is_closed or (run.join_status and run.join_status.pause):
        return
    wait, figures = run.settings.join.wait, recent.figures()
    last = recorder.learned_at or recorder.started_at + wait
    if time.time() - last > _STALLED_SECONDS:
        yield Finding("warning", "learning", f"No event has been learned since {clock(min(last, time.time()))}")
    elif (behind := ratio(figures["lag"], figures["events_per_second"]) - wait) > _BEHIND_SECONDS:
        yield Finding("warning", "freshness", f"The learner is about {duration(float(behind))} behind its topics")


def _learning(run: Run, recent: Recent | None) -> tuple[str, str]:
    if not (run.trainer and run.trainer.learned):
        return "unknown", "Waiting for the first windows to close" if run.join_status else "Waiting for events"
    if run.is_closed or not run.monitor.recorder:
        return "ok", f"{counted(run.trainer.learned, 'event')} learned"
    if run.join_status and run.join_status.pause:
        return "critical", "Paused"
    latest: Any = total(run.monitor.recorder.history[-3:])
    rate = float(ratio(latest["events"], latest["seconds"]))
    return "ok", "Starting" if math.isnan(rate) else f"{rate:,.{0 if rate >= 10 else 1}f} events a second"


def _quality(recent: Recent | None, is_frozen: bool = False) -> tuple[str, str]:
    figures = recent.figures() if recent else {}
    entropy, loss = figures.get("served_normalised_entropy", math.nan), "served loss"
    if math.isnan(entropy):
        entropy, loss = figures.get("normalised_entropy", math.nan), "loss" if is_frozen else "progressive loss"
    if math.isnan(entropy):
        return "unknown", "Too few events to tell"
    return (
        "ok" if entropy < 1 else "unknown",
        f"{abs(1 - entropy):.1%} {'less' if entropy < 1 else 'more'} {loss} than a constant",
    )


def _freshness(run: Run) -> tuple[str, str]:
    publisher = run.publisher
    if publisher is None:
        return "unknown", "No store: only evaluating"
    newest = publisher.newest
    if newest is None or (newest.hold and newest.hold.reason == NOTHING_LEARNED):
        return "unknown", "No snapshot yet"
    if newest.hold:
        return "critical", "Snapshots are held back"
    if run.is_closed:
        return "ok", f"Snapshot {newest.name} is published"
    age, every = max(time.time() - newest.created, 0), run.settings.store.checkpoint_every.seconds or math.inf
    is_stale = age > max(_MISSED_CHECKPOINTS * every, _STALLED_SECONDS)
    return "warning" if is_stale else "ok", f"Published {duration(round(age))} ago"
