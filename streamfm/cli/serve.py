"""`streamfm serve`"""

import logging

from streamfm.cli.console import stop_on_signal
from streamfm.serving.app import scoring_app
from streamfm.serving.http import listen, server_for, url_of
from streamfm.serving.scorer import Scorer
from streamfm.settings import Settings
from streamfm.snapshots.store import Store

log = logging.getLogger(__name__)

DEFAULT_PORT = 8400


def run_server(settings: Settings) -> None:
    assert settings.store is not None
    store = Store(settings.store)
    if not store.names():
        log.info("waiting for the first snapshot in %s", store)
    listener = listen(settings, DEFAULT_PORT if settings.port is None else settings.port)
    scorer = Scorer(store)
    app = scoring_app(scorer, settings)
    scorer.follow()
    # Uvicorn raises the signal again once it has shut down, and this takes it.
    with stop_on_signal():
        log.info("listening on %s", url_of(listener))
        server_for(app).run([listener])
