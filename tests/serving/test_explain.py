import json
import math
from itertools import combinations

import pytest

import streamfm
from streamfm.errors import StreamfmError
from tests.events import mixed_events
from tests.serving.test_rank import trained


@pytest.fixture
def version(store, model):
    lessons = [{"a": n % 2, "b": n % 3, "tags": [n % 5, 9], "y": n % 2 == n % 3} for n in range(600)]
    return trained(store, lessons, label="y", model=model)


def test_shares_add_up_to_the_logit_of_the_score(store, model):
    events, fields = mixed_events(530, 9)
    version = trained(store, events[:500], label="y", fields=fields, model=model, k=5)
    for event in events[500:]:
        told = version.explain(event)
        assert json.loads(json.dumps(told, allow_nan=False)) == told
        assert told["score"] == version.score(event)[0]
        assert told["logit"] == pytest.approx(math.log(told["score"] / (1 - told["score"])), abs=1e-5)
        shares = [[entry["share"] for entry in told[kind]] for kind in ("fields", "pairs")]
        assert told["bias"] + sum(map(sum, shares)) == pytest.approx(told["logit"], abs=1e-9)
        assert shares == [sorted(some, key=abs, reverse=True) for some in shares]


def test_every_pair_is_listed_and_a_list_pairs_with_itself(version, model):
    pairs = {tuple(entry["fields"]) for entry in version.explain({"tags": [1, 9]})["pairs"]}
    assert pairs == (set() if model == "lr" else {*combinations(["a", "b", "tags"], 2), ("tags", "tags")})


def test_a_share_depends_only_on_its_own_fields(version):
    one, other = (version.explain({"a": 1, "b": b, "tags": [1, 9]}) for b in (0, 1))
    for entry in one["fields"] + one["pairs"]:
        assert (entry in other["fields"] + other["pairs"]) == ("b" not in entry.get("fields", [entry.get("field")]))


def test_unseen_and_missing_values_are_told_apart(version):
    told = version.explain({"a": "new", "b": None, "tags": [1, "x", "y", "y"]})
    assert told["unseen"] == [{"field": "a", "count": 1, "of": 1}, {"field": "tags", "count": 2, "of": 3}]
    assert told["missing"] == ["b"]
    assert {"field": "a", "share": 0} in told["fields"]


def test_only_one_readable_event_is_explained(version):
    with pytest.raises(streamfm.RejectedEvents, match="not valid JSON"):
        version.explain(b"{")
    with pytest.raises(StreamfmError, match="one event, not several"):
        version.explain([{}, {}])
