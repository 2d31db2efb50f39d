"""Composes the stages: sources -> features -> joining -> learning -> publishing.

`train` below is the whole path. `resolving` settles the settings first, and a `run` holds the trainer, the publisher
and the monitor. `streamfm.Learner` drives the same run from Python.
"""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing

from streamfm.features.exploding import Exploder
from streamfm.features.featurizer import Featurizer
from streamfm.features.inference.read_ahead import FEW_RECORDS, read_ahead, replayed
from streamfm.features.stream import BatchLimit, featurized
from streamfm.joining.join import Join, Pacing
from streamfm.joining.notices import JoinItem
from streamfm.joining.startup_check import JoinStartupCheck, check_retention
from streamfm.monitoring.startup_check import StartupCheck
from streamfm.pipeline.run import Run
from streamfm.sources.background import has_spare_core, in_background
from streamfm.sources.opening import Sources
from streamfm.sources.stream import Item, Source, Stream, chunks_in, map_chunks


def train(run: Run, sources: Sources, stop: threading.Event, on_progress: Callable[[], None] = lambda: None) -> None:
    """Learn until the source ends or `stop` is set. Closes the run, with a last checkpoint, and the sources."""
    check = _startup_check(run, sources.events)
    run.monitor.watch(sources)
    with ExitStack() as stack:
        stack.enter_context(closing(sources))
        stack.callback(_close, run, sources, check)

        reading = stack.enter_context(closing(read(run, sources.events, stop)))  # sources
        records = choose_fields(run, sources.events, reading, on_progress)
        if run.trainer is None:
            return
        evaluator = run.start_evaluating(sources)
        items = stack.enter_context(closing(_labelled(run, sources, records, check, stop)))  # features, joining
        for item in evaluator.attach(items) if evaluator else items:
            if step := run.learn(item):  # learning
                check.note(step.chunk, step.batch, run.trainer.schema)
            if run.publish_if_due(may_save=not check.is_failing):  # publishing
                _commit(run, sources)
            on_progress()
        check.finish()
        run.finish()


def read(run: Run, source: Source, stop: threading.Event) -> Stream:
    """What follows the run's positions, with lists exploded."""
    explode = Exploder(run.settings.events.explode, learning=True)
    with closing(source.read(run.positions)) as items:
        for item in items:
            yield from map_chunks(explode, [item])
            if stop.is_set():
                return


def choose_fields(run: Run, source: Source, records: Iterator[Item], on_progress: Callable[[], None]) -> Iterator[Item]:
    """Start the run from the first records, if it needs them. Returns all the records again."""

    def on_read() -> None:
        on_progress()
        check_retention(source, run.settings.join)

    if not run.needs_sample:
        return records
    sample = read_ahead(records, source.status, on_read, inferring=not (run.trainer or run.settings.events.fields))
    run.start(list(chunks_in(sample)), complete=True)
    return replayed(sample, records)


def _labelled(
    run: Run, sources: Sources, records: Iterator[Item], check: StartupCheck, stop: threading.Event
) -> Generator[JoinItem, None, None]:
    """The records as labelled batches. They are read and featurised on another thread where that helps."""
    settings, trainer, state = run.settings, run.started, run.join_state
    if not (sources.clicks and state and run.join_status):
        batches = featurized(records, run.featurizer, run.batch_limit())
        # A file never keeps the learner waiting.
        is_threaded = sources.events.status.bytes_total is None or has_spare_core()
        return in_background(batches, run.tick_seconds) if is_threaded else batches
    check.include(join_check := JoinStartupCheck(state, sources, not settings.monitoring.keep_going, run.workers))
    pacing = Pacing(run.batch_limit(), run.tick_seconds, run.workers)
    join = Join(settings.join, state, run.join_status, trainer.skipped, join_check, pacing)
    clicks = featurized(
        sources.clicks.read(dict(state.positions)), Featurizer(trainer.schema.of_clicks(settings.join)), BatchLimit()
    )
    return join.run(sources, featurized(records, run.featurizer, BatchLimit()), clicks, stop)


def _startup_check(run: Run, source: Source) -> StartupCheck:
    is_new = not (run.trainer and run.trainer.events)
    # Stopping a stream that has been learning would only stop it again at each restart.
    is_needed = (is_new or source.status.bytes_total is not None) and not run.settings.monitoring.keep_going
    # Among several workers, one small share says little about the settings.
    least_records = FEW_RECORDS if run.workers > 1 else 1
    return StartupCheck(is_needed, set() if is_new else set(run.positions), least_records, 1 if is_new else FEW_RECORDS)


def _close(run: Run, sources: Sources, check: StartupCheck) -> None:
    run.close(save=not check.is_failing)
    _commit(run, sources)


def _commit(run: Run, sources: Sources) -> None:
    if checkpoint := run.last_checkpoint:
        sources.events.commit(checkpoint.saved.positions)
        if sources.clicks and checkpoint.saved.join:
            sources.clicks.commit(checkpoint.saved.join.positions)
