"""The live page, in a browser."""

import socket
import time
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from streamfm.dashboard.app import dashboard_app
from streamfm.web.server import listen, serving_in_background, url_of
from tests.commands import eventually
from tests.dashboard.browser import MARKUP, assert_painted, charts, losses, visiting
from tests.events import ad_lines
from tests.internals import run_of, shown_learner

EVENTS = ad_lines(3000)


@contextmanager
def learning(port=0, **settings):
    with shown_learner(label="click", memory="16MiB", chart_every="50ms", **settings) as learner:
        listener = listen(run_of(learner).settings.http, port)
        with serving_in_background(dashboard_app(run_of(learner)), listener):
            yield learner, url_of(listener)


def add_points(learner, events=EVENTS):
    for _ in range(3):
        time.sleep(0.05)
        learner.learn(events)


def test_charts_appear_and_grow_as_events_are_learned(browser):
    with learning() as (learner, url), visiting(browser, url, timezone_id="Asia/Kolkata") as page:
        expect(page.locator("#verdicts")).to_contain_text("Waiting for events")
        assert not charts(page)
        add_points(learner)
        before = eventually(lambda: losses(page))
        add_points(learner)
        eventually(lambda: len(losses(page)) > len(before))

        expect(page.locator("#figures")).to_contain_text("18,000")
        expect(page.locator("#pairs li")).to_have_count(10)
        assert set(charts(page)["Log loss"]) == {"FFM progressive", "Shadow LR progressive", "Constant"}
        assert {"AUC", "Calibration", "Throughput", "Missing values", "Table"} <= set(charts(page))
        assert {"Match rate", "Lag", "Rejects"}.isdisjoint(charts(page))
        assert_painted(page)
        tick = page.evaluate("document.querySelector('.timeline canvas').chart.x.ticks[0]")
        assert tick["label"] == time.strftime("%H:%M:%S", time.gmtime(tick["value"]))


def test_the_page_says_when_the_learner_is_gone_and_its_history_outlives_a_restart(browser, store):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    first = learning(port, store=store)
    learner, url = first.__enter__()
    with visiting(browser, url) as page:
        add_points(learner)
        before = eventually(lambda: losses(page))
        first.__exit__(None, None, None)
        expect(page.locator("#silence")).to_contain_text("The learner is not answering")
        with learning(port, store=store) as (learner, _):
            add_points(learner)
            expect(page.locator("#figures")).to_contain_text("18,000")
            expect(page.locator("#silence")).to_be_hidden()
            expect(page.locator("#snapshots")).to_contain_text("published")
            assert losses(page)[: len(before)] == before


def test_event_text_stays_text(browser):
    name = f"<b>{MARKUP}"
    events = [{"click": n % 3 == 0, name: f"{MARKUP}{n % 3}", "__proto__": n % 5 or None} for n in range(600)]
    with learning(slices=[name]) as (learner, url), visiting(browser, url) as page:
        add_points(learner, events)
        time.sleep(0.5)  # paths are looked for only this often
        add_points(learner, [event | {name: None, f"<i>{MARKUP}": 1} for event in events])
        for part in "#findings", "#fields", "#pairs ol", "#features", "#slices":
            expect(page.locator(part)).to_contain_text(MARKUP)
        expect(page.locator("#unused li")).to_have_text("*")  # a path that looks like no name is masked
        assert "__proto__" in page.locator("#features").inner_text()
        page.locator("#pairs canvas").hover(position={"x": 100, "y": 5})
        expect(page.locator("#pairs .readout")).to_contain_text(MARKUP)
        assert not page.locator("img, i").count()


def test_the_page_asks_for_the_token_and_keeps_it_out_of_addresses(browser):
    token, addresses = "sésame-ouvre-toi", []
    with (
        learning(token=token, kafka={"sasl_plain_password": "hunter2"}) as (learner, url),
        visiting(browser, url) as page,
    ):
        add_points(learner)
        page.on("request", lambda request: addresses.append(request.url))
        assert "device.os" not in httpx.get(url).text
        assert {httpx.get(url + path).status_code for path in ("/view.json", "/metrics")} == {401}

        page.fill("#token", "wrong")
        page.press("#token", "Enter")
        expect(page.locator("#refusal")).to_be_visible()
        expect(page.locator("main")).to_be_hidden()
        page.fill("#token", token)
        page.press("#token", "Enter")
        expect(page.locator("#fields")).to_contain_text("device.os")
        page.reload()
        expect(page.locator("#fields")).to_contain_text("device.os")

        view = httpx.get(f"{url}/view.json", headers={"authorization": f"Bearer {token}".encode()}).raise_for_status()
        for text in view.text, page.content(), *addresses:
            assert "ouvre" not in text
            assert "hunter2" not in text


def test_a_long_history_can_be_narrowed(browser):
    with learning() as (learner, url):
        add_points(learner)
        run_of(learner).monitor.recorder.history["end"][0] -= 7200
        with visiting(browser, url) as page:
            expect(page.locator("#ranges button")).to_have_text(["5 min", "1 hour", "All"])
            assert losses(page)[0]["x"] < time.time() - 3600
            assert charts(page)["Log loss"]["FFM progressive"][1]["y"] is None  # the line breaks over the gap
            page.get_by_text("1 hour").click()
            eventually(lambda: losses(page)[0]["x"] > time.time() - 3600)
        assert httpx.get(f"{url}/view.json?last=soon").status_code == 400


@pytest.mark.parametrize(
    ("settings", "host", "status"),
    [
        ({}, "localhost:9000", 200),
        ({}, "[::1]:9000", 200),
        ({}, "rebound.example:8401", 403),
        ({}, "127.0.0.1.example", 403),
        ({}, "[", 403),
        ({"no_token": True}, "proxy.example", 200),
        ({"token": "secret"}, "proxy.example", 200),
    ],
)
def test_without_a_token_only_local_names_are_answered(settings, host, status):
    with learning(**settings) as (_, url), httpx.Client(headers={"host": host, "authorization": "Bearer secret"}) as to:
        assert {to.get(url + path).status_code for path in ("/", "/view.json", "/metrics")} == {status}
        assert to.get(f"{url}/healthz").is_success


def test_the_policy_allows_only_the_pages_own_code():
    with learning() as (_, url):
        policy = httpx.get(url).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


def test_a_point_with_hardly_any_events_makes_no_spike():
    with learning() as (learner, url):
        for count in 500, 500, 1, 500:
            time.sleep(0.05)
            learner.learn(ad_lines(count))
        assert all(httpx.get(f"{url}/view.json").json()["learned"]["history"]["auc"])
        assert 1 in run_of(learner).monitor.recorder.history["events"]
