"""Several scoring processes on one port, and the supervisor that replaces those that die or hang."""

import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from socket import socket
from threading import Thread

from prometheus_client.multiprocess import mark_process_dead

from streamfm.errors import StreamfmError
from streamfm.serving.app import scoring_app
from streamfm.serving.metrics import ScorerMetrics
from streamfm.serving.scorer import Scorer
from streamfm.settings import HttpSettings
from streamfm.web.server import server_for

_TICK_SECONDS = 0.25
_COULD_NOT_START = 3  # an exit code, as in uvicorn
_HUNG_SECONDS = 60  # this must cover a new worker's imports on a busy machine


class _Worker:
    """The supervisor's handle on one scoring process and its heartbeats."""

    def __init__(self, serve: Callable[[Connection], None]) -> None:
        self._heartbeats, sender = multiprocessing.Pipe(duplex=False)
        self._silent_ticks = 0  # and not the clock, which runs on while a whole container is paused
        self.process = multiprocessing.get_context("spawn").Process(target=serve, args=[sender])
        with sender:
            self.process.start()

    def is_healthy(self) -> bool:
        """To be asked once a tick."""
        self._silent_ticks += 1
        with suppress(EOFError):
            while self._heartbeats.poll():
                self._heartbeats.recv_bytes()
                self._silent_ticks = 0
        return self.process.is_alive() and self._silent_ticks * _TICK_SECONDS < _HUNG_SECONDS


def supervise(start_scorer: Callable[[], Scorer], settings: HttpSettings, listener: socket) -> None:
    """Serve until SIGINT or SIGTERM. Each worker gets `start_scorer` and the settings through a pipe."""
    stop_signals: list[int] = []
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: stop_signals.append(number))
    with tempfile.TemporaryDirectory(prefix="streamfm-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # prometheus-client reads it on import
        serve = partial(_serve, start_scorer, settings, listener, folder)
        workers: list[_Worker] = []
        try:
            while not stop_signals:
                while len(workers) < settings.workers:
                    workers.append(_Worker(serve))
                time.sleep(_TICK_SECONDS)
                for worker in [worker for worker in workers if not worker.is_healthy()]:
                    if worker.process.exitcode == _COULD_NOT_START:
                        raise StreamfmError("a worker could not start")
                    worker.process.kill()
                    worker.process.join()
                    mark_process_dead(worker.process.pid, folder)  # type: ignore[no-untyped-call]
                    workers.remove(worker)
        finally:
            listener.close()  # or new connections would queue, unanswered, for as long as the workers drain
            for worker in workers:
                worker.process.terminate()
            for worker in workers:
                worker.process.join()


def _serve(
    start_scorer: Callable[[], Scorer], settings: HttpSettings, listener: socket, folder: str, heartbeats: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback; uvicorn takes over once there are requests to finish
    Thread(target=_send_heartbeats, args=[heartbeats], name="streamfm-heartbeats", daemon=True).start()
    try:
        scorer = start_scorer()
        metrics = ScorerMetrics(scorer, folder)
        app = scoring_app(scorer, settings, metrics)
    except Exception:
        traceback.print_exc()
        sys.exit(_COULD_NOT_START)
    Thread(target=_report_until_orphaned, args=(metrics, folder), name="streamfm-metrics", daemon=True).start()
    # Leave the connections to workers that can score. If none can, take them, so that liveness answers.
    while scorer.loaded is None and metrics.workers("ready"):
        time.sleep(_TICK_SECONDS)
    metrics.is_accepting = True
    metrics.update()
    server_for(app).run([listener])


def _send_heartbeats(heartbeats: Connection) -> None:
    with suppress(BrokenPipeError):
        while True:
            heartbeats.send_bytes(b"")
            time.sleep(_TICK_SECONDS)


def _report_until_orphaned(metrics: ScorerMetrics, folder: str) -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    while supervisor.is_alive():
        metrics.update()
        supervisor.join(_TICK_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)
    os.kill(os.getpid(), signal.SIGTERM)
