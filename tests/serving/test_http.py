import signal

import httpx
import pytest

import streamfm
from streamfm.limits import MAX_REQUEST_BYTES, MAX_REQUEST_EVENTS
from tests.commands import eventually, metric, refusal, running, when_ready
from tests.events import ad_lines


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    with streamfm.Learner(label="click", number="user.visits", store=store) as learner:
        learner.learn(ad_lines(5000))
    return store


@pytest.fixture(scope="module")
def url(trained):
    with running("serve", trained, "--port", 0) as server:
        yield when_ready(server)


def test_scores_come_in_order_with_their_snapshot(url, trained):
    lines, scorer = ad_lines(3000, seed=1).splitlines(), streamfm.load(trained)
    reply = httpx.post(f"{url}/v1/score", content=b'{"events": [%s]}' % b",\n".join(lines))
    assert reply.json() == {"scores": scorer.score(lines).tolist(), "snapshot": scorer.snapshot}
    assert httpx.post(f"{url}/v1/score", json={"events": []}).json()["scores"] == []


def test_nan_is_a_missing_value(url):
    scores = httpx.post(f"{url}/v1/score", content='{"events": [{"user": {"visits": NaN}}, {}]}').json()["scores"]
    assert scores[0] == scores[1]


def test_a_rejected_event_keeps_its_place(url):
    reply = httpx.post(f"{url}/v1/score", json={"events": [{}, {"user": {"visits": "many"}}, 7, {}]})
    assert reply.status_code == 422
    assert reply.json()["rejected"] == [{"index": 1, "reason": "not_a_number"}, {"index": 2, "reason": "not_an_object"}]
    assert [score is None for score in reply.json()["scores"]] == [False, True, True, False]
    assert "index 1" in reply.json()["error"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not a JSON object"),
        (b'{"events": [{}', 400, "not valid JSON"),
        (b'{"events": ["\xff"]}', 400, "UTF-8"),
        (b'{"event": []}', 400, '{"events": [...]}'),
        (b'{"events": {}}', 400, '{"events": [...]}'),
        (b'{"events": ' + b"[" * 10_000, 400, "nested"),
        (b'{"events": [%s{}]}' % (b"{}," * MAX_REQUEST_EVENTS), 400, "10,000 events"),
        (b" " * (MAX_REQUEST_BYTES + 1), 413, "16 MiB"),
    ],
    ids=range(8),
)
def test_a_bad_request_is_refused_with_its_cause(url, body, status, cause):
    for content in body, iter([body]):  # with and without a Content-Length
        reply = httpx.post(f"{url}/v1/score", content=content)
        assert reply.status_code == status
        assert cause in reply.json()["error"]


def test_metrics_count_requests_and_events(url):
    before = metric(url, "streamfm_scorer_events_total")
    httpx.post(f"{url}/v1/score", json={"events": [{}, {}, {}]})
    assert metric(url, "streamfm_scorer_events_total") == before + 3
    assert metric(url, "streamfm_scorer_request_seconds_count") >= 1


def test_a_scorer_waits_for_its_first_snapshot_and_picks_up_later_ones(store):
    with running("serve", store, "--port", 0) as server, streamfm.Learner(label="click", store=store) as learner:
        assert httpx.get(f"{server.url}/healthz", timeout=90).is_success
        assert httpx.get(f"{server.url}/readyz").status_code == 503
        assert httpx.post(f"{server.url}/v1/score", json={"events": [{}]}).status_code == 503
        for seed in range(3):
            learner.learn(ad_lines(1000, seed=seed))
            expected = {"scores": learner.score({}).tolist(), "snapshot": learner.checkpoint()}
            eventually(lambda: httpx.post(f"{server.url}/v1/score", json={"events": [{}]}).json() == expected)  # noqa: B023
        server.stop(signal.SIGTERM)


def test_listening_beyond_loopback_needs_a_token(trained):
    assert "STREAMFM_TOKEN" in refusal("serve", trained, "--host", "0.0.0.0", "--port", 0)


def test_a_token_guards_everything_but_health(trained):
    with running("serve", trained, "--port", 0, env={"STREAMFM_TOKEN": "open-sesame"}) as server:
        url = when_ready(server)
        assert httpx.get(f"{url}/metrics").status_code == 401
        for token, status in ("open", 401), ("open-sesame", 200):
            reply = httpx.post(f"{url}/v1/score", json={"events": []}, headers={"Authorization": f"Bearer {token}"})
            assert reply.status_code == status
        assert "sesame" not in server.log


def test_a_port_in_use_is_named(trained, url):
    assert f"port {httpx.URL(url).port}" in refusal("serve", trained, "--port", httpx.URL(url).port)
