"""The supervisor's view of a worker's health."""

import os
import signal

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
