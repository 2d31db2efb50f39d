"""Seeded ad traffic whose true click probabilities are known.

An event's log-odds are those of a factorization machine with planted weights:

    b + Σ_i w_i + Σ_{i<j} ⟨v_i, v_j⟩

A value's w and v are read off a hash of (seed, column, id), so memory does not depend on how many ids exist.
A list has the sum of its n values' w and v over √n, and a real number has its column's times (number - 1).
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamfm.simulation.events import AD_COLUMNS, LABEL, Column, Sample

ZIPF_EXPONENT = 1.15
LINEAR_STRENGTH = 0.8
PAIR_RANK = 4

# Events are made a whole block at a time, so the stream does not depend on how it is cut into takes.
_BLOCK_EVENTS = 1 << 14
_MILLION = 1e6
_MISSING_ID = np.uint64(2**64 - 1)
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BYTE_DEVIATION = 256 / math.sqrt(12)

_Drawn = tuple[pa.Array, NDArray[np.float32]]
"""A column's values in a block of events, and their effects."""


@dataclass(eq=False)
class Traffic:
    """An endless stream of ad impressions, the same for the same arguments.

    Args:
        columns: The fields of an event.
        seed: Decides both the planted effects and the events.
        click_rate: The mean click probability. The bias b is refitted to it every 16,384 events.
        pair_strength: The standard deviation of the pair term, in log-odds. The linear term's is 0.8.
        drift: How many times per million events the effects fade into wholly unrelated ones.

    >>> Traffic(seed=1).take(1000).table.shape
    (1000, 11)
    """

    columns: Sequence[Column] = AD_COLUMNS
    _: KW_ONLY
    seed: int = 0
    click_rate: float = 0.1
    pair_strength: float = 1.0
    drift: float = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.click_rate < 1 or self.pair_strength < 0 or self.drift < 0:
            raise ValueError("need 0 < click_rate < 1, pair_strength >= 0 and drift >= 0")
        self.columns = tuple(self.columns)
        _check_names([column.name for column in self.columns])
        self._random = np.random.default_rng(self.seed)
        self._events_made = 0
        self._unread = self._next_block()

    def take(self, n: int) -> Sample:
        """The next n events."""
        if n < 0:
            raise ValueError(f"cannot take {n} events")
        shortfall = n - self._unread.table.num_rows
        blocks = [self._unread, *(self._next_block() for _ in range(math.ceil(shortfall / _BLOCK_EVENTS)))]
        table = pa.concat_tables(block.table for block in blocks)
        probabilities = np.concatenate([block.probabilities for block in blocks])
        self._unread = Sample(self.columns, table[n:], probabilities[n:])
        return Sample(self.columns, table[:n], probabilities[:n])

    def _next_block(self) -> Sample:
        clock = (self._events_made + np.arange(_BLOCK_EVENTS)) / _MILLION
        self._events_made += _BLOCK_EVENTS
        fields = {}
        sums = np.zeros((_BLOCK_EVENTS, 1 + PAIR_RANK), np.float32)
        squares = np.zeros_like(sums)
        for column in self.columns:
            draw = self._draw_lists if column.longest > 1 else self._draw_values
            fields[column.name], effects = draw(column, _salt(self.seed, column.name), clock)
            sums += effects
            squares += effects**2

        # Each term is scaled by its number of summands, so that its strength suits any number of columns.
        pair_count = max(math.comb(len(self.columns), 2), 1)
        linear = sums[:, 0] / math.sqrt(len(self.columns))
        pairs = 0.5 * (sums**2 - squares)[:, 1:].sum(axis=1) / math.sqrt(pair_count * PAIR_RANK)
        log_odds = (LINEAR_STRENGTH * linear + self.pair_strength * pairs).astype(np.float64)
        probabilities = _probabilities_with_mean(log_odds, self.click_rate)
        clicks = (self._random.random(_BLOCK_EVENTS) < probabilities).astype(np.int64)
        return Sample(self.columns, pa.table({LABEL: clicks, **fields}), probabilities)

    def _draw_values(self, column: Column, salt: np.uint64, clock: NDArray[np.float64]) -> _Drawn:
        ids = _draw_ids(column, clock, self._random)
        effects = self._effects(_splitmix(ids ^ salt), clock)
        if column.values != "real":
            return _values(column, ids, salt), effects
        numbers, missing = self._random.exponential(size=len(clock)).round(3), ids == _MISSING_ID
        effects *= np.where(missing, 1, numbers - 1).astype(np.float32)[:, None]
        return pa.array(numbers, mask=missing), effects

    def _draw_lists(self, column: Column, salt: np.uint64, clock: NDArray[np.float64]) -> _Drawn:
        clocks = np.repeat(clock, column.longest)
        ids = _draw_ids(column, clocks, self._random).reshape(len(clock), column.longest)
        is_first = ~np.tril(ids[:, :, None] == ids[:, None, :], -1).any(axis=2)
        listed = is_first & (np.arange(column.longest) <= self._random.integers(column.longest, size=(len(clock), 1)))
        lengths = listed.sum(axis=1)
        offsets = np.concatenate([[0], lengths.cumsum()])
        effects = np.add.reduceat(self._effects(_splitmix(ids[listed] ^ salt), clocks[listed.ravel()]), offsets[:-1])
        lists = pa.ListArray.from_arrays(offsets, _values(column, ids[listed], salt))
        return lists, effects / np.sqrt(lengths, dtype=np.float32)[:, None]

    def _effects(self, keys: NDArray[np.uint64], clock: NDArray[np.float64]) -> NDArray[np.float32]:
        """One row (w, v_1 .. v_k) per key, each entry with mean 0 and variance 1."""
        if not self.drift:
            return _hashed_effects(keys)
        progress, era = np.modf(clock * self.drift)
        era_keys = keys + era.astype(np.uint64)
        # Mixing by cosine and sine keeps the variance at 1 all the way from one era to the next.
        angle = (progress * math.pi / 2).astype(np.float32)[:, None]
        fading, coming = _hashed_effects(era_keys), _hashed_effects(era_keys + np.uint64(1))
        return np.asarray(np.cos(angle) * fading + np.sin(angle) * coming, np.float32)


def _check_names(names: Sequence[str]) -> None:
    if not names:
        raise ValueError("need at least one column")
    paths = [f"{name}." for name in (LABEL, *names)]
    for path in paths:
        if sum(other.startswith(path) for other in paths) > 1:
            raise ValueError(f"{path[:-1]}: the name is used twice, or for both a value and an object")


def _salt(seed: int, name: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(f"{seed} {name}".encode(), digest_size=8).digest()))


def _splitmix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output function of SplitMix64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _hashed_effects(keys: NDArray[np.uint64]) -> NDArray[np.float32]:
    hash_bytes = _splitmix(keys).view(np.uint8).reshape(-1, 8)[:, : 1 + PAIR_RANK]
    return (hash_bytes.astype(np.float32) - np.float32(255 / 2)) / np.float32(_BYTE_DEVIATION)


def _draw_ids(column: Column, clock: NDArray[np.float64], random: np.random.Generator) -> NDArray[np.uint64]:
    # x^(1 - s) is uniform when x has the density x^-s, here on [1, cardinality + 1).
    power = 1 - ZIPF_EXPONENT
    x = random.uniform((column.cardinality + 1) ** power, 1, len(clock)) ** (1 / power)
    ids: NDArray[np.uint64] = np.clip(x, 1, column.cardinality).astype(np.uint64) - np.uint64(1)
    if column.churn:
        # Each id has its own phase, or all would be replaced at the same moment.
        generation = clock * column.churn + _splitmix(ids) / 2.0**64
        ids += generation.astype(np.uint64) * np.uint64(column.cardinality)
    if column.missing:
        ids[random.random(len(clock)) < column.missing] = _MISSING_ID
    return ids


def _values(column: Column, ids: NDArray[np.uint64], salt: np.uint64) -> pa.Array:
    missing = ids == _MISSING_ID
    if column.values == "hex":
        # Multiplying by an odd number is one-to-one at either width, so no two ids look alike.
        size = 8 if column.churn or column.cardinality > 2**32 else 4
        digits = (ids * _ODD_MULTIPLIER + salt).astype(f">u{size}").tobytes().hex().encode()
        return pa.array(np.frombuffer(digits, f"S{2 * size}"), mask=missing).cast(pa.string())
    ranks = pa.array(ids.astype(np.int64), mask=missing)
    return ranks if column.values == "count" else pa.array(column.values).take(ranks)


def _probabilities_with_mean(log_odds: NDArray[np.float64], mean: float) -> NDArray[np.float64]:
    """sigmoid(log_odds + b), with b found by bisection."""
    target = math.log(mean / (1 - mean))
    low, high = target - log_odds.max(), target - log_odds.min()
    while True:
        bias = (low + high) / 2
        with np.errstate(over="ignore"):
            probabilities: NDArray[np.float64] = 1 / (1 + np.exp(-bias - log_odds))
        if high - low < 1e-3:
            return probabilities
        low, high = (bias, high) if probabilities.mean() < mean else (low, bias)
