"""Each interface honours a setting or refuses it."""

import pytest

import streamfm
import streamfm.torch
from streamfm.settings import SETTINGS
from tests.commands import run

EVENTS = [{"click": n % 2, "site": n % 3} for n in range(10)]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("compare", True),
        ("report", "r.html"),
        ("sources", "a.csv"),
        ("format", "csv"),
        ("metrics_port", 0),
        ("token", "hush"),
    ],
)
def test_a_learner_refuses_what_only_the_command_line_does(name, value, store):
    with pytest.raises(streamfm.StreamfmError, match=f"cannot honour the setting {name}:") as refusal:
        streamfm.Learner(label="click", store=store, **{name: value})
    assert "hush" not in str(refusal.value)
    assert not store.exists()


def test_a_default_may_always_be_given():
    assert len(streamfm.Learner(label="click", compare=False, report=None, host="127.0.0.1").learn(EVENTS)) == 10


def test_datasets_and_snapshots_refuse_what_they_would_ignore(store):
    with streamfm.Learner(label="click", store=store) as learner:
        learner.learn(EVENTS)
    for refused in (
        lambda: streamfm.torch.EventDataset(EVENTS, label="click", report="r.html"),
        lambda: streamfm.torch.load(store, report="r.html"),
        lambda: streamfm.torch.load(store).dataset(EVENTS, report="r.html"),
    ):
        with pytest.raises(streamfm.StreamfmError, match="cannot honour the setting report"):
            refused()


def test_a_learner_has_only_its_documented_members():
    public = {name for name in dir(streamfm.Learner(label="click")) if not name.startswith("_")}
    assert public == {"learn", "score", "summary", "checkpoint", "publish", "close"}


def test_help_lists_the_common_flags_first_and_the_rest_by_group():
    _, *sections = run("train", "--help").stdout.split(":\n  --")
    assert sections[0].startswith("label")
    assert "--store" in sections[0]
    assert len(sections) == 1 + len({setting.title for setting in SETTINGS.values()})
