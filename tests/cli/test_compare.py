import json

import pytest

import streamfm
from tests.commands import refusal, run, train
from tests.internals import trainer_of


def test_each_model_gets_what_it_would_on_its_own(log_file):
    done = run("train", "-", "--label", "click", "--compare", "--json", stdin=log_file.read_text())
    *lines, summary = done.stdout.splitlines()
    table, results = lines[: lines.index("")], json.loads(summary)["models"]
    assert [line.split()[0] for line in table[1:]] == ["LR", "POLY2", "FM", "FFM"]
    for result, line in zip(results, table[1:], strict=True):
        alone = streamfm.Learner(label="click", model=result["model"])
        alone.learn(log_file.read_bytes())
        assert (result["logloss"], result["auc"]) == (alone.summary()["logloss"], alone.summary()["auc"])
        assert f"{result['logloss']:.4f}" in line
        held = sum(tensor.nbytes for piece in trainer_of(alone).model.export(0) for tensor in piece.values())
        assert result["bytes"] == pytest.approx(held, rel=0.01)


def test_each_model_gets_the_settings_that_the_format_implies(tmp_path):
    path = tmp_path / "log.svm"
    path.write_text("".join(f"{int(n % 3 == 0)} {n % 3}:1 {5 + n % 7}:1\n" for n in range(3000)))
    assert train(path, "--compare")["models"][0]["logloss"] == train(path, "--model", "lr")["logloss"]


def test_it_keeps_nothing(log_file, store):
    assert "only evaluates" in refusal("train", log_file, "--label", "click", "--compare", "--store", store)
