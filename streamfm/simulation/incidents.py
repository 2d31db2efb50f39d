"""Things that go wrong with real traffic, to be switched on and off while it runs."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfm.simulation.events import LABEL, Sample
from streamfm.simulation.traffic import Traffic

RENAMED_FIELD, NEW_NAME, _RENAMED_SHARE = "device.os", "device.os_name", 0.9
DRIFT_FIELD, DRIFT_VALUE, _KEPT_CLICKS = "user.country", "BR", 0.1


class IncidentTraffic(Traffic):
    """Traffic with a schema change and a drift that can be switched on."""

    is_renamed = False
    """Most events carry one field under another name."""
    is_shifted = False
    """One slice of the users clicks far less."""

    def take(self, n: int) -> Sample:
        sample = super().take(n)
        if self.is_shifted:
            sample = _shifted(sample, self._random.random(n) < _KEPT_CLICKS)
        return _renamed(sample, self._random.random(n) < _RENAMED_SHARE) if self.is_renamed else sample


class ClickFeed:
    """A feed of clicks that can go down, and then delivers its backlog."""

    def __init__(self) -> None:
        self.is_down, self._backlog = False, list[bytes]()

    def deliver(self, clicks: bytes) -> bytes:
        self._backlog.append(clicks)
        if self.is_down:
            return b""
        due, self._backlog = self._backlog, []
        return b"".join(due)


def _with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def _shifted(sample: Sample, is_kept: np.ndarray) -> Sample:
    is_hit = pc.equal(sample.table[DRIFT_FIELD], DRIFT_VALUE).to_numpy()
    clicks = pa.array(sample.table[LABEL].to_numpy() * (is_kept | ~is_hit))
    probabilities = sample.probabilities * np.where(is_hit, _KEPT_CLICKS, 1)
    return Sample(sample.columns, _with_column(sample.table, LABEL, clicks), probabilities)


def _renamed(sample: Sample, is_hit: np.ndarray) -> Sample:
    column, values = next(each for each in sample.columns if each.name == RENAMED_FIELD), sample.table[RENAMED_FIELD]
    table = _with_column(sample.table, RENAMED_FIELD, pc.if_else(is_hit, None, values))
    table = table.append_column(NEW_NAME, pc.if_else(is_hit, values, None))
    return Sample((*sample.columns, replace(column, name=NEW_NAME)), table, sample.probabilities)
