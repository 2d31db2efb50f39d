import numpy as np
import pandas as pd
import pytest

from streamfm.evaluation import groups
from streamfm.evaluation.groups import GroupedAuc
from streamfm.evaluation.paired import PairedLoss
from tests.evaluation.support import grouped_auc


def compared(random, count, noises, stretch):
    """Two scorers whose errors, like the truth, last for stretches of this many events."""

    def wandering(scale):
        slow = np.repeat(random.normal(size=count // stretch + 1), stretch)[random.integers(stretch) :][:count]
        return scale * (np.resize(slow, count) + random.normal(size=count)) / np.sqrt(2)

    truth = wandering(1) - 2
    signs = np.where(random.random(count) < 1 / (1 + np.exp(-truth)), -1, 1)
    ours, theirs = (np.logaddexp(0, signs * (truth + wandering(noise))) for noise in noises)
    paired, ones = PairedLoss(), np.ones(count)
    for part in np.array_split(np.arange(count), 7):
        paired.add(ones[part], ours[part], theirs[part], ones[part])
    return paired.result("A", "B"), ours.mean() - theirs.mean(), theirs.mean()


@pytest.mark.slow
@pytest.mark.parametrize("stretch", [1, 200])
def test_equally_good_scorers_are_called_different_one_time_in_twenty(stretch):
    random = np.random.default_rng(stretch)
    results = [compared(random, 30_000, (0.4, 0.4), stretch)[0] for _ in range(600)]
    assert 0.025 < np.mean([result["is_real"] for result in results]) < 0.08


def test_a_gain_of_half_a_percent_is_found_in_a_million_events():
    random = np.random.default_rng(0)
    results, differences, losses = zip(
        *(compared(random, 1_000_000, (0.3, 0.353), 200) for _ in range(10)), strict=True
    )
    assert np.sum(differences) / np.sum(losses) == pytest.approx(-0.005, abs=0.0005)
    assert [result["difference"] for result in results] == pytest.approx(differences)
    assert all(result["is_real"] and result["verdict"].endswith("A is really better") for result in results)


def test_few_events_give_no_verdict():
    result, *_ = compared(np.random.default_rng(0), 100, (0, 3), 1)
    assert (result["is_real"], result["interval"], result["verdict"]) == (
        False,
        None,
        "too few events to compare A with B",
    )


def grouped_by_user(users, count):
    random = np.random.default_rng(0)
    hashes = random.integers(1, 2**64, users, np.uint64)[(users * random.random(count) ** 2).astype(int)]
    scores = random.normal(size=count).round(1)  # with ties
    frame = pd.DataFrame({"user": hashes, "click": random.random(count) < 1 / (1 + np.exp(1 - scores))})
    grouped = GroupedAuc()
    for part in np.array_split(np.arange(count), 9):
        grouped.add(hashes[part], frame.click.to_numpy()[part], np.ones(len(part)), scores[part])
    return grouped, frame, scores


def test_grouped_auc_is_scikit_learns():
    grouped, frame, scores = grouped_by_user(100, 3000)
    assert grouped.result() == pytest.approx(grouped_auc(frame, scores), abs=1e-9)


def test_past_its_memory_it_is_that_of_some_whole_groups(monkeypatch):
    monkeypatch.setattr(groups, "_MOST_EVENTS", 1500)
    monkeypatch.setattr(groups, "_MANY_GROUPS", 10)
    grouped, frame, scores = grouped_by_user(400, 5000)
    kept = frame.user.isin(np.concatenate(grouped._parts)["group"])
    assert 500 < kept.sum() <= 1500
    assert grouped.result() == pytest.approx(grouped_auc(frame[kept], scores[kept]), abs=1e-9)


def test_a_few_large_groups_are_thinned_instead(monkeypatch):
    monkeypatch.setattr(groups, "_MOST_EVENTS", 60_000)
    grouped, frame, scores = grouped_by_user(3, 200_000)
    assert sum(map(len, grouped._parts)) <= 60_000
    assert grouped.result() == pytest.approx(grouped_auc(frame, scores), abs=0.01)
