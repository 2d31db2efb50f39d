"""The path of an event: source -> features -> [join] -> model -> snapshots.

One thread reads and featurises, and the caller's learns. Both spend their time in kernels that release the GIL.
"""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, TypeVar

from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.featurizer import Featurizer
from streamfm.features.inference.read_ahead import FEW_RECORDS, first_chunks
from streamfm.features.schema import Field, Schema
from streamfm.joining.join import Join, load_join_kernels
from streamfm.joining.settings import check_retention
from streamfm.learner import Learner
from streamfm.learning.trainer import State
from streamfm.monitoring.pair_effects import PairEffects
from streamfm.monitoring.rejects import Trial
from streamfm.settings import Settings
from streamfm.sources.chunk import Chunk, Source
from streamfm.sources.objects import chunks_of

Item = TypeVar("Item")
Chunks = Iterator[Chunk | None]

_QUEUED_BATCHES = 2


def train(
    source: Source,
    learner: Learner,
    stop: threading.Event,
    on_progress: Callable[[], None] = lambda: None,
    clicks: Source | None = None,
) -> None:
    """Learn until the source ends or `stop` is set. Closes the learner, with a last checkpoint, and the sources."""
    is_new, join = not (learner.state and learner.state.events), None
    learner.sources = [each.status for each in (source, clicks) if each]
    # Stopping a stream that has been learning would only stop it again at each restart.
    is_on_trial = (is_new or source.status.bytes_total is not None) and not learner.settings.keep_going
    # Among several workers, one small share says little about the settings.
    trial = Trial(is_on_trial, set() if is_new else set(learner.positions), FEW_RECORDS if learner.workers > 1 else 1)

    def is_failing() -> bool:
        return trial.is_failing or bool(join and join.trial.is_failing)

    try:
        with closing(source.read(learner.positions)) as reading:
            chunks = learner.exploded(_until(stop, reading))
            if learner.needs_sample:
                chunks = _again(_sample(learner, chunks, source, on_progress), chunks)
            if learner.state is None:
                return
            if learner.monitor:
                learner.monitor.is_finite = source.status.bytes_total is not None or learner.settings.until_end
            deliveries: Generator[tuple[Chunk, Batch] | None, None, None]
            if clicks and learner.state.ledger and learner.join_status:
                ledger, settings = learner.state.ledger, learner.settings
                join = Join(settings, ledger, learner.join_status, learner, not settings.keep_going)
                shown = featurized(chunks, learner.featurize)
                clicked = featurized(clicks.read(dict(ledger.positions)), Featurizer(Schema.of_clicks(settings)))
                deliveries = join.run((source, shown), (clicks, clicked), stop)
            else:
                deliveries = featurized(chunks, learner.featurize, _cutter(learner))
                if source.status.bytes_total is None or _has_a_second_core():  # a file never keeps the learner waiting
                    deliveries = in_background(deliveries, learner.tick_seconds)
            with closing(deliveries):
                for delivery in deliveries:
                    if delivery:
                        learner.absorb(*delivery)
                        trial.note(*delivery, learner.state.schema)
                    if learner.between_batches(not is_failing(), is_whole=not _is_empty(delivery and delivery[0])):
                        _commit(learner, source, clicks)
                    on_progress()
        trial.finish(least_records=1 if is_new else FEW_RECORDS)
        learner.finish()
    finally:
        with closing(source), closing(clicks or Source()):
            learner.close(save=not is_failing())
            _commit(learner, source, clicks)


def choose_fields(source: Source, learner: Learner, stop: threading.Event, on_progress: Callable[[], None]) -> None:
    """From a reading of its own, which also fixes where each partition starts."""
    with closing(source.read(learner.positions)) as reading:
        sample = _sample(learner, learner.exploded(_until(stop, reading)), source, on_progress)
    if learner.state and source.is_partitioned:
        starts = {chunk.origin: start for chunk in reversed(sample) if (start := chunk.position_after(0))}
        learner.state.positions = starts | learner.state.positions


def load_kernels(joining: bool = False, pair_effects: bool = False, example: Chunk | None = None) -> None:
    """Compile the kernels, or load them from the cache, before events wait on them."""
    schema = Schema((Field("x", "x", "category"),), "label")
    settings = Settings.of({"model": "fm", "memory": "4KiB"})
    state = State.new(settings, schema)
    chunk = example or next(chunks_of({"label": 1}, 1))
    state.learn(chunk, batch := Featurizer(schema)(chunk), settings)
    if pair_effects:
        PairEffects(state.model).measure(batch, 0)
    if joining:
        load_join_kernels()


def _has_a_second_core() -> bool:
    """On one core, two threads only interrupt each other. torchrun's workers share a machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cores > int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _commit(learner: Learner, source: Source, clicks: Source | None) -> None:
    if learner.snapshot:
        source.commit(learner.snapshot.saved.positions)
        if clicks and learner.snapshot.saved.join:
            clicks.commit(learner.snapshot.saved.join.positions)


def _is_empty(chunk: Chunk | None) -> bool:
    """Empty chunks come in sets, such as every partition's first position, and nothing may cut a set in two."""
    return chunk is not None and not len(chunk)


def _until(stop: threading.Event, chunks: Chunks) -> Chunks:
    for chunk in chunks:
        yield chunk
        if stop.is_set() and not _is_empty(chunk):
            return


def _sample(learner: Learner, chunks: Chunks, source: Source, on_progress: Callable[[], None]) -> deque[Chunk]:
    """Choose the fields from the first chunks, and return those."""

    def on_read() -> None:
        on_progress()
        check_retention(source, learner.settings)

    sample = first_chunks(chunks, source.status, on_read, inferring=not (learner.state or learner.settings.fields))
    learner.start(sample, complete=True)
    return sample


def _again(sample: deque[Chunk], rest: Chunks) -> Chunks:
    while sample:
        yield sample.popleft()
    yield from rest


def _cutter(learner: Learner) -> Callable[[int], int]:
    """Given the records read so far, how many more there are to the next checkpoint by count."""
    before = learner.state.events if learner.state else 0
    return lambda records: learner.records_until_checkpoint(before + records)


def featurized(
    chunks: Chunks, featurize: Featurizer, next_cut: Callable[[int], int] = lambda _: BATCH_EVENTS
) -> Generator[tuple[Chunk, Batch] | None, None, None]:
    records = 0
    for chunk in chunks:
        if chunk is None:
            yield None
            continue
        start = 0
        while True:
            part = chunk.slice(start, chunk.record_end(start + min(next_cut(records), BATCH_EVENTS)))
            yield part, featurize(part)
            start, records = start + len(part), records + len(part)
            if start == len(chunk):
                break


def in_background(items: Iterable[Item], patience: float | None = None) -> Generator[Item | None, None, None]:
    """Iterate on another thread, a few items ahead, with None whenever there is no item within `patience` seconds.

    Closing this stops that thread and waits for it.
    """
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(_QUEUED_BATCHES)
    abandoned = threading.Event()

    def produce() -> None:
        failure = None
        try:
            for item in items:
                ready.put((False, item))
                if abandoned.is_set():
                    break
        except BaseException as error:
            failure = error
        ready.put((True, failure))

    threading.Thread(target=produce, name="streamfm-reader", daemon=True).start()
    ended = False
    try:
        while not ended:
            try:
                ended, item = ready.get(timeout=patience)
            except queue.Empty:
                item = None
            if not ended:
                yield item
            elif item is not None:
                raise item
    finally:
        abandoned.set()
        while not ended:
            ended, _ = ready.get()
