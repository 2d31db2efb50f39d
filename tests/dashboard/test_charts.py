"""The charts' axes and tooltips."""

import pytest
from playwright.sync_api import expect

import streamfm
from streamfm.dashboard.report import write_report
from tests.dashboard.browser import losses, visiting
from tests.events import ad_lines
from tests.internals import run_of


@pytest.fixture
def page(browser, tmp_path):
    with streamfm.Learner(label="click", memory="16MiB") as learner:
        learner.learn(ad_lines(3000))
    write_report(run_of(learner), report := tmp_path / "report.html")
    with visiting(browser, report.as_uri()) as page:
        yield page


def test_a_tooltip_names_each_lines_value_and_outlasts_a_refresh(page):
    card = page.locator(".timeline").first
    card.locator("canvas").hover(position={"x": card.locator("canvas").bounding_box()["width"] - 1, "y": 50})
    page.evaluate("render()")
    loss = page.evaluate("format.precise", losses(page)[-1]["y"])
    expect(card.locator(".tooltip li")).to_contain_text(
        [f"FFM progressive: {loss}", "Shadow LR progressive: ", "Constant: "]
    )
    expect(card.locator("> .legend li")).to_have_text(["FFM progressive", "Shadow LR progressive", "Constant"])
    page.mouse.move(0, 0)
    expect(card.locator(".tooltip")).to_be_hidden()


def test_an_axis_has_round_ticks_around_any_values(page):
    def labels(*values):
        ticks = page.evaluate("(values) => roundedAxis(values, format.precise, 5).ticks", values)
        return " ".join(tick["label"] for tick in ticks)

    assert labels(0.287, None, 0.346) == "0.28 0.3 0.32 0.34 0.36"
    assert labels(0, 1) == labels(0, 0) == "0 0.2 0.4 0.6 0.8 1"
    assert labels(-3, 4) == "-4 -2 0 2 4"
    assert labels(200) == "190 195 200 205 210"
