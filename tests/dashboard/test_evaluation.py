"""Served figures, comparisons, the holdout and a snapshot's report, in a browser."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

import streamfm
from streamfm.dashboard.report import write_report
from streamfm.simulation import Traffic
from tests.commands import run, train
from tests.dashboard.browser import MARKUP, assert_painted, charts, scrolls_sideways, visiting
from tests.events import ad_lines
from tests.internals import run_of

PHONE = {"width": 360, "height": 740}
TAG = "<img src=x onerror=alert(1)>"
ASKED = "--group-by", "user.id", "--baseline", TAG, "--slices", "slot"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder and the summary of a run whose files, baseline, other config and slices have markup for names."""
    folder, sample = tmp_path_factory.mktemp("trained"), Traffic().take(30_000)
    table = sample.table.append_column(TAG, pa.array(sample.probabilities))
    table = table.append_column("slot", pa.array([f"{MARKUP}{n % 2}" for n in range(len(table))]))
    pq.write_table(table[:20_000], log := folder / "log.parquet")
    pq.write_table(table[20_000:], folder / f"{TAG}.parquet")
    (versus := folder / f"{TAG}.toml").write_text('model = "fm"')
    kept = "--store", folder / "store", "--report", folder / "report.html"
    options = "--label", "click", "--memory", "16MiB", "--holdout", "20%", "--versus", versus
    return folder, train(log, *options, *ASKED, *kept)


def headlines(page, within="#figures"):
    """By name, the value and the lines beneath it."""
    lines = [each.splitlines() for each in page.locator(f"{within} > div").all_inner_texts()]
    return {name: rest for name, *rest in lines}


def assert_compared(page, table, logloss, comparisons):
    own, *rows = (row.locator("td").all_text_contents() for row in page.locator(f"{table} tbody tr").all())
    assert (own[0], own[2]) == ("FFM", f"{logloss:.4f}")
    assert [(row[0], row[2], row[4], row[-1]) for row in rows] == [
        (each["name"], f"{each['logloss']:.4f}", f"{each['grouped_auc']:.3f}", f"T{each['verdict'][1:]}")
        for each in comparisons
    ]


def test_a_report_leads_with_served_figures_and_labels_progressive_ones(browser, trained):
    folder, summary = trained
    with visiting(browser, (folder / "report.html").as_uri()) as page:
        expect(page.locator("#verdicts")).to_contain_text("served loss than a constant")
        expect(page.locator("#meaning")).to_contain_text("scored by a model 1,000 events old")
        shown = headlines(page)
        _, served, *progressive = shown["Recent served log loss"]
        assert served == f"{summary['served_logloss']:.4f} overall"
        assert re.fullmatch(rf"Progressive: .* {summary['logloss']:.4f} overall", " ".join(progressive))
        assert shown["Served grouped AUC"][0] == f"{summary['served_grouped_auc']:.3f}"

        shadow = next(each for each in summary["comparisons"] if each["name"] == "shadow LR")
        outcome, _, interval = shown["Against shadow LR"]
        real = "Really better" if shadow["difference"] < 0 else "Really worse"
        assert outcome == (real if shadow["is_real"] else "May be chance")
        assert [*map(float, interval.split()[1::2])] == pytest.approx(shadow["interval"], rel=0.05)

        lines = charts(page)
        assert [*lines["Log loss"]] == ["FFM served", "FFM progressive", "Shadow LR served", "Constant"]
        for title in "Normalised entropy", "Calibration", "AUC":
            assert [*lines[title]] == ["Served", "Progressive"]
        for part in "#reliability h3", "#slices h3":
            assert "progressive" in page.locator(part).inner_text()


def test_comparisons_and_the_holdout_show_their_figures_and_names_stay_text(browser, trained):
    folder, summary = trained
    with visiting(browser, (folder / "report.html").as_uri(), viewport=PHONE) as page:
        assert len(summary["comparisons"]) == len(summary["holdout_comparisons"]) == 3
        assert_compared(page, "#comparisons", summary["served_logloss"], summary["comparisons"])
        assert_compared(page, "#holdout-comparisons", summary["holdout_logloss"], summary["holdout_comparisons"])
        shown = headlines(page, "#holdout .figures")
        assert (shown["Events held out"], shown["AUC"]) == (["4,000"], [f"{summary['holdout_auc']:.3f}"])
        drawn = page.locator("#holdout-reliability canvas").evaluate("(canvas) => canvas.chart.lines[0].data")
        assert drawn == [{"x": each["predicted"], "y": each["observed"]} for each in summary["holdout_reliability"]]
        expect(page.locator("#holdout-slices")).to_contain_text(MARKUP)
        assert not page.locator("img").count()
        assert not scrolls_sideways(page)
        assert_painted(page)


def test_a_served_line_joins_across_points_without_a_sample_and_breaks_at_a_pause(browser, trained):
    with visiting(browser, (trained[0] / "report.html").as_uri()) as page:
        page.evaluate("""() => {
          const { history } = shownView.learned;
          history.served_auc = history.auc.map((_, at) => (at === 2 || at === 5 ? 0.6 : null));
          render();
        }""")
        served, progressive = charts(page)["AUC"].values()
        assert served[:2] == [{"x": progressive[at]["x"], "y": 0.6} for at in (2, 5)]
        page.evaluate("shownView.learned.history.events.copyWithin(4, 3, 4); render()")
        assert [point["y"] for point in charts(page)["AUC"]["Served"][:3]] == [0.6, None, 0.6]


def test_without_served_figures_they_read_as_unknown(browser, tmp_path):
    with streamfm.Learner(label="click", memory="16MiB") as learner:
        learner.learn(ad_lines(3000))
    write_report(run_of(learner), report := tmp_path / "report.html")
    with visiting(browser, report.as_uri()) as page:
        expect(page.locator("#verdicts")).to_contain_text("progressive loss than a constant")
        shown = headlines(page)
        assert shown["Recent served AUC"][0] == shown["Against shadow LR"][0] == "Unknown"
        assert f"{learner.summary()['auc']:.3f} overall" in shown["Recent served AUC"][-1]
        assert [*charts(page)["AUC"]] == ["Progressive"]
        for part in "#comparisons", "#holdout":
            expect(page.locator(part)).to_be_hidden()


def test_a_snapshots_report_says_what_was_evaluated_and_nothing_about_learning(browser, trained, tmp_path):
    (folder, _), report = trained, tmp_path / "report.html"
    log = folder / f"{TAG}.parquet"
    results = json.loads(run("evaluate", folder / "store", log, *ASKED, "--report", report, "--json").stdout)
    with visiting(browser, report.as_uri(), viewport=PHONE) as page:
        expect(page.locator("#verdicts")).to_contain_text("10,000 events evaluated")
        expect(page.locator("#meaning")).to_contain_text(f"Snapshot {results['snapshot']} was evaluated on {log}.")
        shown = headlines(page)
        assert shown["Log loss"] == [f"{results['logloss']:.4f}"]
        assert shown["Grouped AUC"][0] == f"{results['grouped_auc']:.3f}"
        assert_compared(page, "#comparisons", results["logloss"], results["comparisons"])
        expect(page.locator("#reliability canvas")).to_be_visible()
        expect(page.locator("#slices")).to_contain_text(MARKUP)
        text = page.locator("body").inner_text().replace(str(log), "")
        assert not re.findall(r"(?i)learn|publish|fresh|\btable|progressive|\bserved|recent events", text)
        assert not page.locator("img").count()
        assert not scrolls_sideways(page)
