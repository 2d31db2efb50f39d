"""A model's life as a bounded series of points, each the sums over a stretch. Older points are merged in pairs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.learning.outcomes import OUTCOMES
from streamfm.monitoring.served import SERVED_SUMS
from streamfm.monitoring.tallies import FIELD_COUNTS

Points = NDArray[Any]

_MOST_POINTS = 720
# Levels are held times `seconds`, and the AUC times `ranked`, so that everything but `end` adds up.
_SUMS = (
    *("seconds", *OUTCOMES, "shadow_loss", "auc", "ranked", "returned", "rejected", "matched", "unmatched"),
    *("lag", "paused", "held", "fill", "delay", "timed", *SERVED_SUMS),
)


def point_type(fields: int) -> np.dtype[Any]:
    by_field = [(name, "f8", (fields,)) for name in FIELD_COUNTS]
    return np.dtype([("end", "f8"), *((name, "f8") for name in _SUMS), *by_field])


def as_rows(points: Points) -> NDArray[np.float64]:
    return points.view(np.float64).reshape(len(points), points.itemsize // 8)


def from_rows(rows: NDArray[np.float64], kind: np.dtype[Any]) -> Points:
    return np.ascontiguousarray(rows).view(kind).reshape(len(rows))


def merged(points: Points, starts: NDArray[np.int64]) -> Points:
    """One point for the points from each start up to the next."""
    sums = from_rows(np.add.reduceat(as_rows(points), starts), points.dtype)
    sums["end"] = np.maximum.reduceat(points["end"], starts)
    return sums


def total(points: Points) -> Any:
    return merged(points, np.zeros(1, np.int64))[0] if len(points) else np.zeros(1, points.dtype)[0]


def extended(points: Points, point: Points, keep_even: bool) -> Points:
    """A stream's recent points stay fine. With `keep_even`, as for a file, the finest are merged first."""
    points = np.concatenate([points, point])
    if len(points) <= _MOST_POINTS:
        return points
    lengths = points["events"] if keep_even else points["seconds"]
    cost = lengths[:-1] + lengths[1:]
    if not keep_even:
        cost = cost / np.cumsum(lengths[::-1] + 1e-9)[::-1][:-1]  # against its age
    return merged(points, np.delete(np.arange(len(points)), cost.argmin() + 1))


def ratio(numerator: Any, denominator: Any) -> Any:
    """NaN where the denominator is 0."""
    return np.asarray(numerator) / np.where(denominator > 0, denominator, np.nan)


def constant_loss(sums: Any) -> Any:
    """Per unit of weight, of always predicting the click rate."""
    rate = np.clip(ratio(sums["clicks"], sums["weight"]), 1e-300, 1 - 1e-16)
    return np.where((rate > 1e-300) & (rate < 1 - 1e-16), -rate * np.log(rate) - (1 - rate) * np.log1p(-rate), np.nan)


def figures(points: Any) -> dict[str, Any]:
    """Of one point, or of each of several. NaN where there is nothing to go by."""
    loss, seconds = ratio(points["loss"], points["weight"]), points["seconds"]
    auc, calibration = ratio(points["auc"], points["ranked"]), ratio(points["predicted"], points["clicks"])
    served_loss, sample = loss + ratio(points["loss_gap"], points["sample_weight"]), points["sample_weight"]
    return {
        "served_logloss": served_loss,
        "served_shadow_logloss": loss + ratio(points["shadow_gap"], sample * (points["shadow_loss"] > 0)),
        "served_normalised_entropy": served_loss / constant_loss(points),
        "served_auc": auc + ratio(points["auc_gap"], points["auc_gap_weight"]),
        "served_calibration": calibration * ratio(points["served_predicted"], points["sample_predicted"]),
        "events_per_second": ratio(points["events"], seconds),
        "rejected_share": ratio(points["rejected"], points["rejected"] + points["events"]),
        "logloss": loss,
        "shadow_logloss": ratio(points["shadow_loss"], points["weight"] * (points["shadow_loss"] > 0)),
        "constant_logloss": constant_loss(points),
        "normalised_entropy": loss / constant_loss(points),
        "auc": auc,
        "calibration": calibration,
        "click_rate": ratio(points["clicks"], points["weight"]),
        "match_rate": ratio(points["matched"], points["matched"] + points["unmatched"]),
        "lag": ratio(points["lag"], seconds),
        "delay_seconds": ratio(points["delay"], points["timed"]),
        "paused": ratio(points["paused"], seconds),
        "held": ratio(points["held"], seconds),
        "table_fill": ratio(points["fill"], seconds),
        "returning_share": ratio(points["returned"], points["values"].sum(axis=-1)),
    }


def field_shares(points: Any) -> dict[str, Any]:
    """[..., field]: the share of events that lack it, and of its values that were new to the model."""
    return {
        "missing": ratio(points["missing"], np.asarray(points["events"])[..., None]),
        "unseen": ratio(points["unseen"], points["values"]),
    }
