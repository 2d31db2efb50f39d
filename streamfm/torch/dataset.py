"""Featurised, labelled mini-batches from any source."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from streamfm.errors import Reason, StreamfmError
from streamfm.features.batch import BATCH_EVENTS, Batch
from streamfm.features.exploding import Exploder
from streamfm.features.featurizer import Featurizer
from streamfm.features.inference import choose_schema
from streamfm.features.inference.implied import with_implied_settings
from streamfm.features.inference.read_ahead import first_chunks
from streamfm.features.inference.sample import Sample
from streamfm.features.negative_sampling import drop_negatives, on_true_scale
from streamfm.features.schema import Schema
from streamfm.features.skipping import skip_times
from streamfm.learning.resuming import shape_of
from streamfm.monitoring.rejects import RejectLog
from streamfm.settings import Settings
from streamfm.sources.chunk import Chunk, SourceStatus
from streamfm.sources.objects import Events, chunks_of
from streamfm.sources.opening import open_source
from streamfm.torch.batching import accepted, cuts
from streamfm.torch.inputs import Features

Chunks = Generator[Chunk | None, None, None]
RowsOf = Callable[[NDArray[np.uint64]], NDArray[Any]]


class Examples(NamedTuple):
    features: Features
    label: Tensor
    weight: Tensor
    """A negative also stands for those that down-sampling dropped."""


class EventDataset(IterableDataset[Examples]):
    """Takes what `train` or `Learner.learn` takes, and the settings as keywords. Give `DataLoader` `batch_size=None`.

    Without `fields` they are inferred now, from the first events. A key's row is the key modulo `rows`.
    """

    settings: Settings
    _is_one_pass: bool
    _begun: Chunks | None = None
    """A source that cannot be read again, with its sample put back."""

    def __init__(self, source: Events, /, *, rows: int = 1 << 20, **settings: Any) -> None:
        if rows < 1:
            raise StreamfmError("rows should be at least 1")
        self.rows = rows
        self._open(source, Settings.of(settings))
        status, chunks = self._read()
        sample = first_chunks(chunks, status, lambda: None, inferring=not self.settings.fields)
        if self._is_one_pass:
            self._begun = (chunk for chunk in chain(sample, chunks))
        else:
            chunks.close()
        self.settings = with_implied_settings(self.settings, sample)
        if self.settings.label is None:
            raise StreamfmError("a dataset takes labelled events: name the label with label=")
        self.schema: Schema = choose_schema(self.settings, Sample.of(sample), complete=True)

    def _open(self, source: Events, settings: Settings) -> None:
        if settings.clicks:
            raise StreamfmError("a dataset does not join: give it labelled events, and name the label with label=")
        self.settings, self._source, self._names = settings, source, _names_in(source)
        self.rejected = Counter[str]()
        """By reason, in this process's latest pass."""
        self._is_one_pass = self._is_stream = isinstance(source, Iterator)
        if self._names:
            with closing(open_source(self._names, settings)) as opened:
                self._is_stream = opened.status.bytes_total is None
                self._is_one_pass = self._is_stream and not opened.is_partitioned

    def rows_of(self, keys: NDArray[np.uint64]) -> NDArray[Any]:
        return keys % np.uint64(self.rows)

    def __iter__(self) -> Iterator[Examples]:
        shape = shape_of(self.settings, self.schema)
        for batch in self.batches():
            for start, stop in cuts(batch, lambda _: self.settings.batch_size, shape):
                some = batch.slice(start, stop)
                features = Features.of(some, self.rows_of(some.key))
                yield Examples(features, torch.tensor(some.label), torch.tensor(some.weight))

    def batches(self) -> Iterator[Batch]:
        """This worker's share of the accepted events, as NumPy arrays."""
        settings, featurize, rejects = self.settings, Featurizer(self.schema), RejectLog()
        self.rejected, is_empty = Counter(), True
        for before, chunk in self._share():
            batch = featurize(chunk)
            skip_times(batch, settings.skip)
            if settings.keep_negatives < 1:
                drop_negatives(chunk, batch, before, settings.keep_negatives)
            rejects.note(chunk, batch)
            self.rejected += batch.reason_counts()
            is_empty &= bool(batch.reason.all())
            yield on_true_scale(accepted(batch), settings.negatives_kept)
        if is_empty and self.rejected and get_worker_info() is None:
            reason = Reason[self.rejected.most_common(1)[0][0].upper()]
            raise StreamfmError(f"no record could be used; in a typical one, {reason.explanation}")

    def _share(self) -> Iterator[tuple[int, Chunk]]:
        """Workers all read everything, and take turns by the count of events. Each chunk comes with that count."""
        worker = get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        if worker and (self._is_one_pass or (self._is_stream and workers > 1)):
            raise StreamfmError("DataLoader workers cannot share a topic, a pipe or an iterator: use num_workers=0")
        turn, count = max(BATCH_EVENTS // self.settings.batch_size, 1) * self.settings.batch_size, 0
        chunks, self._begun = self._begun or self._read()[1], None
        with closing(chunks):
            for chunk in filter(None, chunks):
                start = 0
                while part := chunk.slice(start, start + turn - count % turn) if start < len(chunk) else None:
                    if count // turn % workers == number:
                        yield count, part
                    start, count = start + len(part), count + len(part)

    def _read(self) -> tuple[SourceStatus, Chunks]:
        source = open_source(self._names, self.settings) if self._names else None
        explode = Exploder(self.settings.explode, learning=True)

        def chunks() -> Chunks:
            if source is None:
                for events in chunks_of(self._source, BATCH_EVENTS):
                    yield from explode(events)
                return
            with closing(source), closing(source.read({})) as reading:
                for chunk in reading:
                    yield from explode(chunk) if chunk else [None]

        return source.status if source else SourceStatus(bytes_total=0), chunks()


class KnownDataset(EventDataset):
    """With a snapshot's fields and rows."""

    def __init__(self, source: Events, settings: Settings, schema: Schema, rows_of: RowsOf) -> None:
        self._open(source, settings)
        self.schema, self._rows_of = Schema.of(schema.fields, settings), rows_of

    def rows_of(self, keys: NDArray[np.uint64]) -> NDArray[Any]:
        return self._rows_of(keys)


def _names_in(source: Events) -> list[str]:
    """The files and topics that it names. A text that starts with a brace is JSON instead."""
    given: Sequence[Any] = source if isinstance(source, (list, tuple)) else [source]
    are_names = (
        isinstance(each, os.PathLike) or (isinstance(each, str) and each.lstrip()[:1] != "{") for each in given
    )
    return [os.fspath(name) for name in given] if all(are_names) else []
