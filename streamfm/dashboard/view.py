"""Everything that the page shows, as plain data. Where a figure is unknown it is NaN, which JSON gets as null."""

import time
from typing import Any

import msgspec
import numpy as np

from streamfm.dashboard.status import findings, verdicts
from streamfm.errors import StreamfmError
from streamfm.monitoring.history import Points, field_shares, figures, merged
from streamfm.monitoring.quality import reliability_of
from streamfm.monitoring.recorder import Recorder
from streamfm.pipeline.frozen import FrozenRun
from streamfm.pipeline.run import Run
from streamfm.snapshots.listing import describe_snapshots

_CHARTED_FIELDS = 5
# Points are merged for the charts, the more the fewer clicks there are, since few clicks show only noise.
_FEWEST_POINTS, _MOST_POINTS, _CLICKS_PER_POINT = 30, 150, 1000
_SLIVER_SHARE = 0.25
_LISTED_SNAPSHOTS = 8
_LISTING_SECONDS = 3


class Viewer:
    """Gathers the view of a run. Any one thread may use it while the run goes on."""

    def __init__(self, run: Run) -> None:
        self._run, self._snapshots, self._listed_at = run, list[dict[str, Any]](), -np.inf

    def view(self, last_seconds: float = 0) -> dict[str, Any]:
        """With all of the history, unless `last_seconds` says how much."""
        run, trainer, recorder = self._run, self._run.trainer, self._run.monitor.recorder
        recent = recorder.recent() if recorder else None
        found = findings(run, recent)
        view = {
            "now": time.time(),
            "live": not run.is_closed,
            "chart_every": run.settings.monitoring.chart_every,
            "monitored": run.settings.monitoring.monitor,
            "model": run.model_name,
            "store": run.publisher and str(run.publisher.store),
            "frozen": _what_is_evaluated(run) if isinstance(run, FrozenRun) else None,
            "status": verdicts(run, recent, found),
            "findings": [finding._asdict() for finding in found],
            "summary": run.summary(is_final=run.is_closed),
            "partitions": [
                {"name": f"{topic}[{partition}]", "lag": lag}
                for source in run.monitor.sources
                for (topic, partition), lag in source.lag.items()
            ],
            "snapshots": self._listed_snapshots(),
            "rejects": [reject._asdict() for reject in reversed(run.monitor.rejects.latest)],
            "learned": None,
        }
        if trainer and recorder and recent:
            names, pairs = [field.name for field in trainer.schema.fields], run.monitor.pair_effects
            deviations, shares = pairs.deviations() if pairs else None, field_shares(recent.sums)
            view["learned"] = {
                "recent": recent.figures() | {name: float(recent.sums[name]) for name in ("events", "seconds")},
                "history": _history(recorder, names, last_seconds),
                "reliability": reliability_of(recent.scores),
                "slices": recent.slice_figures(),
                "fields": [
                    {"name": field.name, "kind": field.kind} | {name: float(shares[name][place]) for name in shares}
                    for place, field in enumerate(trainer.schema.fields)
                ],
                "pairs": None if deviations is None else deviations.round(5).tolist(),
                "unused_paths": list(recorder.unused_paths),
                "capacity": trainer.model.table.capacity,
            }
        return view

    def _listed_snapshots(self) -> list[dict[str, Any]]:
        """The newest first."""
        publisher = self._run.publisher
        if publisher and (time.monotonic() - self._listed_at > _LISTING_SECONDS or self._run.is_closed):
            self._listed_at = time.monotonic()
            try:
                rows = describe_snapshots(publisher.store, _LISTED_SNAPSHOTS)
            except StreamfmError:
                return self._snapshots
            # Retention may delete one while it is being listed, and it then looks damaged.
            self._snapshots = [row for row in reversed(rows) if "created" in row]
        return self._snapshots


def as_json(view: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(view)
    except UnicodeEncodeError:
        return msgspec.json.encode(_encodable(view))


def _what_is_evaluated(run: FrozenRun) -> dict[str, Any]:
    return {"snapshot": run.snapshot, "sources": run.settings.sources.names, "clicks": run.settings.join.clicks}


def _encodable(part: Any) -> Any:
    """A file's name or a path in an event may hold a lone surrogate."""
    if isinstance(part, dict):
        return {_encodable(key): _encodable(value) for key, value in part.items()}
    if isinstance(part, list | tuple):
        return [_encodable(each) for each in part]
    return part.encode(errors="replace").decode() if isinstance(part, str) else part


def _coarser(points: Points, by_events: bool) -> Points:
    most = np.clip(points["clicks"].sum() // _CLICKS_PER_POINT, _FEWEST_POINTS, _MOST_POINTS)
    places = np.cumsum(points["events"]) if by_events else points["end"]
    if len(points) <= most or not np.ptp(places):
        return points
    if by_events:
        steps = np.ceil(places / places[-1] * most)
    else:  # steps of a power of two keep their edges from one refresh to the next
        steps = places // 2 ** np.round(np.log2(np.ptp(places) / most))
    return merged(points, np.flatnonzero(np.diff(steps, prepend=-1)))


def _without_slivers(points: Points) -> Points:
    """A point with far fewer events than its neighbours, as during a checkpoint, would be a spike in every ratio."""
    events = points["events"]
    neighbours = np.minimum(np.append(0, events[:-1]), np.append(events[1:], np.inf))
    is_sliver = (events > 0) & (events < _SLIVER_SHARE * neighbours)
    return merged(points, np.flatnonzero(~is_sliver)) if is_sliver.any() else points


def _history(recorder: Recorder, names: list[str], last_seconds: float) -> dict[str, Any]:
    points = recorder.history
    span = float(np.ptp(points["end"])) if len(points) else 0
    if last_seconds and not recorder.is_finite:
        points = points[points["end"] > time.time() - last_seconds]
    points = _without_slivers(_coarser(points, recorder.is_finite))
    events = np.cumsum(points["events"])
    series: dict[str, Any] = {
        "by": "events" if recorder.is_finite else "time",
        "span": span,
        "time": points["end"].round(2).tolist(),
        "seconds": points["seconds"].round(3).tolist(),
        "events": events.tolist(),
    }
    series |= {name: _short(values) for name, values in figures(points).items()}
    for name, shares in field_shares(points).items():
        later = np.nan_to_num(shares[points["events"] > 0])
        interest = later.max(axis=0, initial=0) + 4 * later.std(axis=0) if len(later) else np.zeros(len(names))
        charted = sorted(place for place in np.argsort(-interest)[:_CHARTED_FIELDS] if interest[place])
        series[name] = {names[place]: _short(shares[:, place]) for place in charted}
    return series


def _short(values: Any) -> list[float]:
    return [float(f"{value:.5g}") for value in values.tolist()]
