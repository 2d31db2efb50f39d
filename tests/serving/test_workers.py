"""The supervisor's view of a worker's health."""

import os
import signal
import subprocess
import sys

from streamfm.serving import workers
from tests.commands import eventually


def test_a_worker_that_hangs_is_unhealthy_until_it_goes_on(monkeypatch):
    monkeypatch.setattr(workers, "_HUNG_SECONDS", 1)
    worker = workers._Worker(workers._send_heartbeats)
    try:
        os.kill(worker.process.pid, signal.SIGSTOP)
        assert [worker.is_healthy() for _ in range(4)] == [True, True, True, False]
        os.kill(worker.process.pid, signal.SIGCONT)
        eventually(worker.is_healthy)
    finally:
        worker.process.kill()
        worker.process.join()
    assert not worker.is_healthy()


def test_a_worker_that_cannot_start_ends_the_server():
    code = """
import functools, socket
from streamfm.serving.workers import supervise
from streamfm.settings import Settings
supervise(functools.partial(int, "no scorer"), Settings.of({"workers": 2}).http, socket.socket())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert "no scorer" in done.stderr
    assert done.stderr.endswith("a worker could not start\n")
