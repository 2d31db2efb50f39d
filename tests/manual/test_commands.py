"""Each page's commands run in order, in a folder that has the files which they name."""

import gzip
import json
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from streamfm.cli.commands import app
from streamfm.cli.layers import layered
from streamfm.settings import SETTINGS
from tests.commands import run, running, when_ready
from tests.manual.pages import PAGES, blocks

SHOWN = [
    {"click": int(n % 3 == 0 and n % 7 < 4), "id": n, "ts": 1_772_370_000 + n, "site": f"s{n % 3}", "user.id": n % 5}
    for n in range(2000)
]
CLICKED = [{"id": each["id"], "ts": each["ts"] + 5} for each in SHOWN if each["click"]]


def as_json(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def as_csv(events, separator=",", header=True):
    rows = [list(events[0])] * header + [event.values() for event in events]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views = [{name: each[name] for name in ("id", "ts", "site")} for each in SHOWN]
    calls = [each | {"type": "view"} for each in views] + [each | {"type": "click"} for each in CLICKED]
    texts = {
        "clicks.jsonl new.jsonl logs/march/1.jsonl.gz": as_json(SHOWN),
        "clicks.csv clicks.csv.gz": as_csv(SHOWN),
        "criteo.tsv.gz": as_csv(SHOWN, "\t", header=False),
        "shown.csv": as_csv(views),
        "clicked.csv": as_csv(CLICKED),
        "events.jsonl": as_json(sorted(calls, key=lambda call: call["ts"])),
        "day1.vw.gz day2.vw": "".join(f"{each['click']} |site {each['site']}\n" for each in SHOWN),
    }
    for names, text in texts.items():
        for path in map(Path, names.split()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())


def commands_of(page):
    lines = "".join(blocks(page, "sh|")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines if re.match(r"curl |(.*(\||-m) )?streamfm ", line)]


def parse(arguments):
    """Raises unless the command and its flags exist, and their values are valid settings."""
    command = app
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    given = command.make_context("streamfm", arguments).params
    layered({name: value for name, value in given.items() if name in SETTINGS})


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.name)
def test_commands_run_or_parse_if_they_need_kafka_or_s3(page, folder):
    with ExitStack() as servers:
        url = None
        for words in commands_of(page):
            if words[0] == "curl":
                _, address, _, body = words
                assert httpx.post(address.replace("localhost:8400", url), content=body).json()["scores"]
                continue
            start = words.index("streamfm")
            before, arguments = words[:start], words[start + 1 :]
            if any("://" in argument for argument in arguments):
                parse(arguments)
            elif arguments[0] == "serve":
                url = when_ready(servers.enter_context(running(*arguments, "--port", 0)))
            elif ">" in arguments:
                Path(arguments[-1]).write_text(run(*arguments[:-2]).stdout)
            else:
                run(*arguments, stdin=subprocess.check_output(before[:-1], text=True) if before else None)


def test_commands_within_sentences_parse():
    commands = [command for page in PAGES for command in re.findall(r"`streamfm ([^`]+)`", page.read_text())]
    assert commands
    for command in commands:
        parse(shlex.split(command))
