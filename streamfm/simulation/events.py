"""The shape of simulated events: their columns, two ready-made sets of those, and a sample as a table or as JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

LABEL = "click"


@dataclass(frozen=True)
class Column:
    """One field of the simulated events. Its values follow Zipf's law, the first being the most common.

    Attributes:
        name: Dots mean nesting in JSON, as in "device.os".
        cardinality: How many values are in use at any one time.
        values: "hex" for ids, "count" for the integers from 0, one word per value, or "real" for a number from
            the exponential distribution with mean 1, whose cardinality is 1.
        missing: The share of events that have no value.
        churn: How many times per million events each hex id gives way to one never seen before.
        longest: Above 1, the column holds lists of from 1 to this many distinct hex ids.
    """

    name: str
    cardinality: int
    values: Literal["hex", "count", "real"] | tuple[str, ...] = "hex"
    missing: float = 0.0
    churn: float = 0.0
    longest: int = 1

    def __post_init__(self) -> None:
        if self.cardinality < 1 or not 0 <= self.missing <= 1 or self.churn < 0:
            raise ValueError(f"{self.name}: need cardinality >= 1, 0 <= missing <= 1 and churn >= 0")
        has_words = not isinstance(self.values, str) and len(self.values) == self.cardinality
        if self.values not in ("hex", "count", "real") and not has_words:
            raise ValueError(f"{self.name}: values must be 'hex', 'count', 'real' or {self.cardinality} words")
        if self.churn and self.values != "hex":
            raise ValueError(f"{self.name}: only hex ids can churn")
        if self.values == "real" and self.cardinality != 1:
            raise ValueError(f"{self.name}: a real number's cardinality is 1")
        if self.longest < 1 or (self.longest > 1 and (self.values != "hex" or self.missing)):
            raise ValueError(f"{self.name}: need longest >= 1, and lists hold hex ids and are never missing")

    @classmethod
    def of_words(cls, name: str, words: Sequence[str], *, missing: float = 0.0) -> Self:
        """A column that takes the given words, from the most common to the rarest."""
        return cls(name, len(words), tuple(words), missing)


AD_COLUMNS = (
    Column("user.id", 200_000, missing=0.1, churn=0.2),
    Column("user.visits", 50, "count", missing=0.1),
    Column.of_words("user.country", ["US", "IN", "BR", "DE", "GB", "JP", "FR", "MX", "CA", "ES", "KR", "NG"]),
    Column.of_words("device.type", ["phone", "desktop", "tablet", "tv"]),
    Column.of_words("device.os", ["android", "ios", "windows", "macos", "linux"], missing=0.02),
    Column("site", 5_000),
    Column("ad.advertiser", 100),
    Column("ad.campaign", 2_000),
    Column.of_words("ad.format", ["banner", "native", "video", "interstitial"]),
    Column("position", 8, "count"),
)

# (cardinality, share missing), roughly as in Criteo's display advertising challenge.
# fmt: off
_CRITEO_COUNTS = (
    (60, 0.45), (110, 0), (120, 0.2), (50, 0.2), (220, 0.03), (150, 0.2), (100, 0.04),
    (80, 0), (100, 0.04), (10, 0.45), (30, 0.04), (60, 0.75), (80, 0.2),
)
_CRITEO_IDS = (
    (1_500, 0), (580, 0), (10_000_000, 0.03), (2_200_000, 0.03), (300, 0), (24, 0.12), (12_500, 0),
    (630, 0), (3, 0), (93_000, 0), (5_700, 0), (8_400_000, 0.03), (3_200, 0), (27, 0), (15_000, 0),
    (5_500_000, 0.03), (10, 0), (5_700, 0), (2_200, 0.44), (4, 0.44), (7_000_000, 0.03), (18, 0.76),
    (15, 0), (290_000, 0.03), (100, 0.44), (140_000, 0.44),
)
# fmt: on
CRITEO_COLUMNS = (
    *(Column(f"I{n}", size, "count", missing) for n, (size, missing) in enumerate(_CRITEO_COUNTS, 1)),
    *(Column(f"C{n}", size, "hex", missing) for n, (size, missing) in enumerate(_CRITEO_IDS, 1)),
)


@dataclass(frozen=True, eq=False)
class Sample:
    """Consecutive events: `table` holds "click" and then the columns, `probabilities` the truth."""

    columns: Sequence[Column]
    table: pa.Table
    probabilities: NDArray[np.float64]

    def json_lines(self, instead_of_label: dict[str, pa.ChunkedArray] | None = None) -> bytes:
        """The events as JSON lines, nested by the dots in their names, with null for a missing value."""
        members: dict[str, Any] = dict(instead_of_label or {LABEL: self.table[LABEL].cast(pa.string())})
        for column in self.columns:
            *parents, leaf = column.name.split(".")
            parent = members
            for name in parents:
                parent = parent.setdefault(name, {})
            parent[leaf] = _json_values(column, self.table[column.name])
        return join_lines(_json_object(members))


def join_lines(parts: Sequence[str | pa.ChunkedArray]) -> bytes:
    """One line of text per row: the constant strings and that row's entries, end to end."""
    lines = pc.binary_join_element_wise(*parts, "\n", "")
    texts = (pc.binary_join(pa.ListArray.from_arrays([0, len(chunk)], chunk), "") for chunk in lines.chunks)
    return b"".join(text[0].as_buffer() for text in texts)


def _json_values(column: Column, values: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.longest > 1:
        texts = pc.binary_join_element_wise('["', pc.binary_join(values, '","'), '"]', "")
    elif column.values == "hex":
        texts = pc.binary_join_element_wise('"', values, '"', "")
    elif column.values in ("count", "real"):
        texts = values.cast(pa.string())
    else:
        escaped_words = pa.array([json.dumps(word) for word in column.values])
        texts = pc.take(escaped_words, pc.index_in(values, pa.array(column.values)))
    return texts.fill_null("null")


def _json_object(members: dict[str, Any]) -> list[str | pa.ChunkedArray]:
    parts = []
    for position, (name, member) in enumerate(members.items()):
        parts.append(f"{',' if position else '{'}{json.dumps(name)}:")
        parts.extend(_json_object(member) if isinstance(member, dict) else [member])
    return [*parts, "}"]
