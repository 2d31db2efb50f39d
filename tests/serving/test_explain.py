import json
import math
from itertools import combinations

import pytest

import streamfm
from streamfm.errors import StreamfmError
from tests.events import mixed_events
from tests.serving.test_rank import trained


@pytest.fixture
def loaded(store, model):
    lessons = [{"a": n % 2, "b": n % 3, "tags": [n % 5, 9], "y": n % 2 == n % 3} for n in range(600)]
    return trained(store, lessons, label="y", model=model)


def test_contributions_add_up_to_the_logit_of_the_score(store, model):
    events, fields = mixed_events(530, 9)
    loaded = trained(store, events[:500], label="y", fields=fields, model=model, k=5)
    for event in events[500:]:
        told = loaded.explain(event)
        assert json.loads(json.dumps(told, allow_nan=False)) == told
        assert told["score"] == loaded.score(event)[0]
        assert told["logit"] == pytest.approx(math.log(told["score"] / (1 - told["score"])), abs=1e-5)
        contributions = [[entry["share"] for entry in told[kind]] for kind in ("fields", "pairs")]
        assert told["bias"] + sum(map(sum, contributions)) == pytest.approx(told["logit"], abs=1e-9)
        assert contributions == [sorted(some, key=abs, reverse=True) for some in contributions]


def test_every_pair_is_listed_and_a_list_pairs_with_itself(loaded, model):
    pairs = {tuple(entry["fields"]) for entry in loaded.explain({"tags": [1, 9]})["pairs"]}
    has_pairs = loaded.model.shape.has_pairs
    assert has_pairs == (model != "lr") or model not in ("lr", "poly2", "fm", "ffm")
    assert pairs == ({*combinations(["a", "b", "tags"], 2), ("tags", "tags")} if has_pairs else set())


def test_a_contribution_depends_only_on_its_own_fields(loaded):
    one, other = (loaded.explain({"a": 1, "b": b, "tags": [1, 9]}) for b in (0, [1, 2]))
    for entry in one["fields"] + one["pairs"]:
        assert (entry in other["fields"] + other["pairs"]) == ("b" not in entry.get("fields", [entry.get("field")]))


def test_unseen_and_missing_values_are_told_apart(loaded):
    told = loaded.explain({"a": "new", "b": None, "tags": [1, "x", "y", "y"]})
    assert told["unseen"] == [{"field": "a", "count": 1, "of": 1}, {"field": "tags", "count": 2, "of": 3}]
    assert told["missing"] == ["b"]
    assert {"field": "a", "share": 0} in told["fields"]


def test_only_one_readable_event_is_explained(loaded):
    with pytest.raises(streamfm.RejectedEvents, match="not valid JSON"):
        loaded.explain(b"{")
    with pytest.raises(StreamfmError, match="one event, not several"):
        loaded.explain([{}, {}])
