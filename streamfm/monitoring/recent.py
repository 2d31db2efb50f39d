"""The latest stretch of events, in more detail than the history keeps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.learning.outcomes import OUTCOME
from streamfm.monitoring.history import Points, figures, ratio, total
from streamfm.monitoring.quality import auc_of
from streamfm.monitoring.slices import SliceSums
from streamfm.monitoring.tallies import SLICE_VALUES


class Stretch(NamedTuple):
    """One point of the history, with its scores and slices."""

    point: Points
    scores: NDArray[np.float64]
    slices: SliceSums


@dataclass(frozen=True)
class Recent:
    """The latest stretches, added up."""

    sums: Any
    """As one point of the history."""
    scores: NDArray[np.float64]
    slices: dict[tuple[str, str], Any]
    """By field and value, an `OUTCOME`. Each field has only its most frequent values, and those first."""

    @classmethod
    def of(cls, stretches: Sequence[Stretch]) -> "Recent":
        by_field = defaultdict[str, dict[str, Any]](dict)
        for stretch in stretches:
            for (field, value), sums in stretch.slices.items():
                by_field[field][value] = by_field[field].get(value, 0) + sums
        slices = {
            (field, value): values[value].view(OUTCOME)[0]
            for field, values in by_field.items()
            for value in sorted(values, key=lambda value: -values[value][0])[:SLICE_VALUES]
            if values[value][0]
        }
        points = np.concatenate([stretch.point for stretch in stretches])
        return cls(total(points), np.sum([stretch.scores for stretch in stretches], axis=0), slices)

    def figures(self) -> dict[str, float]:
        found = {name: float(figure) for name, figure in figures(self.sums).items()}
        auc = found["auc"] if (pooled := auc_of(self.scores)) is None else pooled
        return found | {"auc": auc, "served_auc": found["served_auc"] + auc - found["auc"]}

    def slice_figures(self) -> list[dict[str, Any]]:
        return [
            {
                "field": field,
                "value": value,
                "share": float(ratio(sums["weight"], self.sums["weight"])),
                "clicks": float(sums["clicks"]),
                "click_rate": float(ratio(sums["clicks"], sums["weight"])),
                "logloss": float(ratio(sums["loss"], sums["weight"])),
                "calibration": float(ratio(sums["predicted"], sums["clicks"])),
            }
            for (field, value), sums in self.slices.items()
        ]
