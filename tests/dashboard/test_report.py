import json
import os

import pytest
from playwright.sync_api import expect

import streamfm
from streamfm.dashboard.report import check_report_path, write_report
from streamfm.dashboard.view import as_json
from streamfm.errors import StreamfmError
from tests.commands import train
from tests.dashboard.browser import MARKUP, assert_painted, charts, losses, scrolls_sideways, visiting
from tests.events import ad_lines, mixed_events
from tests.internals import run_of, shown_learner

PHONE = {"width": 360, "height": 740}


def test_a_report_opens_from_a_file_with_no_network_and_event_text_stays_text(browser, tmp_path):
    log, report = tmp_path / "<img src=x onerror=alert(1)>.jsonl", tmp_path / "report.html"
    lines = ad_lines(10_000).replace(b'"site"', json.dumps(MARKUP * 3).encode())
    log.write_bytes(lines + b'{"click": "private-value"}\n')
    summary = train(log, "--label", "click", "--report", report, env={"STREAMFM_TOKEN": "private-token"})

    assert "private-" not in report.read_text()
    with visiting(browser, report.as_uri(), offline=True, viewport=PHONE, color_scheme="dark") as page:
        expect(page.locator("#figures")).to_contain_text(f"{summary['auc']:.3f} overall")
        expect(page.locator("#fields")).to_contain_text(MARKUP)
        expect(page.locator("#rejects")).to_contain_text(f"{log.name} line 10001")
        assert losses(page)[-1]["x"] == 10_000
        assert "Rejects" in charts(page)
        assert not page.locator("img").count()
        assert not scrolls_sideways(page)
        assert_painted(page)


def test_the_heat_map_takes_the_most_fields(browser, tmp_path):
    events, kinds = mixed_events(200, 256, lists=False)
    report = tmp_path / "report.html"
    with shown_learner(label="y", fields=kinds, memory="128MiB") as learner:
        learner.learn(events)
    write_report(run_of(learner), report)

    with visiting(browser, report.as_uri()) as page:
        page.get_by_label("Show all 256 fields").check()
        corner = page.locator("#pairs canvas").bounding_box()["width"] - 0.5
        page.locator("#pairs canvas").hover(position={"x": corner - 1, "y": 1})
        expect(page.locator("#pairs .readout")).to_contain_text("f25")
        expect(page.locator("#fields tbody tr")).to_have_count(256)


def test_a_report_without_monitoring_says_so(browser, tmp_path):
    with streamfm.Learner(label="click", model="lr", memory="16MiB", monitor=False) as learner:
        learner.learn(ad_lines(1000))
    write_report(run_of(learner), report := tmp_path / "report.html")
    with visiting(browser, report.as_uri()) as page:
        expect(page.locator("#findings")).to_contain_text("Monitoring is turned off")
        assert not page.locator("canvas:visible").count()


def test_a_file_name_that_is_not_utf8_can_be_shown():
    assert json.loads(as_json({"paths": [os.fsdecode(b"caf\xe9")]})) == {"paths": ["caf?"]}


def test_checking_a_path_finds_a_bad_one_and_changes_nothing(tmp_path):
    for path in tmp_path, tmp_path / "absent" / "report.html":
        with pytest.raises(StreamfmError, match="cannot write the report"):
            check_report_path(path)
    (old := tmp_path / "old.html").write_text("kept")
    for path in old, tmp_path / "new.html":
        check_report_path(path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]
