"""A model that explodes a list gives one score for each element, however it is asked."""

import json

import httpx
import numpy as np
import pyarrow as pa
import pytest

import streamfm
from streamfm.errors import Reason, RejectedEvents, StreamfmError
from streamfm.features.batch import BATCH_EVENTS
from streamfm.limits import MAX_ELEMENTS
from tests.commands import metric, run, running, when_ready


def request(*widths, **rest):
    return {"site": "news", "imp": [{"w": width} for width in widths], **rest}


RECORDS = [request(1, 2, 4), request(), request(8, 1)]
FAULTY = [request(1, 2), request(4, "wide", "wider"), request(*[1] * (MAX_ELEMENTS + 1)), request(8)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    store, fields = tmp_path_factory.mktemp("store"), {"site": "category", "imp.w": "number"}
    with streamfm.Learner(label="y", explode="imp", fields=fields, memory="16MiB", store=store) as learner:
        learner.learn([request(1 << n % 4, y=n % 4 < n % 5) for n in range(500)])
    return store


@pytest.fixture(scope="module")
def scorer(trained):
    return streamfm.load(trained)


@pytest.fixture(scope="module")
def expected(scorer):
    scores = [scorer.score({"site": "news", "imp": {"w": width}}).item() for width in (1, 2, 4, None, 8, 1)]
    assert len(set(scores)) == 5
    return scores


def test_each_element_has_a_score(scorer, expected):
    for records in RECORDS, pa.Table.from_pylist(RECORDS), "\n".join(map(json.dumps, RECORDS)):
        assert scorer.score(records).tolist() == expected
    for alone in RECORDS[0], RECORDS[:1], json.dumps(RECORDS[0]).encode():
        assert scorer.score(alone).tolist() == expected[:3]


def test_a_rejection_names_the_record(scorer):
    with pytest.raises(RejectedEvents) as caught:
        scorer.score([request(1, 2)] * BATCH_EVENTS + FAULTY)
    assert caught.value.reasons == {BATCH_EVENTS + 1: Reason.NOT_A_NUMBER, BATCH_EVENTS + 2: Reason.TOO_MANY_ELEMENTS}
    assert np.isnan(caught.value.scores[2 * BATCH_EVENTS :]).tolist() == [0, 0, 0, 1, 1, 1, 0]


def test_candidates_explode_but_a_context_or_explained_event_may_not(scorer, expected):
    candidates = [{"imp": record["imp"]} for record in RECORDS]
    assert scorer.rank({"site": "news"}, candidates) == pytest.approx(expected)
    assert scorer.explain(request(1))["score"] == pytest.approx(expected[0])
    for ask in scorer.explain, lambda context: scorer.rank(context, {}):
        with pytest.raises(StreamfmError, match="must be one event, but 'imp' has 2 elements"):
            ask(request(1, 2))


def test_the_command_prints_a_line_for_each_element(trained, expected):
    lines = run("score", trained, "-", stdin="".join(json.dumps(record) + "\n" for record in RECORDS + FAULTY)).stdout
    assert list(map(float, lines.splitlines()[:6])) == expected
    assert [not line for line in lines.splitlines()[6:]] == [0, 0, 0, 1, 1, 1, 0]


@pytest.mark.slow
def test_http(trained, expected):
    with running("serve", trained, "--port", 0, env={"STREAMFM_TOKEN": ""}) as server:
        url = when_ready(server)

        def post(events):
            return httpx.post(f"{url}/v1/score", json={"events": events})

        assert post(RECORDS).json()["scores"] == expected
        assert post(RECORDS[:1]).json()["scores"] == expected[:3]
        assert [rejected["index"] for rejected in post(FAULTY).json()["rejected"]] == [1, 2]
        assert metric(url, "streamfm_scorer_events_total", endpoint="score") == 6 + 3 + 4
        for excessive in [request(*[1] * 1000)] * 11, [request(*[1] * 1000, pad="x" * 15_000)] * 5:
            assert "may explode into up to" in post(excessive).json()["error"]
            ranking = httpx.post(f"{url}/v1/rank", json={"context": {}, "candidates": excessive})
            assert ranking.status_code == 400
