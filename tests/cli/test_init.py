import json
import re
import tomllib

import numpy as np
import pandas as pd
import pytest

from streamfm import Learner
from streamfm.cli.init import run_init
from streamfm.errors import StreamfmError
from streamfm.settings import Settings
from tests.commands import refusal, run, train
from tests.events import ad_lines
from tests.internals import trainer_of


@pytest.fixture
def init(capfd):
    def printed(source, **settings):
        run_init(Settings.of({"sources": [str(source)]} | settings))
        text = capfd.readouterr().out
        return text, Settings.of(tomllib.loads(text))

    return printed


@pytest.fixture
def shop():
    rng, rows = np.random.default_rng(0), np.arange(5000)
    columns = {
        "row": rows,
        "is_new": rng.random(5000) < 0.4,
        "opened": rng.random(5000) < 0.05,
        "visits": rng.geometric(0.03, 5000),
        "city": np.where(rows % 4, [f"private{row % 9}" for row in rows], None),
        "at": 1_700_000_000 + 5 * rows,
    }
    return pd.DataFrame(columns)


def saved(frame, folder):
    frame.to_csv(folder / "log.csv", index=False)
    return folder / "log.csv"


def test_the_config_trains_the_same_model_as_no_config(shop, tmp_path):
    log = saved(shop, tmp_path)
    (tmp_path / "streamfm.toml").write_text(run("init", log, "--model", "fm").stdout)
    configured, bare = train("--config", tmp_path / "streamfm.toml"), train(log, "--label", "opened", "--model", "fm")
    assert (configured["learned"], configured["logloss"]) == (5000, bare["logloss"])


def test_each_field_is_described_and_no_value_is_shown(shop, tmp_path, init):
    text, settings = init(saved(shop.assign(cost=shop.opened * shop.visits), tmp_path))
    kinds = {name: field.kind for name, field in settings["fields"].items()}
    assert kinds == {"at": "time", "city": "category", "is_new": "category", "visits": "number"}
    assert (settings["label"], settings["ignore"], settings["slices"]) == (
        "opened",
        ("row", "cost"),
        ("city", "is_new"),
    )
    assert re.search(r'city = "category" +# 9 distinct, 25% missing', text)
    assert all(part in text for part in ('"row": a per-event id', '"cost": gives the label away', '"is_new" (40'))
    assert "private" not in text


def test_a_click_in_a_thousand_is_found(tmp_path, init):
    rows = np.arange(50_000)
    frame = pd.DataFrame({"site": rows % 9, "zero": 0, "hit": (rows % 997 == 5).astype(int), "flag": rows % 2, "n": 7})
    assert init(saved(frame, tmp_path))[1]["label"] == "hit"


def test_impressions_get_the_outline_of_a_join(shop, tmp_path, init):
    text, settings = init(saved(shop.drop(columns=["opened", "is_new"]), tmp_path))
    assert settings["label"] is None
    uncommented = re.sub(r"^# (?=(clicks|join_on|window|time) = )", "", text, flags=re.MULTILINE)
    joined = Settings.of(tomllib.loads(uncommented))
    assert (joined["join_on"], joined["time"], "row" in joined["fields"]) == (("row",), "at", False)


def test_odd_names_stay_text(tmp_path, init):
    names = ['a"b', "a\nstore = 'x'", "a.b", "a,b", "back\\", "#", "[fields]", "\x1b[0m\x7f", "\u2028é😀", " x ", ""]
    label, number = 'y"\n[z]', 'n\r\n"'
    rows = [dict.fromkeys(names, row % 5) | {label: row % 7 == 0, number: row} for row in range(1500)]
    log = tmp_path / 'odd "log"\n.jsonl'
    log.write_text("".join(json.dumps(row) + "\n" for row in rows))
    text, settings = init(log)
    assert (sorted(settings["fields"]), settings["label"], settings["ignore"]) == (sorted(names), label, (number,))
    assert settings.given == {"sources", "label", "ignore", "slices", "fields"}
    assert settings["sources"] == (str(log),)
    assert text.replace("\n", "").isprintable()


def test_settings_are_copied_and_secrets_are_not(log_file, init):
    secrets = {"kafka": {"sasl_plain_password": "hush"}, "token": "hush", "schema_registry": "http://me:hush@registry"}
    given = {"where": "device.type=phone", "ignore": "site", "value": "position", "k": 2, "memory": "8MiB"}
    text, settings = init(log_file, schema_registry_auth="me:hush", **secrets, **given)
    assert "hush" not in text
    assert (settings["where"], settings["ignore"], settings["k"]) == ({"device.type": ("phone",)}, ("site",), 2)
    assert (settings["memory"], settings["fields"]["position"].kind) == (8 << 20, "value")
    with pytest.raises(StreamfmError, match="takes no user, password"):
        init(log_file, clicks="kafka://me:hush@localhost/clicks")


def test_a_config_that_is_given_again_stays_the_same(log_file, init):
    _, first = init(log_file)
    assert init(log_file, **first.as_json(first.given))[1] == first


def test_the_estimate_of_rows_is_near_the_truth(tmp_path, init):
    lines = ad_lines(400_000)
    (tmp_path / "log.jsonl").write_bytes(lines)
    text, _ = init(tmp_path / "log.jsonl", model="lr")
    events, rows = re.search(r"all, about ([\d,]+) events: about ([\d,]+) rows", text).groups()
    learner = Learner(label="click", model="lr")
    learner.learn(lines)
    assert int(events.replace(",", "")) == pytest.approx(400_000, rel=0.1)
    assert 0.95 < int(rows.replace(",", "")) / trainer_of(learner).model.table.rows < 1.3


def test_standard_input_and_faults(log_file, tmp_path):
    assert tomllib.loads(run("init", "-", stdin=log_file.read_text()).stdout)["label"] == "click"
    assert "did you mean 'click'" in refusal("init", log_file, "--label", "clik")


def test_an_empty_source_is_named(tmp_path, init):
    (tmp_path / "empty.jsonl").touch()
    with pytest.raises(StreamfmError, match="there are no events"):
        init(tmp_path / "empty.jsonl")


def test_namespaces_become_fields(tmp_path, init):
    (tmp_path / "log.vw").write_text("1 |user a b |ad c:0.5\n-1 2 |user a\n" * 10)
    text, settings = init(tmp_path / "log.vw")
    assert {name: field.kind for name, field in settings["fields"].items()} == {"ad": "tokens", "user": "tokens"}
    assert re.search(r'ad = "tokens" +# 1 distinct, 50% missing', text)
