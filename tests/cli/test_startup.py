import subprocess
import sys

import pytest

from streamfm.cli.commands import app
from streamfm.cli.layers import layered
from streamfm.errors import StreamfmError
from tests.commands import COMMAND, refusal


def every_command(command, words=()):
    yield words
    for name, inner in getattr(command, "commands", {}).items():
        yield from every_command(inner, (*words, name))


def imported_by(*arguments):
    """The standard output, and the packages that were imported."""
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


@pytest.mark.parametrize("words", list(every_command(app)), ids=" ".join)
def test_help_imports_nothing_large(words):
    output, packages = imported_by(*words, "--help")
    assert output.startswith(" ".join(["Usage: streamfm", *words]))
    assert packages & {"click", "numba", "numpy", "pyarrow"} == {"click"}


@pytest.mark.parametrize(("name", "text"), [("a.jsonl", '{"click":1,"site":"a"}\n'), ("a.csv", "click,site\n1,a\n")])
def test_training_on_a_file_imports_nothing_that_it_does_not_use(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    _, packages = imported_by("train", tmp_path / name, "--label", "click", "--store", tmp_path / "store")
    assert packages & {"numba", "boto3", "kafka", "pandas", "rich", "starlette", "torch", "uvicorn"} == {"numba"}


def test_serve_needs_a_store_from_somewhere(tmp_path):
    assert "name the store" in refusal("serve")
    (tmp_path / "streamfm.toml").write_text('store = "/dev/null/store"')
    assert "/dev/null/store" in refusal("serve", "--config", tmp_path / "streamfm.toml", "--port", 0)


def test_a_variable_can_give_one_entry_of_a_table(monkeypatch):
    monkeypatch.setenv("STREAMFM_KAFKA__CLIENT_ID", "Ours")
    monkeypatch.setenv("STREAMFM_FIELDS__PRICE__KIND", "number")
    settings = layered({"kafka": ["client_rack=a"]})
    assert settings.sources.kafka == {"client_id": "Ours", "client_rack": "a"}
    assert settings.events.fields["price"].kind == "number"
    monkeypatch.setenv("STREAMFM_FIELDS", "site")
    with pytest.raises(StreamfmError, match="STREAMFM_FIELDS__PRICE__KIND"):
        layered({})


@pytest.mark.parametrize("flags", [{}, {"kafka": ["client_id=a"]}], ids=["alone", "with a flag"])
def test_kafka_options_that_are_not_a_table_are_refused_and_not_shown(monkeypatch, flags):
    monkeypatch.setenv("STREAMFM_KAFKA", '{"security_protocol": "SASL_SSL", "sasl_plain_password": "hunter2"}')
    with pytest.raises(StreamfmError, match="STREAMFM_KAFKA__KEY") as refused:
        layered(flags)
    assert "hunter2" not in str(refused.value)


def test_a_variables_name_may_be_in_lower_case(monkeypatch):
    monkeypatch.setenv("streamfm_token", "open-sesame")
    assert layered({}).http.token.get_secret_value() == "open-sesame"
