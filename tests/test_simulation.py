import json

import numpy as np
import pyarrow as pa
import pytest

from streamfm.simulation import AD_COLUMNS, CRITEO_COLUMNS, Column, Traffic
from streamfm.simulation.traffic import ZIPF_EXPONENT

TWO_COUNTS = (Column("a", 6, "count"), Column("b", 6, "count"))


def log_odds(sample):
    return np.log(sample.probabilities / (1 - sample.probabilities))


def log_odds_by_value(sample, name):
    values = sample.table[name].to_numpy()
    return np.bincount(values, log_odds(sample)) / np.bincount(values)


def flattened(event, prefix=""):
    flat = {}
    for name, value in event.items():
        flat |= flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def test_stream_is_the_same_however_it_is_cut():
    whole = Traffic(seed=3, drift=5).take(60_000)
    traffic = Traffic(seed=3, drift=5)
    pieces = [traffic.take(n) for n in (1, 0, 16_383, 0, 7, 40_000, 3_609)]
    assert pa.concat_tables(piece.table for piece in pieces).equals(whole.table)
    assert np.array_equal(np.concatenate([piece.probabilities for piece in pieces]), whole.probabilities)
    assert b"".join(piece.json_lines() for piece in pieces) == whole.json_lines()


def test_seed_changes_the_events_and_the_effects():
    columns = [Column("a", 100, "count")]
    first, second = (Traffic(columns, seed=seed).take(16_000) for seed in (0, 1))
    assert not first.table.equals(second.table)
    assert abs(np.corrcoef(log_odds_by_value(first, "a"), log_odds_by_value(second, "a"))[0, 1]) < 0.4


@pytest.mark.parametrize("columns", [AD_COLUMNS[:1], AD_COLUMNS[:3], CRITEO_COLUMNS], ids=len)
@pytest.mark.parametrize(("click_rate", "pair_strength"), [(0.002, 3), (0.1, 0), (0.7, 1)])
def test_click_rate_is_as_asked(columns, click_rate, pair_strength):
    sample = Traffic(columns, click_rate=click_rate, pair_strength=pair_strength, drift=10).take(65_536)
    assert sample.probabilities.mean() == pytest.approx(click_rate, rel=0.01)


def test_clicks_follow_the_true_probabilities():
    sample = Traffic().take(200_000)
    clicks = sample.table["click"].to_numpy()
    deciles = np.split(np.argsort(sample.probabilities), 10)
    for decile in deciles:
        expected = sample.probabilities[decile].sum()
        assert clicks[decile].sum() == pytest.approx(expected, abs=4 * np.sqrt(expected))
    assert clicks[deciles[-1]].sum() > 10 * clicks[deciles[0]].sum()


def test_ids_follow_zipfs_law():
    ids = Traffic([Column("id", 10_000_000)]).take(300_000).table["id"].to_numpy()
    counts = np.sort(np.unique(ids, return_counts=True)[1])[::-1]
    ranks = np.arange(10, 300)
    slope = np.polyfit(np.log(ranks), np.log(counts[ranks - 1]), 1)[0]
    assert slope == pytest.approx(-ZIPF_EXPONENT, abs=0.05)


@pytest.mark.parametrize("values", ["hex", "count", tuple("abcdefg")])
def test_cardinality_and_missing_share(values):
    column = Traffic([Column("x", 7, values, missing=0.3)]).take(20_000).table["x"]
    assert len(column.drop_null().unique()) == 7
    assert column.null_count / len(column) == pytest.approx(0.3, abs=0.02)


def test_churn_retires_ids_and_brings_new_ones():
    traffic = Traffic([Column("id", 20, churn=100)])
    lifetime = 10_000
    windows = [set(traffic.take(lifetime // 2).table["id"].to_pylist()) for _ in range(4)]
    assert windows[0] & windows[1]
    assert windows[1] - windows[0]
    assert not windows[0] & windows[3]


def test_a_list_holds_distinct_ids_whose_effects_add_up():
    sample = Traffic([Column("tags", 6, longest=4)]).take(5_000)
    lists = sample.table["tags"].to_pylist()
    assert {len(tags) for tags in lists} == {1, 2, 3, 4}
    assert all(len(set(tags)) == len(tags) for tags in lists)
    ids = sorted(set().union(*lists))
    x = np.array([[1, *((each in tags) / np.sqrt(len(tags)) for each in ids)] for tags in lists])
    assert np.std(log_odds(sample) - x @ np.linalg.lstsq(x, log_odds(sample))[0]) < 1e-5 < np.std(log_odds(sample))


def test_log_odds_are_linear_in_a_real_number():
    sample = Traffic([Column("price", 1, "real")]).take(5_000)
    assert abs(np.corrcoef(sample.table["price"].to_numpy(), log_odds(sample))[0, 1]) > 0.9999


def interaction_size(pair_strength):
    """What the best additive model leaves unexplained, in log-odds."""
    sample = Traffic(TWO_COUNTS, pair_strength=pair_strength).take(10_000)
    one_hot = np.hstack([np.eye(6)[sample.table[name].to_numpy()] for name in "ab"])
    weights = np.linalg.lstsq(one_hot, log_odds(sample))[0]
    return np.std(log_odds(sample) - one_hot @ weights)


def test_pair_effects_grow_with_pair_strength():
    assert interaction_size(0) < 1e-5
    assert interaction_size(1) > 0.3
    assert interaction_size(2) == pytest.approx(2 * interaction_size(1), rel=1e-3)


@pytest.mark.parametrize(("drift", "least", "most"), [(0, 0.999, 1.001), (2, 0.6, 0.9), (10, -0.3, 0.3)])
def test_drift_moves_the_effects_gradually(drift, least, most):
    traffic = Traffic([Column("a", 100, "count")], drift=drift)
    before, _, after = traffic.take(20_000), traffic.take(200_000), traffic.take(20_000)
    assert least < np.corrcoef(log_odds_by_value(before, "a"), log_odds_by_value(after, "a"))[0, 1] < most


AWKWARD_COLUMNS = (
    Column.of_words('a.b."c"', ['say "hi"', "back\\slash", "new\nline", "żółć", ""], missing=0.2),
    Column("d", 5, "count", missing=1),
    Column("a.e", 2**40),
    Column("tags", 30, longest=5),
    Column("price", 1, "real", missing=0.1),
)


@pytest.mark.parametrize("columns", [AD_COLUMNS, CRITEO_COLUMNS, AWKWARD_COLUMNS], ids=len)
def test_json_lines_hold_the_same_events_as_the_table(columns):
    traffic = Traffic(columns)
    traffic.take(16_000)
    sample = traffic.take(1_000)
    assert sample.table.column_names == ["click", *(column.name for column in columns)]
    events = [json.loads(line) for line in sample.json_lines().splitlines()]
    assert [flattened(event) for event in events] == sample.table.to_pylist()
    assert not any("." in name for name in events[0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Column("x", 0), "cardinality"),
        (lambda: Column("x", 3, ("a", "b")), "3 words"),
        (lambda: Column("x", 3, "int"), "'count'"),
        (lambda: Column("x", 3, "count", churn=1), "only hex"),
        (lambda: Column("x", 3, "real"), "cardinality is 1"),
        (lambda: Column("x", 3, "count", longest=2), "lists hold hex"),
        (lambda: Traffic([]), "at least one"),
        (lambda: Traffic([Column("click", 3)]), "used twice"),
        (lambda: Traffic([Column("a", 3), Column("a.b", 3)]), "an object"),
        (lambda: Traffic(click_rate=1), "click_rate"),
        (lambda: Traffic().take(-1), "cannot take"),
    ],
)
def test_impossible_settings_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
