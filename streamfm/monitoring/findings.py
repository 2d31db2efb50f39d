"""Says in plain sentences what has changed in the events or in the model's quality. A healthy stream gives none.

Each finding needs an effect that matters, and far more evidence for it than chance gives.
"""

import difflib
import math
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import numpy as np

from streamfm.features.schema import Schema
from streamfm.monitoring.history import Points, constant_loss, ratio
from streamfm.monitoring.recent import Recent
from streamfm.monitoring.recorder import Recorder

_SIGNIFICANT = 5.0  # standard errors
_LOOK_BACK_SECONDS = 86_400
_LATEST_EVENTS, _LATEST_CLICKS = 500, 1000
_FIELD_SHIFT = 0.2
_MISCALIBRATED, _SLICE_MISCALIBRATED = 1.15, 1.25
_FEWEST_CLICKS = 30
_TOO_GOOD = 0.1
_WORSE = 1.05
_RATE_SHIFT = 1.5
_REJECTED, _MATCH_DROP, _RETURNING = 0.01, 0.15, 0.02
_MOST_OF_A_KIND = 3
# Until it has seen this many clicks, a model is expected to be off.
_WARM_UP_CLICKS = 2000


class Finding(NamedTuple):
    """One sentence at the top of the dashboard."""

    level: Literal["warning", "critical"]
    about: Literal["learning", "quality", "freshness"]
    text: str


class Shift(NamedTuple):
    """A step in some share."""

    now: float
    before: float
    since: str
    """As in "14:05 UTC" or "event 120,000"."""

    def __str__(self) -> str:
        return f"since {self.since} (was {percent(self.before)})"


def clock(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%H:%M UTC")


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0095 or not share else f"{100 * share:.1g}%"


def _median(values: Any, weights: Any) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


class _Past:
    """The last day of the history, in which shifts are looked for."""

    def __init__(self, recorder: Recorder) -> None:
        history = recorder.history
        starts = np.cumsum(history["events"]) - history["events"]
        chosen = history["end"] > history["end"].max(initial=0) - _LOOK_BACK_SECONDS
        self.points: Points = history[chosen]
        self._starts, self._by_events = starts[chosen], recorder.is_finite

    def shift(
        self, parts: Any, wholes: Any, least: float, matters: Callable[[float, float], bool], is_steady: bool = False
    ) -> Shift | None:
        """Of the share of `parts` in `wholes`: that in the latest `least` wholes, against its usual level before.

        `is_steady` says that the share is at its normal level from the first event on.
        """
        used = np.flatnonzero(wholes > 0)
        parts, wholes = parts[used], wholes[used]
        latest = len(wholes) - 1 - int(np.searchsorted(np.cumsum(wholes[::-1]), least))
        if latest < 1 or wholes[:latest].sum() < least:
            return None
        now, shares = parts[latest:].sum() / wholes[latest:].sum(), parts / wholes
        # It began where the points from there on are nearest to the level now, and not to the usual one.
        usual = _median(shares[:latest], wholes[:latest])
        gains = np.sign(now - usual) * (parts - wholes * (now + usual) / 2)
        start = max(int(np.cumsum(gains[::-1])[::-1][: latest + 1].argmax()), 1)
        before = parts[:start].sum() / wholes[:start].sum()
        # A return to the level at which the history began is a recovery.
        first = int(np.searchsorted(np.cumsum(wholes), least)) + 1
        is_new = matters(now, parts[:first].sum() / wholes[:first].sum()) or not is_steady
        if is_new and matters(now, before) and matters(now, usual) and wholes[:start].sum() >= least:
            return Shift(now, before, self._moment(used[start]))
        return None

    def _moment(self, index: int) -> str:
        point = self.points[index]
        return f"event {self._starts[index]:,.0f}" if self._by_events else clock(point["end"] - point["seconds"])


def findings_of(recorder: Recorder, recent: Recent, schema: Schema, is_frozen: bool = False) -> list[Finding]:
    past = _Past(recorder)
    fields = [*_field_findings(past, recorder, schema)]
    if len(fields) > _MOST_OF_A_KIND:
        fields[_MOST_OF_A_KIND:] = [f"{len(fields) - _MOST_OF_A_KIND} more fields have changed like that"]
    quality = [*fields, *_memory_findings(recent)]
    if recent.sums["clicks"] >= _FEWEST_CLICKS and recent.figures()["normalised_entropy"] < _TOO_GOOD:
        quality.append("The model is nearly always right: a field may give the label away")
    if is_frozen or recorder.history["clicks"].sum() >= _WARM_UP_CLICKS + recent.sums["clicks"] / 2:
        quality += [*_quality_findings(past), *_calibration_findings(recent)]
    return [
        *(Finding("warning", "learning", text) for text in _stream_findings(past, recent)),
        *(Finding("warning", "quality", text) for text in quality),
    ]


def _stream_findings(past: _Past, recent: Recent) -> Iterator[str]:
    points = past.points
    records, clicks = points["events"] + points["rejected"], points["matched"] + points["unmatched"]
    if shift := past.shift(points["rejected"], records, 2000, lambda now, before: now > _REJECTED + 2 * before):
        yield f"{percent(shift.now)} of records have been rejected {shift}"
    elif recent.sums["rejected"] > 20 and (share := recent.figures()["rejected_share"]) > 5 * _REJECTED:
        yield f"{percent(share)} of records are being rejected"
    # A click counts as unmatched only some windows later, so a join's first minutes always look better.
    if shift := past.shift(points["matched"], clicks, _LATEST_CLICKS, lambda now, before: now < before - _MATCH_DROP):
        started = np.flatnonzero(points["unmatched"])[0]
        usual = ratio(points["matched"][started:].sum(), clicks[started:].sum())
        if shift.now < usual - _MATCH_DROP / 2 or shift.now < 0.5:
            yield f"Only {percent(shift.now)} of clicks have matched {shift}"


def _has_moved(now: float, before: float) -> bool:
    return abs(now - before) > _FIELD_SHIFT


def _field_findings(past: _Past, recorder: Recorder, schema: Schema) -> Iterator[str]:
    points = past.points
    new_paths = [path for path, seen_at in recorder.unused_paths.items() if seen_at > recorder.started_at + 1]
    for place, field in enumerate(schema.fields):
        missing, unseen, values = (points[name][:, place] for name in ("missing", "unseen", "values"))
        if shift := past.shift(missing, points["events"], _LATEST_EVENTS, _has_moved, is_steady=True):
            text = f"{field.name} has been {percent(shift.now)} missing {shift}"
            renamed = difflib.get_close_matches(field.path, new_paths, 1) if shift.now > shift.before else []
            yield text + "".join(f"; events now have {path}, which is in no field" for path in renamed)
        elif shift := past.shift(unseen, values, _LATEST_EVENTS, lambda now, was: now > was + _FIELD_SHIFT):
            yield f"{percent(shift.now)} of the values of {field.name} have been new to the model {shift}"


def _memory_findings(recent: Recent) -> Iterator[str]:
    if recent.sums["returned"] > 10_000 and (share := recent.figures()["returning_share"]) > _RETURNING:
        yield f"The table is too small: {percent(share)} of features come back after being evicted, so raise --memory"


def _quality_findings(past: _Past) -> Iterator[str]:
    points, weights = past.points, past.points["weight"]
    # In units of plain events, of which a down-sampled stream has fewer than its weight.
    worth = np.nan_to_num(ratio(weights.sum(), points["weight_squared"].sum()))
    rate = np.nan_to_num(ratio(points["clicks"].sum(), weights.sum()))
    least = _LATEST_CLICKS / max(min(rate, 1 - rate) * min(1.0, max(worth, 0.25)), 1e-9)

    def differs(now: float, before: float) -> bool:
        return not before / _RATE_SHIFT < now < before * _RATE_SHIFT

    if shift := past.shift(points["clicks"], weights, least, differs):
        yield f"The click rate has been {shift.now:.2%} since {shift.since} (was {shift.before:.2%})"
    entropy = np.nan_to_num(constant_loss(points)) * weights
    least *= float(np.nan_to_num(ratio(entropy.sum(), weights.sum())))
    if shift := past.shift(points["loss"] * (entropy > 0), entropy, 2 * least, lambda now, was: now > _WORSE * was):
        change = f"normalised entropy is {shift.now:.2f} (was {shift.before:.2f})"
        yield f"The model has fitted worse since {shift.since}: {change}"


def _miscalibration(sums: Any, tolerance: float) -> str | None:
    predicted, clicks = float(sums["predicted"]), float(sums["clicks"])
    if not predicted or max(predicted, clicks) < _FEWEST_CLICKS:
        return None
    if abs(predicted - clicks) < _SIGNIFICANT * math.sqrt(predicted * sums["weight_squared"] / sums["weight"]):
        return None
    if not clicks:
        return f"predicted to have {predicted:,.0f} clicks, and has none"
    factor = max(predicted / clicks, clicks / predicted)
    return f"{'over' if predicted > clicks else 'under'}-predicted {factor:.2g} times" if factor > tolerance else None


def _calibration_findings(recent: Recent) -> Iterator[str]:
    if fault := _miscalibration(recent.sums, _MISCALIBRATED):
        yield f"The click rate is {fault}"
    faults = ((name, _miscalibration(sums, _SLICE_MISCALIBRATED)) for name, sums in recent.slices.items())
    yield from [f"{field}={value} is {fault}" for (field, value), fault in faults if fault][:_MOST_OF_A_KIND]
