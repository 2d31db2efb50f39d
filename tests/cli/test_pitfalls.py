"""Inputs that would otherwise give a wrong model, wrong scores or a lost file without a word."""

import numpy as np
import pytest

import streamfm
from streamfm.dashboard.view import Viewer
from tests.commands import refusal, run
from tests.internals import run_of, trainer_of


@pytest.mark.parametrize(("labels", "cause"), [(["1", "", "", ""], "positive or missing"), ("000000123", "above 1")])
def test_labels_that_lose_one_outcome_stop_the_run(tmp_path, store, labels, cause):
    random, path = np.random.default_rng(0), tmp_path / "log.csv"
    path.write_text("click,site\n" + "".join(f"{random.choice(list(labels))},s{n % 7}\n" for n in range(3000)))
    assert cause in refusal("train", path, "--label", "click", "--store", store)
    assert not list(store.glob("manifests/*"))


def test_a_file_with_no_header_is_scored_alike_without_its_label_column(tmp_path, store):
    random = np.random.default_rng(0)
    rows = [[int(random.random() < 0.1 + 0.1 * (n % 3)), f"a{n % 3}", f"b{n % 5}"] for n in range(2000)]
    for name, first in ("train", 0), ("test", 1):
        (tmp_path / f"{name}.csv").write_text("".join(",".join(map(str, row[first:])) + "\n" for row in rows))
    run("train", tmp_path / "train.csv", "--no-header", "--label", 1, "--store", store)
    labelled, unlabelled = (run("score", store, tmp_path / f"{name}.csv", "--no-header") for name in ("train", "test"))
    assert labelled.stdout == unlabelled.stdout


def test_a_report_does_not_overwrite_data(log_file):
    before = log_file.read_bytes()
    assert "would overwrite" in refusal("train", log_file, "--label", "click", "--report", log_file)
    assert log_file.read_bytes() == before


def test_nulls_as_databases_write_them_are_missing():
    events = [
        {"y": n % 2, "last": f"2024-01-0{n % 7 + 1} 10:{n % 60:02}:00", "price": f"{n / 7:.2f}"} for n in range(3000)
    ]
    for event in events[::5]:
        event |= {"last": "0000-00-00 00:00:00", "price": "\\N"}
    learner = streamfm.Learner(label="y")
    assert np.isfinite(learner.learn(events)).all()
    assert [field.kind for field in trainer_of(learner).schema.fields] == ["time", "number"]


def test_keys_that_are_data_are_not_listed_as_paths():
    learner = streamfm.Learner(label="y", fields="ad")
    learner.learn(
        [{"y": n % 2, "ad": n % 3, "app": {"v": 1}, "to": {"a.b@example.com": 1, f"id{n}": 1}} for n in range(99)]
    )
    assert sorted(Viewer(run_of(learner)).view()["learned"]["unused_paths"]) == ["app.v", "to.*"]
