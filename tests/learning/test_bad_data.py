import json
import stat

import pytest

import streamfm
from streamfm.snapshots.store import Store
from tests.commands import refusal, run, train
from tests.events import ad_lines


def test_rejected_records_go_to_a_private_file_outside_the_store(log_file, store):
    with log_file.open("ab") as file:
        file.write(b'{"site": "private-site"}\n\xff\n')
    log = run("train", log_file, "--label", "click", "--store", store).stderr
    path = type(store)(log.partition("rejected records go to ")[2].splitlines()[0])
    letters = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(letter["position"], letter["reason"], letter["record"]) for letter in letters] == [
        (f"{log_file} line 10001", "missing_label", '{"site": "private-site"}'),
        (f"{log_file} line 10002", "invalid_json", r"\xff"),
    ]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert not path.is_relative_to(store)
    assert "private-site" not in log


def test_the_dead_letter_file_is_capped_and_keeps_the_latest(tmp_path):
    path = tmp_path / "rejected.jsonl"
    path.touch(0o644)
    learner = streamfm.Learner(label="y", fields=["n"], dead_letters=path, dead_letters_size="20KB")
    learner.learn({"y": 1})
    for first in range(0, 5000, 50):
        learner.learn([{"n": n} for n in range(first, first + 50)])
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 20_000
    assert json.loads(path.read_text().splitlines()[-1])["record"] == '{"n":4999}'
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


def test_the_dead_letter_file_may_not_be_in_the_store(store):
    with pytest.raises(streamfm.StreamfmError, match="outside the store"):
        streamfm.Learner(label="y", store=store, dead_letters=store / "sub" / ".." / "rejected")


def test_an_unwritable_dead_letter_file_does_not_stop_learning(caplog):
    learner = streamfm.Learner(label="y", fields=["n"], dead_letters="/dev/null/rejected")
    learner.learn([{"n": 1}, {"n": 1, "y": 1}])
    assert learner.summary()["learned"] == 1
    assert "cannot write rejected records" in caplog.text


@pytest.mark.parametrize("records", [3, 50_000])
def test_a_run_that_rejects_nearly_everything_stops_with_an_example(tmp_path, store, records):
    path = tmp_path / "log.csv"
    path.write_text("outcome,site\n" + "".join(f"{1 if n % 50 == 9 else 'clicked'},s{n}\n" for n in range(records)))
    message = refusal("train", path, "--label", "outcome", "--store", store, "--checkpoint-every", 100)
    assert "its label is not 1, 0" in message
    assert "log.csv line 2 is: clicked,s0" in message
    assert Store(store).names() == []


def test_a_file_of_the_wrong_kind_leaves_a_store_as_it_was(log_file, store, tmp_path):
    train(log_file, "--label", "click", "--store", store)
    names, other = Store(store).names(), tmp_path / "other.jsonl"
    other.write_bytes(ad_lines(500).replace(b'"click"', b'"clicked"'))
    assert "it has no label" in refusal("train", other, "--store", store)
    assert Store(store).names() == names


def test_a_bad_stretch_later_on_does_not_stop_the_run(log_file):
    with log_file.open("ab") as file:
        file.write(b"nonsense\n" * 200_000 + ad_lines(10))
    assert train(log_file, "--label", "click")["learned"] == 10_010


def test_a_run_resumes_inside_a_bad_stretch(log_file, store):
    for more in b"nonsense\n" * 2000, b"nonsense\n" * 4000 + ad_lines(10):
        with log_file.open("ab") as file:
            file.write(more)
        summary = train(log_file, "--label", "click", "--store", store)
    assert (summary["learned"], summary["rejected"]) == (10_010, 6000)


def test_keep_going_gets_past_a_bad_start(log_file):
    log_file.write_bytes(b"nonsense\n" * 3000 + log_file.read_bytes())
    assert "--keep-going" in refusal("train", log_file, "--label", "click")
    assert train(log_file, "--label", "click", "--keep-going")["learned"] == 10_000


def test_events_that_have_none_of_the_fields_stop_the_run(log_file, store, tmp_path):
    train(log_file, "--label", "click", "--store", store)
    (tmp_path / "moved.jsonl").write_text('{"click": 0, "context": {"site": "a"}}\n' * 2000)
    assert "any of the model's fields" in refusal("train", tmp_path / "moved.jsonl", "--store", store)
