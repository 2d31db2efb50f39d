"""Runs a command on chosen cores, and measures its wall time and peak memory. Linux only."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple


class Run(NamedTuple):
    output: str
    wall_seconds: float
    peak_bytes: int


def last_cores(count: int = 1) -> list[int]:
    """The cores to pin to. The first ones tend to take the interrupts."""
    return sorted(os.sched_getaffinity(0))[-count:]


def run_pinned(command: Sequence[str | Path], cores: Iterable[int] | None = None) -> Run:
    """Runs the command to its end, on one core by default. A failure ends the benchmark with its output."""
    # Linux starts a child's peak memory at its parent's, so a small process stands in as the parent.
    launcher = [sys.executable, "-I", __file__, ",".join(map(str, cores or last_cores()))]
    launched = subprocess.run([*launcher, *command], stdout=subprocess.PIPE, check=False)
    if launched.returncode:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return Run(*json.loads(launched.stdout))


def load_into_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass


def _launch(cores: str, *command: str) -> None:
    os.sched_setaffinity(0, map(int, cores.split(",")))
    started = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    wall_seconds = time.perf_counter() - started
    if process.returncode:
        raise SystemExit(f"{process.stdout[-2000:]}{process.stderr[-2000:]}exit status {process.returncode}")
    peak_kibibytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(json.dumps(Run(process.stdout, wall_seconds, peak_kibibytes * 1024)))


if __name__ == "__main__":
    _launch(*sys.argv[1:])
