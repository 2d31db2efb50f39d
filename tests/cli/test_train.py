import gzip
import json
import os
import pty
import signal
import subprocess
import termios

import numpy as np
import pytest
import zstandard

import streamfm
from streamfm.snapshots.store import Store
from tests.commands import COMMAND, eventually, metric, refusal, run, running, train
from tests.events import ad_lines, log_loss


def test_kuairand_from_its_file(datasets):
    flags = ["--label", "is_click", "--ignore", "time_ms,date", "--number", "duration_ms"]
    summary = train(datasets / "kuairand.csv.gz", *flags)
    assert (summary["events"], summary["learned"], summary["rejected"]) == (228_329, 228_329, 0)
    assert summary["logloss"] <= 0.590


def test_the_summary_matches_the_scores(log_file):
    done = run("train", log_file, "--label", "click", "--json")
    summary = json.loads(done.stdout)
    assert "only evaluated" in done.stderr
    assert "device.os" in done.stderr

    scores = streamfm.Learner(label="click").learn(log_file.read_bytes())
    clicks = np.array([json.loads(line)["click"] for line in log_file.read_text().splitlines()], bool)
    assert summary["logloss"] == pytest.approx(log_loss(clicks, scores))
    assert summary["calibration"] == pytest.approx(scores.sum() / clicks.sum())
    assert summary["auc"] == pytest.approx((scores[clicks, None] > scores[~clicks]).mean(), abs=1e-4)


def test_gzip_zstd_globs_and_standard_input_give_one_model(log_file, tmp_path):
    lines = log_file.read_bytes().splitlines(keepends=True)
    (tmp_path / "part1.jsonl.gz").write_bytes(gzip.compress(b"".join(lines[:3000])))
    (tmp_path / "part2.jsonl.zst").write_bytes(zstandard.compress(b"".join(lines[3000:])))
    expected = train(log_file, "--label", "click")["logloss"]
    assert train(tmp_path / "part*", "--label", "click")["logloss"] == expected
    assert train("-", "--label", "click", stdin=log_file.read_text())["logloss"] == expected


def test_bad_records_are_counted_by_reason_and_the_first_is_named(log_file):
    with log_file.open("ab") as file:
        file.write(b'{"click": 1\n[]\n{"site": "a"}\n{"click": "maybe"}\n{\n' + ad_lines(5))
    done = run("train", log_file, "--label", "click", "--json")
    summary = json.loads(done.stdout)
    assert (summary["events"], summary["learned"]) == (10_010, 10_005)
    assert summary["rejected_by_reason"] == {
        "invalid_json": 2,
        "not_an_object": 1,
        "missing_label": 1,
        "unknown_label": 1,
    }
    assert "clicks.jsonl line 10001" in done.stderr
    assert "line 10005" not in done.stderr


def test_checkpoints_by_count_fall_on_the_count_and_a_grown_file_continues(log_file, store):
    train(log_file, "--label", "click", "--store", store, "--checkpoint-every", 3001)
    snapshots = Store(store)
    assert [snapshots.manifest(name).learned for name in snapshots.names()][-3:] == [6002, 9003, 10_000]

    names = snapshots.names()
    assert train(log_file, "--store", store)["learned"] == 10_000
    assert snapshots.names() == names
    with log_file.open("ab") as file:
        file.write(ad_lines(500, seed=1))
    resumed = train(log_file, "--store", store)
    assert resumed["learned"] == 10_500
    assert resumed["logloss"] == train(log_file, "--label", "click")["logloss"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_stream_with_a_checkpoint(store, stop):
    with running("train", "-", "--label", "click", "--store", store, "--metrics-port", 0, "--json") as learner:
        learner.process.stdin.write(ad_lines(3000).decode() + "nonsense\n")
        learner.process.stdin.flush()
        eventually(lambda: metric(learner.url, "streamfm_rejected_records_total", reason="invalid_json") == 1)
        assert metric(learner.url, "streamfm_learned_events_total") == 3000
        assert 0.2 < metric(learner.url, "streamfm_logloss") < 0.5
        assert Store(store).names() == []
        summary = json.loads(learner.stop(stop))
    assert (summary["learned"], summary["stopped"]) == (3000, True)
    assert Store(store).manifest(summary["snapshot"]).learned == 3000


@pytest.mark.slow
def test_a_quiet_stream_is_checkpointed_by_time_and_reports_its_status(store):
    with running("train", "-", "--label", "click", "--store", store, "--checkpoint-every", "1s") as learner:
        learner.process.stdin.write(ad_lines(150).decode())
        learner.process.stdin.flush()
        learner.wait_for(r"150 learned, 0 rejected, progressive log loss .* events/s")
        assert [Store(store).manifest(name).learned for name in Store(store).names()] == [150]
        assert "from only 150 records" in learner.log


def test_a_terminal_gets_a_progress_bar(log_file):
    reading, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    subprocess.run([*COMMAND, "train", log_file, "--label", "click"], stderr=terminal, check=True)
    assert "%|" in os.read(reading, 1 << 16).decode()


def test_flags_override_variables_which_override_the_file(log_file, store, tmp_path):
    config = tmp_path / "streamfm.toml"
    config.write_text(f"""
        sources = ["{log_file}"]
        label = "click"
        model = "lr"
        k = 2
        [fields]
        site = "category"
        visits = {{ path = "user.visits", kind = "number" }}
    """)
    summary = train("--config", config, "--store", store, "--k", 7, env={"STREAMFM_MODEL": "fm", "STREAMFM_K": "3"})
    manifest = Store(store).manifest(summary["snapshot"])
    assert (manifest.shape.model, manifest.shape.k) == ("fm", 7)
    assert [(field.name, field.kind) for field in manifest.schema.fields] == [
        ("site", "category"),
        ("visits", "number"),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "name the label with --label"),
        ("--label clik", "did you mean 'click'"),
        ("--label click --ignore stie", "did you mean 'site'"),
        ("--label click --model deep", "model"),
        ("--label click --k 0", "k"),
        ("--label click --memory lots", "memory"),
        ("--label click --memory 4000TiB", "lower --memory"),
        ("--label click --checkpoint-every soon", "a count of records"),
        ("--label click --config missing.toml", "missing.toml"),
        ("--label click --store /dev/null/store", "cannot open the store"),
        ("--label click missing.csv", "there is no file missing.csv"),
    ],
)
def test_a_wrong_setting_gives_one_clear_line(log_file, flags, message):
    assert message in refusal("train", log_file, *flags.split())


def test_an_unknown_key_suggests_the_nearest(log_file, tmp_path):
    (tmp_path / "streamfm.toml").write_text('memmory = "1GiB"')
    assert "did you mean 'memory'?" in refusal("train", log_file, "--config", tmp_path / "streamfm.toml")


def test_stray_variables_do_no_harm(log_file):
    env = {"STREAMFM_PORT": "tcp://127.0.0.1:80", "STREAMFM_MEMROY": "1MiB"}
    assert "did you mean STREAMFM_MEMORY?" in run("train", log_file, "--label", "click", env=env).stderr


def test_kafka_needs_a_store_or_an_opt_out():
    assert "--no-store" in refusal("train", "kafka://127.0.0.1:1/clicks", "--label", "click")


def test_text_from_events_cannot_forge_a_log_line(tmp_path):
    (tmp_path / "clicks.jsonl").write_text(json.dumps({"y": 1, "a\nerror: forged\x1b[2J": 1}))
    log = run("train", tmp_path / "clicks.jsonl", "--label", "y").stderr
    assert r"a\nerror: forged\x1b[2J" in log
