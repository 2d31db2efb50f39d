"""`streamfm train`"""

import io
import json
import logging
import os
import time
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import PurePath

import numpy as np
import psutil
from pyarrow.csv import read_csv

from streamfm.cli.console import stop_on_signal
from streamfm.cli.outcome import tell_outcome
from streamfm.errors import StreamfmError
from streamfm.extras import require_torch
from streamfm.joining.pending import with_leftovers
from streamfm.joining.settings import check_join_settings, with_implied_join_settings
from streamfm.learner import Learner
from streamfm.learning.comparison import Comparison
from streamfm.monitoring.progress import Progress
from streamfm.pipeline import load_kernels, train
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Manifest
from streamfm.sources.chunk import Chunk, Source
from streamfm.sources.objects import chunk_in_memory
from streamfm.sources.opening import is_kafka, open_source

log = logging.getLogger(__name__)

_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet"}


def run_training(settings: Settings, as_json: bool) -> None:
    from_kafka = any(map(is_kafka, settings.sources))
    if from_kafka and settings.store is None and not (settings.no_store or settings.compare):
        raise StreamfmError("a stream needs --store DIR to keep what it learns, or --no-store to only evaluate")
    if settings.report:
        from streamfm.dashboard.report import check_report_path, write_report

        check_report_path(settings.report)
    settings = with_implied_join_settings(settings)
    source, clicks = _open_sources(settings)

    with ExitStack() as stack:
        stop = stack.enter_context(stop_on_signal())
        if is_worker := int(os.environ.get("WORLD_SIZE", 1)) > 1:
            require_torch("learning with several workers")
            from streamfm.cli.workers import as_worker, own_sources

            learner: Learner = stack.enter_context(as_worker(settings, stop))
        else:
            learner = stack.enter_context(Comparison(settings) if settings.compare else Learner(settings))
        if learner.is_leader:
            check_join_settings(learner.settings)
            stack.enter_context(dashboard_server(learner, by_default=from_kafka and not settings.until_end))
        if clicks and learner.is_leader:
            learner.settings = _with_leftovers(learner.settings, learner.snapshot)
            source, clicks = _open_sources(learner.settings)
        if is_worker:
            source, clicks = own_sources(learner, _open_sources, stop)
        learner.wants_pair_effects |= bool(settings.report)
        load_kernels(joining=bool(clicks), pair_effects=learner.wants_pair_effects, example=_table_event(settings))
        progress = stack.enter_context(closing(Progress(source.status, learner.summary)))
        startup, started = time.time() - psutil.Process().create_time(), time.monotonic()
        train(source, learner, stop, progress.update, clicks)
        saving = learner.checkpoints.seconds_spent if learner.checkpoints else 0
        learning = time.monotonic() - started - saving

    if not learner.is_leader:
        return
    seconds = {"startup": startup, "learning": learning, "saving": saving}
    summary = learner.summary() | {"stopped": stop.is_set(), "seconds": seconds}
    if not summary["events"] and not (from_kafka or stop.is_set() or learner.state):
        raise StreamfmError(f"there are no events in {', '.join(settings.sources)}")
    tell_outcome(summary, learner.settings, from_pipe=source.status.bytes_total is None and not from_kafka)
    if settings.report:
        write_report(learner, settings.report)
    if as_json:
        print(json.dumps(summary))


def _table_event(settings: Settings) -> Chunk | None:
    """An event to load the kernels with, if every source looks like a table and so JSON needs no reader."""
    if any(_TABLE_SUFFIXES.isdisjoint(PurePath(name).suffixes) for name in settings.sources):
        return None
    table = read_csv(io.BytesIO(b"label,x\n1,a\n"))  # making it from lists would import pandas
    return chunk_in_memory(np.zeros(1, np.uint8), table=table)


def _open_sources(settings: Settings) -> tuple[Source, Source | None]:
    group = None if settings.no_store else settings.store_tag
    source = open_source(settings.sources, settings, group=group)
    if not settings.clicks:
        return source, None
    # A topic that holds both sides has one committed offset, which is the impressions'.
    is_shared = not set(settings.clicks).isdisjoint(settings.sources)
    return source, open_source(settings.clicks, settings, group=None if is_shared else group)


def _with_leftovers(settings: Settings, snapshot: Manifest | None) -> Settings:
    saved = snapshot.saved if snapshot and snapshot.saved.join else None
    sides = {"sources": saved.positions, "clicks": saved.join.positions} if saved and saved.join else {}
    update = {
        side: with_leftovers(getattr(settings, side), saved.settings[side] if saved else (), sides.get(side, {}))
        for side in ("sources", "clicks")
    }
    return settings.model_copy(update=update)


def dashboard_server(learner: Learner, by_default: bool) -> AbstractContextManager[None]:
    settings = learner.settings
    if settings.metrics_port is None and not by_default:
        return nullcontext()
    from streamfm.dashboard.app import DASHBOARD_PORT, dashboard_app
    from streamfm.web.server import listen, serving_in_background, url_of

    listener, learner.wants_pair_effects = listen(settings, settings.metrics_port, DASHBOARD_PORT), True
    log.info("the dashboard is at %s, with metrics under /metrics", url_of(listener))
    return serving_in_background(dashboard_app(learner), listener)
