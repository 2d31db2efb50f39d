"""How much memory a model will need, judged from the first events."""

from collections.abc import Iterable

from streamfm.features.inference.scanning import Column
from streamfm.models.model import row_bytes, slot_bytes
from streamfm.models.shape import Shape

_HOURS_IN_A_WEEK = 168


def rows_needed(columns: Iterable[Column], growth: float) -> tuple[int, int]:
    """The rows in use now, and those after `growth` times as many events.

    By Heaps' law n events have c n^b values, where b is the share of values seen only once. In most logs b falls as
    n grows, so this errs on the high side, unless new ids keep replacing old ones.
    """
    now, later = 0, 0.0
    for column in columns:
        missing = not column.is_present.all()
        exponent = (column.counts == 1).sum() / max(column.distinct, 1)
        grown = column.distinct * growth**exponent
        if column.field.kind == "time" and growth > 1:
            grown = _HOURS_IN_A_WEEK
        now, later = now + column.distinct + missing, later + grown + missing
    return now, round(later)


def bytes_needed(shape: Shape, rows: int) -> int:
    return rows * row_bytes(shape) + slot_bytes(shape)
