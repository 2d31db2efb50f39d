import json
import signal
import socket
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import httpx
import jsonschema
import psutil
import pytest

import streamfm
from streamfm.limits import MAX_REQUEST_BYTES, MAX_REQUEST_EVENTS
from tests.commands import eventually, metric, refusal, running, when_ready
from tests.events import ad_lines

ONE_EVENT = {"events": [{}]}
BAD_EVENT = {"user": {"visits": "many"}}
TIMESTAMP = "streamfm_scorer_snapshot_timestamp_seconds"
FAILURES = "streamfm_scorer_load_failures_total"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    with streamfm.Learner(label="click", number="user.visits", store=store) as learner:
        learner.learn(ad_lines(5000))
    return store


@pytest.fixture(scope="module")
def url(trained):
    with running("serve", trained, "--port", 0, env={"STREAMFM_TOKEN": ""}) as server:
        yield when_ready(server)


def workers_of(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if is_running(child) and "--multiprocessing-fork" in child.cmdline()]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def paused(worker):
    """Meanwhile, the other workers take every connection."""
    worker.suspend()
    try:
        eventually(lambda: worker.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.resume()


def is_refused(url):
    with socket.socket() as probe:
        return probe.connect_ex((httpx.URL(url).host, httpx.URL(url).port)) != 0


def stop_during_a_request(server):
    """The request must get its answer, and the server must then end with status 0."""
    body, connection = json.dumps(ONE_EVENT).encode(), HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request("POST", "/v1/score", headers={"Content-Length": str(len(body)), "Expect": "100-continue"})
    assert connection.sock.recv(100, socket.MSG_PEEK).startswith(b"HTTP/1.1 100")
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: is_refused(server.url))
    connection.send(body)
    assert len(json.load(connection.getresponse())["scores"]) == 1
    assert server.process.wait(60) == 0
    assert "Traceback" not in server.log


def test_scores_come_in_order_with_their_snapshot(url, trained):
    lines, scorer = ad_lines(3000, seed=1).splitlines(), streamfm.load(trained)
    reply = httpx.post(f"{url}/v1/score", content=b'{"events": [%s]}' % b",\n".join(lines))
    assert reply.json() == {"scores": scorer.score(lines).tolist(), "snapshot": scorer.snapshot}
    assert httpx.post(f"{url}/v1/score", json={"events": []}).json()["scores"] == []


@pytest.mark.parametrize(
    "event",
    [ad_lines(1).strip(), b'{"site":\n"a"}', b'{"user": {"visits": 1e999}}', json.dumps(BAD_EVENT).encode(), b"[{}]"],
    ids=range(5),
)
def test_an_event_scores_alone_as_it_does_among_others(url, event):
    alone, among = (httpx.post(f"{url}/v1/score", content=b'{"events": [%s%s]}' % (event, x)) for x in (b"", b",{}"))
    assert alone.status_code == among.status_code
    assert alone.json() == among.json() | {"scores": among.json()["scores"][:1]}


def test_candidates_score_as_the_merged_events_do(url, trained):
    events, scorer = [json.loads(line) for line in ad_lines(500, seed=2).splitlines()], streamfm.load(trained)
    context = {name: events[0][name] for name in ("user", "device", "site")}
    candidates = [{"ad": event["ad"], "position": event["position"]} for event in events]
    merged = scorer.score([context | candidate for candidate in candidates]).tolist()
    reply = httpx.post(f"{url}/v1/rank", json={"candidates": candidates, "context": context})
    assert reply.json() == {"scores": pytest.approx(merged, abs=1e-5), "snapshot": scorer.snapshot}
    assert httpx.post(f"{url}/v1/rank", json={"context": context, "candidates": []}).json()["scores"] == []


def test_an_explanation_is_the_one_that_python_gives(url, trained):
    event, scorer = json.loads(ad_lines(1, seed=3)), streamfm.load(trained)
    reply = httpx.post(f"{url}/v1/explain", json={"event": event})
    assert reply.json() == scorer.explain(event) | {"snapshot": scorer.snapshot}


def test_nan_is_a_missing_value(url):
    scores = httpx.post(f"{url}/v1/score", content='{"events": [{"user": {"visits": NaN}}, {}]}').json()["scores"]
    assert scores[0] == scores[1]


@pytest.mark.parametrize(("name", "member", "rest"), [("score", "events", {}), ("rank", "candidates", {"context": {}})])
def test_a_rejected_event_keeps_its_place(url, name, member, rest):
    reply = httpx.post(f"{url}/v1/{name}", json={member: [{}, BAD_EVENT, 7, {}], **rest})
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
        (b'{"events": [{"\xff": 1}]}', 400, "UTF-8"),
        (b'{"events": [{}], "top": 1}', 400, '{"events": [...]}'),
        (b'{"events": [' + b"[" * 10_000, 400, "nested"),
        (b'{"event": []}', 400, '{"events": [...]}'),
        (b'{"events": {}}', 400, '{"events": [...]}'),
        (b'{"events": ' + b"[" * 10_000, 400, "nested"),
        (b'{"events": [%s{}]}' % (b"{}," * MAX_REQUEST_EVENTS), 400, "10,000 events"),
        (b" " * (MAX_REQUEST_BYTES + 1), 413, "16 MiB"),
    ],
    ids=range(11),
)
def test_a_bad_request_is_refused_with_its_cause(url, body, status, cause):
    for content in body, iter([body]):  # with and without a Content-Length
        reply = httpx.post(f"{url}/v1/score", content=content)
        assert reply.status_code == status
        assert cause in reply.json()["error"]


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("rank", {"candidates": []}, '{"context": {...}, "candidates": [...]}'),
        ("rank", {"context": [{}], "candidates": []}, '"context": {...}'),
        ("rank", {"context": {}, "candidates": [], "top": 3}, "the body must be"),
        ("rank", {"context": BAD_EVENT, "candidates": [{}]}, "context"),
        ("rank", {"context": 7, "candidates": [{}]}, "not a JSON object"),
        ("rank", {"context": {}, "candidates": [{}] * (MAX_REQUEST_EVENTS + 1)}, "10,000"),
        ("explain", {"event": [{}]}, '{"event": {...}}'),
        ("explain", {"event": BAD_EVENT}, "number"),
    ],
    ids=range(8),
)
def test_rank_and_explain_name_what_is_wrong(url, name, body, cause):
    reply = httpx.post(f"{url}/v1/{name}", json=body)
    assert reply.is_client_error
    assert cause in reply.json()["error"]


def check_against(description, reply):
    operation = description["paths"][reply.request.url.path][reply.request.method.lower()]
    media_type = reply.headers["content-type"].partition(";")[0]
    referred = {"components": description["components"]}
    schema = operation["responses"][str(reply.status_code)]["content"][media_type]["schema"]
    jsonschema.validate(reply.json() if media_type == "application/json" else reply.text, schema | referred)
    if reply.is_success and "requestBody" in operation:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        jsonschema.validate(json.loads(reply.request.content), schema | referred)


def test_replies_conform_to_the_openapi_description(url):
    description, event = httpx.get(f"{url}/openapi.json").json(), json.loads(ad_lines(1))
    replies = [httpx.get(url + path) for path, item in description["paths"].items() if "get" in item]
    for each in event, {"site": ["unseen", "too"]}, BAD_EVENT:
        bodies = {
            "score": {"events": [{}, each]},
            "rank": {"context": {}, "candidates": [each]},
            "explain": {"event": each},
        }
        replies += [httpx.post(f"{url}/v1/{name}", json=body) for name, body in bodies.items()]
    replies += [httpx.post(f"{url}/v1/rank", content=body) for body in (b"{", b" " * (MAX_REQUEST_BYTES + 1))]
    assert {reply.request.url.path for reply in replies} == set(description["paths"])
    assert {reply.status_code for reply in replies} == {200, 400, 413, 422}
    for reply in replies:
        check_against(description, reply)


def test_other_paths_and_methods_are_refused(url):
    assert httpx.post(f"{url}/v1/learn", json={}).json() == {"error": "Not Found"}
    reply = httpx.put(f"{url}/v1/score", json=ONE_EVENT)
    assert (reply.status_code, reply.headers["allow"]) == (405, "POST")


def test_metrics_count_by_endpoint(url):
    def counts():
        return [
            metric(url, "streamfm_scorer_events_total", endpoint="rank"),
            metric(url, "streamfm_scorer_requests_total", endpoint="rank", status="200"),
            metric(url, "streamfm_scorer_requests_total", endpoint="rank", status="400") or 0,
            metric(url, "streamfm_scorer_request_seconds_count", endpoint="rank"),
            metric(url, "streamfm_scorer_events_total", endpoint="score"),
        ]

    before = counts()
    for body in {"context": {}, "candidates": [{}, {}, {}]}, {}:
        httpx.post(f"{url}/v1/rank", json=body)
    assert [after - was for after, was in zip(counts(), before, strict=True)] == [3, 1, 1, 2, 0]
    httpx.post(f"{url}/v1/made-up")
    assert "made-up" not in httpx.get(f"{url}/metrics").text


@pytest.mark.slow
def test_a_scorer_waits_for_its_first_snapshot_and_picks_up_later_ones(store):
    with running("serve", store, "--port", 0) as server, streamfm.Learner(label="click", store=store) as learner:
        assert httpx.get(f"{server.url}/healthz", timeout=90).is_success
        for reply in httpx.get(f"{server.url}/readyz"), httpx.post(f"{server.url}/v1/score", json=ONE_EVENT):
            assert reply.status_code == 503
            check_against(httpx.get(f"{server.url}/openapi.json").json(), reply)
        assert metric(server.url, TIMESTAMP) is None
        for seed, write in enumerate([learner.checkpoint, learner.publish, learner.publish]):
            learner.learn(ad_lines(1000, seed=seed))
            expected = {"scores": pytest.approx(learner.score({}).tolist(), abs=1e-3), "snapshot": write()}
            eventually(lambda: httpx.post(f"{server.url}/v1/score", json=ONE_EVENT).json() == expected)  # noqa: B023
        stop_during_a_request(server)


@pytest.mark.slow
def test_the_last_good_snapshot_outlasts_faults_in_the_store(store, tmp_path):
    source = tmp_path / "source"

    def publish(spoil=None):
        """A learner's next snapshot arrives in the store, with its weights spoiled on the way."""
        learner.learn(ad_lines(500))
        name = learner.checkpoint()
        for path in [*source.glob(f"parts/{name}*"), source / f"manifests/{name}.json"]:
            copy = store / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if spoil and path.parent.name == "parts":
                spoil(copy)
            else:
                copy.hardlink_to(path)
        return name

    def make_unreadable():
        store.rename(tmp_path / "away")
        store.write_text("not a folder")

    with streamfm.Learner(label="click", store=source) as learner, running("serve", store, "--port", 0) as server:
        publish()
        url = when_ready(server)
        good, written = httpx.post(f"{url}/v1/score", json=ONE_EVENT).json(), metric(url, TIMESTAMP)
        corrupt, missing = lambda: publish(lambda part: part.write_text("torn")), lambda: publish(lambda part: None)
        for fault in corrupt, missing, make_unreadable:
            before = metric(url, FAILURES)
            fault()
            eventually(lambda: metric(url, FAILURES) > before)  # noqa: B023
            assert httpx.post(f"{url}/v1/score", json=ONE_EVENT).json() == good
            assert httpx.get(f"{url}/readyz").is_success
            assert metric(url, TIMESTAMP) == written
        store.unlink()
        name = publish()
        eventually(lambda: httpx.post(f"{url}/v1/score", json=ONE_EVENT).json()["snapshot"] == name)


@pytest.fixture
def temporary(tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    return folder


@pytest.mark.slow
def test_workers_share_their_metrics_and_a_dead_one_is_replaced(store, temporary):
    def counted():
        return metric(url, "streamfm_scorer_requests_total", endpoint="score", status="200")

    with (
        streamfm.Learner(label="click", store=store) as learner,
        running("serve", store, "--port", 0, "--workers", 2, env={"TMPDIR": str(temporary)}) as server,
    ):
        url = server.url
        assert httpx.get(f"{url}/healthz", timeout=90).is_success
        assert httpx.get(f"{url}/readyz").status_code == 503
        learner.learn(ad_lines(1000))
        learner.checkpoint()
        eventually(lambda: metric(url, "streamfm_scorer_workers", state="ready") == 2)
        assert httpx.get(f"{url}/readyz").is_success

        first, second = workers_of(server)
        for worker in first, second:
            with paused(worker):
                httpx.post(f"{url}/v1/score", json=ONE_EVENT).raise_for_status()
        assert counted() == 2

        oldest = metric(url, TIMESTAMP)
        with paused(first):
            learner.learn(ad_lines(1000))
            name = learner.checkpoint()
            eventually(lambda: httpx.post(f"{url}/v1/explain", json={"event": {}}).json()["snapshot"] == name)
            assert metric(url, TIMESTAMP) == oldest
            first.kill()

        def is_replaced():
            httpx.post(f"{url}/v1/explain", json={"event": {}}).raise_for_status()
            return metric(url, TIMESTAMP) > oldest and metric(url, "streamfm_scorer_workers", state="ready") == 2

        eventually(is_replaced)
        assert counted() == 2

        (store / "manifests/0000000099-abcdef.json").write_text("torn")
        eventually(lambda: metric(url, FAILURES) == 2)
        children = psutil.Process(server.process.pid).children()
        stop_during_a_request(server)
        eventually(lambda: not any(map(is_running, children)))
        assert list(temporary.iterdir()) == []


def test_workers_keep_the_token_and_do_not_outlive_a_killed_supervisor(trained, temporary):
    env = {"STREAMFM_TOKEN": "open-sesame", "TMPDIR": str(temporary)}
    with running("serve", trained, "--port", 0, "--workers", 2, env=env) as server:
        assert httpx.get(f"{when_ready(server)}/metrics").status_code == 401
        children = psutil.Process(server.process.pid).children()
        assert len(workers_of(server)) == 2
        assert "sesame" not in str([child.cmdline() for child in children])
        server.process.kill()
        eventually(lambda: not any(map(is_running, children)))
        assert list(temporary.iterdir()) == []


def test_listening_beyond_loopback_needs_a_token(trained):
    for env in {}, {"STREAMFM_TOKEN": ""}:
        assert "STREAMFM_TOKEN" in refusal("serve", trained, "--host", "0.0.0.0", "--port", 0, env=env)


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
