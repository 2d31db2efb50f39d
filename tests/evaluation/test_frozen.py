"""`streamfm evaluate` and `train --holdout`."""

import json

import numpy as np
import pytest

import streamfm
from tests.commands import refusal, run, train
from tests.evaluation.support import FIELDS, as_scikit_learn, drifting, grouped_auc, reported, saved

EVENTS = drifting(10_000).sample(frac=1, random_state=0)
EARLY, LATE = EVENTS[:8000], EVENTS[8000:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    train(saved(EARLY, folder / "early.csv"), *FIELDS, "--store", folder / "store", "--checkpoint-every", 3000)
    saved(LATE, folder / "late.csv")
    return folder


def evaluate(*arguments):
    return json.loads(run("evaluate", *arguments, "--json").stdout)


def test_the_figures_are_scikit_learns_and_the_store_is_untouched(folder):
    before = sorted((folder / "store").rglob("*"))
    results = evaluate(
        folder / "store", folder / "late.csv", "--group-by", "user", "--baseline", "noisy", "--slices", "ad"
    )
    scores = streamfm.load(folder / "store").score(LATE)
    assert (results["events"], results["rejected"]) == (2000, 0)
    assert reported(results) == as_scikit_learn(LATE.click, scores)
    assert results["grouped_auc"] == pytest.approx(grouped_auc(LATE, scores))
    (baseline,) = results["comparisons"]
    assert reported(baseline) == as_scikit_learn(LATE.click, LATE.noisy)
    assert baseline["verdict"].endswith("FFM is really better")
    assert sum(group["weight"] * group["observed"] for group in results["reliability"]) == pytest.approx(
        LATE.click.sum()
    )
    assert results["slices"]
    for each in results["slices"]:
        assert each["click_rate"] == pytest.approx(LATE.click[LATE.ad == each["value"]].mean())
    assert sorted((folder / "store").rglob("*")) == before


def test_weights_count_and_bad_records_are_rejected(folder, tmp_path):
    frame = LATE.assign(weight=1 + np.arange(2000) % 3)
    log = saved(frame, tmp_path / "log.jsonl")
    log.write_text(log.read_text() + "nonsense\n")
    results = evaluate(folder / "store", log, "--weight", "weight")
    assert (results["events"], results["evaluated"], results["rejected"]) == (2001, 2000, 1)
    scores = streamfm.load(folder / "store").score(LATE)
    assert reported(results) == as_scikit_learn(LATE.click, scores, frame.weight)


def test_an_earlier_snapshot_can_be_named(folder):
    first, last = (evaluate(folder / "store", folder / "late.csv", *flags) for flags in (["--snapshot", 1], []))
    assert (first["snapshot"][:10], last["snapshot"][:10]) == ("0000000001", "0000000003")
    assert first["logloss"] > last["logloss"]


def test_joined_data_gives_what_labelled_data_does(folder, tmp_path):
    ordered = LATE.sort_values("at")
    shown, clicks = (
        saved(ordered.drop(columns="click"), tmp_path / "shown.csv"),
        saved(ordered[ordered.click == 1], tmp_path / "clicks.csv"),
    )
    joined = evaluate(
        folder / "store", shown, "--clicks", clicks, "--join-on", "id", "--time", "at", "--window", "1m", "--complete"
    )
    assert reported(joined) == pytest.approx(reported(evaluate(folder / "store", folder / "late.csv")))


def test_the_text_has_the_figures_the_verdict_and_the_reliability(folder):
    text = run("evaluate", folder / "store", folder / "late.csv", "--baseline", "noisy").stdout
    assert f"{evaluate(folder / 'store', folder / 'late.csv')['logloss']:.4f}" in text
    assert all(part in text for part in ("on 2,000 events", "95% interval", "predicted  observed"))


@pytest.mark.parametrize(
    ("frame", "flags", "fault"),
    [
        (LATE.drop(columns="click"), [], "the label 'click' is not in the events"),
        (LATE, ["--group-by", "usr"], "the group 'usr' is not in the events; did you mean 'user'?"),
        (LATE, ["--baseline", "pctr"], "the baseline 'pctr' is not in the events"),
        (LATE.assign(noisy=100 * LATE.noisy), ["--baseline", "noisy"], "'noisy' should hold probabilities"),
        (LATE[LATE.click == 0], [], "the label 'click' is negative in all that is evaluated of"),
        (LATE[:0], [], "there is no event to evaluate"),
    ],
    ids=["label", "group", "baseline", "percentages", "one outcome", "empty"],
)
@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_what_is_missing_is_named(folder, tmp_path, frame, flags, fault, suffix):
    assert fault in refusal("evaluate", folder / "store", saved(frame, tmp_path / f"log{suffix}"), *flags)


def test_a_holdout_is_not_learned_and_is_evaluated_as_a_file_of_its_own(folder, tmp_path, store):
    logs = saved(EVENTS[:5000], tmp_path / "1.csv"), saved(EVENTS[5000:], tmp_path / "2.csv")
    alone = evaluate(folder / "store", folder / "late.csv", "--group-by", "user")
    for _ in range(2):  # the same again, once resumed
        summary = train(*logs, *FIELDS, "--holdout", "20%", "--group-by", "user", "--store", store)
        assert (summary["learned"], summary["holdout_events"]) == (8000, 2000)
        assert (reported(summary, "holdout_"), summary["holdout_grouped_auc"]) == (
            reported(alone),
            alone["grouped_auc"],
        )
    assert "has already learned" in refusal("train", *logs, "--holdout", "30%", "--store", store)
    assert train(*logs, "--store", store)["learned"] == 10_000


def test_a_holdout_works_behind_a_join_and_for_every_model_compared(tmp_path):
    ordered = EVENTS.sort_values("at")
    shown, clicks = (
        saved(ordered.drop(columns="click"), tmp_path / "shown.csv"),
        saved(ordered[ordered.click == 1], tmp_path / "clicks.csv"),
    )
    flags = "--holdout", "10%", "--compare", *FIELDS[2:]
    joined = train(shown, "--clicks", clicks, "--join-on", "id", "--time", "at", "--window", "1m", "--complete", *flags)
    labelled = train(saved(ordered, tmp_path / "log.csv"), "--label", "click", *flags)
    assert [each["name"] for each in joined["holdout_comparisons"]] == ["LR", "POLY2", "FM"]
    assert joined["holdout_comparisons"] == labelled["holdout_comparisons"]
    assert (joined["holdout_events"], joined["holdout_logloss"]) == (1000, labelled["holdout_logloss"])


def test_a_holdout_needs_files(folder):
    assert "needs files" in refusal("train", "-", *FIELDS, "--holdout", "10%", stdin=(folder / "late.csv").read_text())


def test_a_holdout_with_one_outcome_fails_after_the_run_is_reported(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("y,ad\n" + "".join(f"{n % 2 * (n < 250)},{n % 3}\n" for n in range(300)))
    done = run("train", path, "--label", "y", "--holdout", "10%", "--json", check=False)
    assert done.returncode == 1
    assert "the holdout has no figures: the label 'y' is negative" in done.stderr
    assert json.loads(done.stdout)["learned"] == 270
