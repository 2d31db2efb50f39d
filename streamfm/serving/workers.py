"""Several scoring processes on one port, under uvicorn's supervisor."""

import multiprocessing
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial

import uvicorn
from prometheus_client.multiprocess import mark_process_dead
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from streamfm.errors import StreamfmError
from streamfm.serving.app import scoring_app
from streamfm.serving.metrics import ScorerMetrics
from streamfm.serving.scorer import Scorer
from streamfm.settings import HttpSettings
from streamfm.web.server import server_config

_UPDATE_SECONDS = 0.25
_HUNG_SECONDS = 60  # this must cover a new worker's imports on a busy machine


class _Supervisor(Multiprocess):
    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config, [listener])
        self.was_told_to_stop = False
        self._seen = set[int | None]()

    def keep_subprocess_alive(self) -> None:
        self.was_told_to_stop = self.should_exit.is_set()
        for process in self.processes:
            self._seen.add(process.pid)
            process.child_conn.close()  # or a worker that dies during a health check would seem only to hang
        super().keep_subprocess_alive()
        for pid in self._seen - {process.pid for process in self.processes}:
            mark_process_dead(pid)  # type: ignore[no-untyped-call]
            self._seen.remove(pid)

    def terminate_all(self) -> None:
        # Or new connections would queue, unanswered, for as long as the workers drain.
        self.sockets[0].close()
        super().terminate_all()


def supervise(start_scorer: Callable[[], Scorer], settings: HttpSettings, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM. Each worker gets `start_scorer` and the settings through a pipe."""
    with tempfile.TemporaryDirectory(prefix="streamfm-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # prometheus-client reads it on import
        app = partial(_worker_app, start_scorer, settings, folder)
        config = server_config(app, factory=True, workers=settings.workers, timeout_worker_healthcheck=_HUNG_SECONDS)
        supervisor = _Supervisor(config, listener)
        supervisor.run()
    if not supervisor.was_told_to_stop:
        raise StreamfmError("a worker could not start")


def _worker_app(start_scorer: Callable[[], Scorer], settings: HttpSettings, folder: str) -> ASGIApp:
    # Uvicorn only notes a SIGTERM until it has the app, and there is no request to finish yet.
    uvicorns_handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    scorer = start_scorer()
    metrics = ScorerMetrics(scorer, folder)
    threading.Thread(
        target=_report_until_orphaned, args=(metrics, folder), name="streamfm-metrics", daemon=True
    ).start()
    app = scoring_app(scorer, settings, metrics)
    # Leave the connections to workers that can score. If none can, take them, so that liveness answers.
    while scorer.version is None and metrics.workers("ready"):
        time.sleep(_UPDATE_SECONDS)
    metrics.is_accepting = True
    metrics.update()
    signal.signal(signal.SIGTERM, uvicorns_handler)
    return app


def _report_until_orphaned(metrics: ScorerMetrics, folder: str) -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    while supervisor.is_alive():
        metrics.update()
        supervisor.join(_UPDATE_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)
    os.kill(os.getpid(), signal.SIGTERM)
