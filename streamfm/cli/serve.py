"""`streamfm serve`"""

import gc
import logging
from contextlib import closing
from functools import partial

from streamfm.cli.console import log_to_stderr, stop_on_signal
from streamfm.errors import StreamfmError
from streamfm.serving.app import scoring_app
from streamfm.serving.scorer import Scorer
from streamfm.serving.workers import supervise
from streamfm.settings import HttpSettings
from streamfm.snapshots.store import Store
from streamfm.web.server import listen, server_for, url_of

log = logging.getLogger(__name__)

DEFAULT_PORT = 8400


def run_server(location: str | None, settings: HttpSettings) -> None:
    if location is None:
        raise StreamfmError("name the store to serve: `streamfm serve DIR`, or `store` in the settings")
    store = Store(location)
    if not store.names():
        log.info("waiting for the first snapshot in %s", store)
    with listen(settings, DEFAULT_PORT if settings.port is None else settings.port) as listener:
        log.info("listening on %s", url_of(listener))
        if settings.workers > 1:
            supervise(partial(_start_scorer, location), settings, listener)
            return
        # Uvicorn raises the signal again once it has shut down, and this takes it.
        with stop_on_signal() as stop, closing(_start_scorer(location)) as scorer:
            server = server_for(scoring_app(scorer, settings))
            if not stop.is_set():
                server.run([listener])


def _start_scorer(location: str) -> Scorer:
    log_to_stderr()  # a worker starts with no logging set up
    scorer = Scorer(Store(location))
    # A full collection over all of Numba's objects would stall every request in flight.
    scorer.follow(when_warm=gc.freeze)
    return scorer
