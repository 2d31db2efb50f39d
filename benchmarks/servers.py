"""Starts the processes that a benchmark talks to over loopback."""

import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

Found = TypeVar("Found")

_START_SECONDS = 120  # enough to compile the kernels


class Server(NamedTuple):
    url: str
    pid: int


def fetch(url: str, body: bytes | None = None) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, body, _START_SECONDS) as reply:
        return reply.read()


def wait_for(find: Callable[[], Found | None], what: str) -> Found:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := find():
                return found
        time.sleep(0.1)
    raise SystemExit(f"gave up waiting for {what}")


def wait_until_ready(server: Server) -> None:
    wait_for(lambda: fetch(f"{server.url}/readyz"), "a server to be ready")


@contextmanager
def started(module: str, *arguments: object, cores: Iterable[int] = ()) -> Iterator[Server]:
    """Runs a Python module that logs its address."""
    pinning = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
    command = [*pinning, sys.executable, "-m", module, *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("STREAMFM_")}
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log, env=environment) as process:

        def address() -> re.Match[str] | None:
            if process.poll() is not None:
                raise SystemExit(f"{module} ended:\n{Path(log.name).read_text()}")
            return re.search(r"http://127\.0\.0\.1:\d+", Path(log.name).read_text())

        try:
            yield Server(wait_for(address, module)[0], process.pid)
        finally:
            process.terminate()
