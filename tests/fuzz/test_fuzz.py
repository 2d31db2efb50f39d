import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
CRASHING_TARGET = """
import ctypes, pathlib, sys, types
from tests.fuzz.__main__ import fuzz
def check(number):
    return ["fine"] if number != 7 else ctypes.string_at(1, 8)
fuzz(types.SimpleNamespace(generate=lambda rng: [rng.randrange(1000)], check=check), 0, 60, pathlib.Path(sys.argv[1]))
"""


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(("reader", "outcome"), [("json", "records: read"), ("kafka", "read as the library reads it")])
def test_a_few_seconds_of_fuzzing_find_nothing(reader, outcome):
    done = python("-m", "tests.fuzz", reader, "--minutes", 0.05, "--seed", 0)
    assert done.returncode == 0, done.stdout + done.stderr
    assert outcome in done.stdout


def test_the_case_that_crashes_the_process_is_saved(tmp_path):
    assert python("-c", CRASHING_TARGET, tmp_path / "case").returncode < 0
    assert msgspec.msgpack.decode((tmp_path / "case").read_bytes()) == [7]


def test_a_saved_case_can_be_run_again(tmp_path):
    (tmp_path / "case").write_bytes(msgspec.msgpack.encode([0, b"not a record batch"]))
    assert "1 refused" in python("-m", "tests.fuzz", "kafka", "--replay", tmp_path / "case").stdout
