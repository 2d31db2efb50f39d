"""`streamfm train`"""

import io
import json
import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import PurePath

import numpy as np
import psutil
from pyarrow.csv import read_csv

from streamfm.cli.console import stop_on_signal
from streamfm.cli.outcome import tell_outcome
from streamfm.errors import StreamfmError, require_torch
from streamfm.monitoring.progress import Progress
from streamfm.pipeline import train
from streamfm.pipeline.engines import load_kernels
from streamfm.pipeline.holdout import evaluate_holdout, without_holdout
from streamfm.pipeline.resolving import open_sources, with_implied_join
from streamfm.pipeline.run import Run
from streamfm.settings import Settings
from streamfm.sources.chunk import Chunk
from streamfm.sources.objects import chunk_in_memory
from streamfm.sources.opening import is_kafka

log = logging.getLogger(__name__)

_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet"}


def run_training(given: Settings, as_json: bool) -> None:
    given, report = with_implied_join(given), given.monitoring.report
    from_kafka = any(map(is_kafka, given.sources.names))
    if from_kafka and given.store.location is None and not (given.store.no_store or given.evaluation.compare):
        raise StreamfmError("a stream needs --store DIR to keep what it learns, or --no-store to only evaluate")
    if report:
        from streamfm.dashboard.report import check_report_path, write_report

        check_report_path(report)
    has_dashboard = given.http.metrics_port is not None or (from_kafka and not given.sources.until_end)

    with stop_on_signal() as stop, ExitStack() as stack:
        is_shown = has_dashboard or bool(report)
        run = _open_run(stack, given, is_shown, stop)
        if has_dashboard and run.is_leader:
            stack.enter_context(_dashboard_server(run))
        sources = without_holdout(run, run.open_sources())
        load_kernels(run.settings.model.name, bool(sources.clicks), is_shown, _table_event(given.sources.names))
        progress = stack.enter_context(closing(Progress(sources.events.status, run.summary)))
        startup, started = time.time() - psutil.Process().create_time(), time.monotonic()
        train(run, sources, stop, progress.update)
        learning = time.monotonic() - started - run.saving_seconds
        holdout_fault = None
        if given.evaluation.holdout and run.trainer and not stop.is_set():
            try:
                evaluate_holdout(run, stop)
            except StreamfmError as fault:  # what was learned is still reported
                holdout_fault = StreamfmError(f"the holdout has no figures: {fault}")

    if not run.is_leader:
        return
    seconds = {"startup": startup, "learning": learning, "saving": run.saving_seconds}
    summary = run.summary(is_final=True) | {"stopped": stop.is_set(), "seconds": seconds}
    if not summary["events"] and not (from_kafka or stop.is_set() or run.trainer):
        raise StreamfmError(f"there are no events in {', '.join(given.sources.names)}")
    tell_outcome(summary, run.settings, run.model_name, from_pipe=sources.is_pipe, as_json=as_json)
    if report:
        write_report(run, report)
    if as_json:
        print(json.dumps(summary))
    if holdout_fault:
        raise holdout_fault


def _open_run(stack: ExitStack, given: Settings, is_shown: bool, stop: threading.Event) -> Run:
    sources = open_sources(given)  # a mistyped name is reported before the store is touched
    if int(os.environ.get("WORLD_SIZE", 1)) <= 1:
        return stack.enter_context(closing(Run(given, is_shown)))
    require_torch("learning with several workers")
    from streamfm.distributed.group import Group
    from streamfm.distributed.sources import check_shareable
    from streamfm.distributed.worker import Worker

    check_shareable(sources)
    group = stack.enter_context(closing(Group()))
    if not group.is_leader:
        logging.getLogger("streamfm").setLevel(logging.WARNING)
    return stack.enter_context(closing(Worker(given, is_shown and group.is_leader, group, stop)))


def _table_event(names: Sequence[str]) -> Chunk | None:
    """An event to load the kernels with, if every source looks like a table and so JSON needs no reader."""
    if any(_TABLE_SUFFIXES.isdisjoint(PurePath(name).suffixes) for name in names):
        return None
    table = read_csv(io.BytesIO(b"label,x\n1,a\n"))  # making it from lists would import pandas
    return chunk_in_memory(np.zeros(1, np.uint8), table=table)


def _dashboard_server(run: Run) -> AbstractContextManager[None]:
    from streamfm.dashboard.app import DASHBOARD_PORT, dashboard_app
    from streamfm.web.server import listen, serving_in_background, url_of

    listener = listen(run.settings.http, run.settings.http.metrics_port, DASHBOARD_PORT)
    log.info("the dashboard is at %s, with metrics under /metrics", url_of(listener))
    return serving_in_background(dashboard_app(run), listener)
