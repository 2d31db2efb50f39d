import json

import streamfm
from tests.commands import refusal, run, train


def test_one_line_for_each_event_and_an_empty_one_for_a_rejected_record(log_file, store):
    train(log_file, "--label", "click", "--store", store)
    lines = log_file.read_text().splitlines()
    unlabelled = json.dumps({name: value for name, value in json.loads(lines[1]).items() if name != "click"})
    printed = run("score", store, "-", stdin="\n".join([lines[0], "{oops", unlabelled, *lines[2:]])).stdout.splitlines()
    assert printed.pop(1) == ""
    assert list(map(float, printed)) == streamfm.load(store).score(lines).tolist()


def test_a_repeated_file_is_scored_each_time(log_file, store):
    train(log_file, "--label", "click", "--store", store)
    assert len(run("score", store, log_file, log_file).stdout.splitlines()) == 20_000


def test_a_store_without_a_snapshot_is_named(log_file, store):
    assert f"no snapshot in {store}" in refusal("score", store, log_file)
