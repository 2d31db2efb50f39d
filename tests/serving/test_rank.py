import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamfm
from streamfm.errors import Reason, StreamfmError
from streamfm.features.json.envelope import EnvelopeReader
from streamfm.limits import MAX_VALUES
from tests.events import ad_lines, mixed_events


def trained(store, lessons, **settings):
    with streamfm.Learner(store=store, pair_bits=12, memory="16MiB", **settings) as learner:
        learner.learn(lessons)
    return streamfm.load(store).current()


@pytest.fixture
def ads(store, model):
    return trained(store, ad_lines(2000), label="click", model=model)


@pytest.fixture
def plain(store, model):
    lessons = [{"a": n % 3, "b": n % 5, "c": {"d": n % 2, "e": n % 7}, "n": n, "y": n % 3 == n % 2} for n in range(500)]
    return trained(store, lessons, label="y", number="n", model=model)


def some_of(event, chances, random):
    return {
        key: value for (key, value), chance in zip(event.items(), chances, strict=False) if random.random() < chance
    }


def assert_merges(loaded, context, candidates, merged=None):
    expected = loaded.score(merged or [context | candidate for candidate in candidates])
    np.testing.assert_allclose(loaded.rank(context, candidates), expected, rtol=1e-5)


@pytest.mark.parametrize(("count", "k"), [(3, 1), (7, 5), (16, 4), (21, 19)])
def test_scores_are_those_of_the_merged_events(store, model, count, k):
    events, fields = mixed_events(700, count)
    loaded, random = trained(store, events[:600], label="y", fields=fields, model=model, k=k), np.random.default_rng(0)
    for context in events[600:612]:
        chances = random.choice([0, 0.05, 0.5, 1], len(context))
        candidates = [some_of(event, chances, random) for event in events[620:]]
        assert_merges(loaded, some_of(context, [0.8] * len(context), random), candidates)
    assert_merges(loaded, events[0], [{}, events[1], {}])
    assert_merges(loaded, {}, events * 3)


def test_a_null_or_empty_value_replaces_the_contexts(plain):
    candidates = [{}, {"a": None}, {"a": []}, {"a": ""}, {"a": {}}, {"n": float("nan")}, {"a": [0, 2]}]
    assert_merges(plain, {"a": 1, "b": 2, "n": 4}, candidates)
    assert len(set(plain.rank({"a": 1}, candidates[:2]))) == 2


def test_nested_objects_merge_by_field(plain):
    merged = [{"c": {"d": 1, "e": e}} for e in (3, 4, 2, 2)]
    assert_merges(plain, {"c": {"d": 1, "e": 2}}, [{"c": {"e": 3}}, {"c.e": 4}, {"c": {}}, {"c": None}], merged)


def test_a_null_cell_of_a_frame_is_absent(plain, caplog):
    context, merged = {"a": 1, "b": 2}, [{"a": 2, "b": 2}, {"a": 1, "b": 2}, {"a": 0, "b": 2}]
    for frame in pa.table({"a": [2, None, 0]}), pd.DataFrame({"a": [2, None, 0]}), pd.DataFrame({"a": [2, None, "0"]}):
        assert_merges(plain, pa.Table.from_pylist([context]), frame, merged)
    assert "no column" not in caplog.text


def test_every_kind_of_input_ranks_alike(plain):
    context, candidates = {"a": 1, "n": 3}, [{"b": n} for n in range(5)]
    expected = plain.rank(context, candidates).tolist()
    members = EnvelopeReader()(json.dumps({"context": context, "candidates": candidates}).encode())
    assert plain.rank(members["context"].items, members["candidates"].items).tolist() == expected
    assert plain.rank(json.dumps(context), "\n".join(map(json.dumps, candidates))).tolist() == expected
    assert plain.rank(context, (each for each in candidates if plain.score(each))).tolist() == expected
    assert plain.rank(context, []).tolist() == []


def test_a_rejected_candidate_is_an_error_with_its_index(plain):
    with pytest.raises(streamfm.RejectedEvents) as caught:
        plain.rank({"a": 1}, [{"b": 1}] * 2100 + [{"n": "many"}, b"{", {"b": object()}, {"b": 1}])
    assert caught.value.reasons == {2100: Reason.NOT_A_NUMBER, 2101: Reason.INVALID_JSON, 2102: Reason.NOT_A_VALUE}
    assert caught.value.scores[-1] == pytest.approx(plain.score({"a": 1, "b": 1})[0])


def test_the_limit_on_values_applies_to_the_merged_event(plain):
    most = list(range(MAX_VALUES - 10))
    with pytest.raises(streamfm.RejectedEvents) as caught:
        plain.rank({"a": most}, [{"b": most}, {"a": 1}])
    assert caught.value.reasons == {0: Reason.TOO_MANY_VALUES}


def test_a_bad_context_is_named(plain):
    for context in b"{", {"n": "many"}, {"a": object()}, [], [{}, {}], b"{}\n{}":
        with pytest.raises(StreamfmError, match="the context") as caught:
            plain.rank(context, [{}])
        assert not isinstance(caught.value, streamfm.RejectedEvents)


def test_one_event_scores_to_the_bit_as_in_a_batch(ads):
    events = [json.loads(line) for line in ad_lines(300, seed=1).splitlines()]
    events += [{"position": list(range(2000))}, {"position": 1, "padding": "x" * 70_000}, {}]
    read_envelope = EnvelopeReader()
    for event, expected in zip(events, ads.score(events), strict=True):
        text = json.dumps(event).encode()
        for form in event, [event], text, text + b"\n", read_envelope(b'{"events": [%b]}' % text)["events"].items:
            assert ads.score(form).tolist() == [expected]


def test_one_bad_event_spoils_no_later_one(plain):
    first = plain.score({"a": 1})
    for event in {"n": "many"}, {"a": object()}, b"{":
        with pytest.raises(streamfm.RejectedEvents, match="index 0"):
            plain.score(event)
    assert plain.score({"a": 2}) != first == plain.score({"a": 1})
    assert plain.score(b"\n").tolist() == []


def test_threads_rank_and_score_at_once(plain):
    def ask(n):
        return [*plain.rank({"a": n % 3}, [{"b": b} for b in range(n)]), *plain.score({"b": n % 5})]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(ask, range(200))) == list(map(ask, range(200)))
