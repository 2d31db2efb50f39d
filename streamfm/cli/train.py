"""`streamfm train`"""

import json
import logging
import time
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext

import psutil

from streamfm.cli.console import stop_on_signal
from streamfm.errors import StreamfmError
from streamfm.learning.learner import Learner
from streamfm.monitoring.progress import Progress, describe
from streamfm.pipeline import load_kernels, train
from streamfm.settings import Settings
from streamfm.sources.chunk import Source
from streamfm.sources.opening import is_kafka, open_source

log = logging.getLogger(__name__)

_DEFAULT_METRICS_PORT = 8401


def run_training(settings: Settings, as_json: bool) -> None:
    from_kafka = any(map(is_kafka, settings.sources))
    if from_kafka and settings.store is None and not settings.no_store:
        raise StreamfmError("a stream needs --store DIR to keep what it learns, or --no-store to only evaluate")
    source = open_source(settings.sources, settings, group=None if settings.no_store else settings.store_tag)

    with ExitStack() as stack:
        stop = stack.enter_context(stop_on_signal())
        learner = stack.enter_context(Learner(settings))
        stack.enter_context(metrics_server(learner, source, by_default=from_kafka and not settings.until_end))
        load_kernels()
        progress = stack.enter_context(closing(Progress(source.status, learner.summary)))
        startup, started = time.time() - psutil.Process().create_time(), time.monotonic()
        train(source, learner, stop, progress.update)
        saving = learner.checkpoints.seconds_spent if learner.checkpoints else 0
        learning = time.monotonic() - started - saving

    summary = learner.summary()
    if not summary["events"] and not (from_kafka or stop.is_set() or learner.state):
        raise StreamfmError(f"there are no events in {', '.join(settings.sources)}")
    log.info("%s%s", "stopped: " if stop.is_set() else "", describe(summary))
    if summary["rejected"]:
        log.warning(
            "rejected: %s",
            ", ".join(f"{count:,} {why}" for why, count in summary["rejected_by_reason"].items()),
        )
    if learner.checkpoints is None:
        log.info("this only evaluated the model and kept nothing; --store DIR keeps it")
    elif summary["held"]:
        log.warning("scorers do not get snapshot %s: %s", summary["snapshot"], summary["held"])
    elif summary["snapshot"]:
        log.info("snapshot %s is in %s", summary["snapshot"], settings.store)
    if as_json:
        seconds = {"startup": startup, "learning": learning, "saving": saving}
        print(json.dumps(summary | {"stopped": stop.is_set(), "seconds": seconds}))


def metrics_server(learner: Learner, source: Source, by_default: bool) -> AbstractContextManager[None]:
    settings = learner.settings
    if settings.metrics_port is None and not by_default:
        return nullcontext()
    from prometheus_client import CollectorRegistry

    from streamfm.learning.metrics import LearnerMetrics
    from streamfm.serving.http import listen, service, serving_in_background, url_of

    registry = CollectorRegistry()
    registry.register(LearnerMetrics(learner, source.status))
    listener = listen(settings, settings.metrics_port, _DEFAULT_METRICS_PORT)
    log.info("metrics are at %s/metrics", url_of(listener))
    app = service([], registry, lambda: None if source.status.connected else "the source does not answer", settings)
    return serving_in_background(app, listener)
