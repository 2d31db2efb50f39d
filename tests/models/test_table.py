import itertools

import numpy as np
import pytest

import streamfm
from streamfm.models.memory import available_memory
from streamfm.models.model import row_bytes
from streamfm.models.shape import Shape
from tests.events import ad_lines, batch_of, same_bits
from tests.internals import trainer_of


def learner_with_rows(rows, fields=("id",), model="lr"):
    shape = Shape(model, len(fields), k=0 if model == "lr" else 4)
    return streamfm.Learner(label="y", fields=fields, model=model, k=4, memory=rows * row_bytes(shape))


def held(learner, ids):
    """Which of these ids have a row."""
    keys = batch_of(trainer_of(learner).schema.for_scoring(), [{"id": n} for n in ids]).key
    return np.isin(keys, trainer_of(learner).model.table.keys)


def test_no_row_is_evicted_until_the_budget_is_full():
    learner = learner_with_rows(5000)
    learner.learn([{"y": 1, "id": n} for n in range(5000)])
    assert held(learner, range(5000)).all()
    learner.learn({"y": 1, "id": 5000})
    assert (learner.summary()["rows"], learner.summary()["evictions"]) == (5000, 1)


def test_frequent_ids_outlive_a_flood_of_new_ones_until_they_fall_silent():
    learner = learner_with_rows(1000)
    learner.learn([{"y": 1, "id": f"frequent{n % 100}"} for n in range(2000)])
    frequent = [f"frequent{n}" for n in range(100)]
    learner.learn([{"y": 0, "id": n} for n in range(50_000)])
    assert held(learner, frequent).all()
    learner.learn([{"y": 0, "id": n} for n in range(50_000, 200_000)])
    assert not held(learner, frequent).any()


def test_the_index_finds_every_row_and_nothing_else_through_heavy_eviction():
    learner = learner_with_rows(257)
    learner.learn([{"y": n % 2, "id": n} for n in np.random.default_rng(0).zipf(1.2, 50_000).tolist()])
    table = trainer_of(learner).model.table
    used = table.slots[table.slots["row"] > 0]
    assert sorted(used["row"]) == list(range(1, 258))
    assert (table.keys[used["row"]] == used["key"]).all()
    ids = np.arange(2000)
    assert ((learner.score([{"id": n} for n in ids]) != learner.score({"id": "unseen"})) == held(learner, ids)).all()


def test_an_event_never_evicts_its_own_rows():
    learner = learner_with_rows(50, model="ffm")
    for first in range(0, 2000, 25):
        ids = list(range(first, first + 50))
        learner.learn({"y": 1, "id": ids})
        assert held(learner, ids).all()


def test_an_event_with_more_values_than_rows_is_rejected():
    learner = learner_with_rows(50)
    assert np.isnan(learner.learn([{"y": 1, "id": list(range(51))}, {"y": 1, "id": 1}])).tolist() == [True, False]
    assert learner.summary()["rejected_by_reason"] == {"too_many_values": 1}


def test_an_id_that_takes_over_a_row_starts_afresh():
    crowded, roomy = learner_with_rows(2, model="fm"), learner_with_rows(1000, model="fm")
    for learner in crowded, roomy:
        learner.learn([{"y": n % 3 == 0, "id": n} for n in range(300)])
    assert crowded.score({"id": 299}) == roomy.score({"id": 299})


@pytest.mark.parametrize("memory", ["60KiB", "64MiB"])
def test_batch_boundaries_change_no_bit(model, memory):
    lines = ad_lines(6000).splitlines()
    whole = streamfm.Learner(label="click", model=model, memory=memory)
    expected = whole.learn(lines)
    pieces = streamfm.Learner(
        label="click", model=model, memory=memory, fields=[f.name for f in trainer_of(whole).schema.fields]
    )
    cuts = [0, 1, 2, *sorted(np.random.default_rng(0).integers(3, 6000, 40)), 6000]
    scores = np.concatenate([pieces.learn(lines[a:b]) for a, b in itertools.pairwise(cuts)])
    assert (whole.summary()["evictions"] > 0) == (memory == "60KiB")
    assert scores.tobytes() == expected.tobytes()
    assert same_bits(trainer_of(whole).model, trainer_of(pieces).model)
    assert whole.summary() == pieces.summary()


def test_a_budget_beyond_the_machine_is_refused_before_allocating(model):
    with pytest.raises(streamfm.StreamfmError, match=r"more than the .* this machine or container has"):
        streamfm.Learner(label="y", model=model, memory=available_memory() + 1)


def test_a_container_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("536870912\n")
    monkeypatch.setattr("streamfm.models.memory._CONTAINER_LIMITS", [tmp_path / "memory.max"])
    with pytest.raises(streamfm.StreamfmError, match="1GiB is more than the 512MiB"):
        streamfm.Learner(label="y")


def test_a_budget_too_small_for_one_event_is_refused():
    with pytest.raises(streamfm.StreamfmError, match="needs at least"):
        streamfm.Learner(label="click", memory="1KiB").learn(ad_lines(10))
