"""Featurised, labelled mini-batches from any source."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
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
from streamfm.features.inference.read_ahead import read_ahead, replayed
from streamfm.features.inference.sample import Sample
from streamfm.features.negative_sampling import drop_negatives, on_true_scale
from streamfm.features.schema import Schema
from streamfm.features.skipping import skip_times
from streamfm.learning.trainer import shape_of
from streamfm.monitoring.rejects import RejectLog
from streamfm.settings import EventSettings, JoinSettings, ModelSettings, Settings, SourceSettings, names_in
from streamfm.sources.chunk import Chunk
from streamfm.sources.objects import Events, chunks_of
from streamfm.sources.opening import open_source
from streamfm.sources.stream import SourceStatus, Stream, chunks_in, map_chunks
from streamfm.torch.batching import accepted, cuts
from streamfm.torch.inputs import Features

HONOURED = names_in(EventSettings, SourceSettings, ModelSettings, JoinSettings) - {"sources", "merge_every"}
"""The model's settings size the mini-batches, and a join gets an error of its own."""

RowsOf = Callable[[NDArray[np.uint64]], NDArray[Any]]


class Examples(NamedTuple):
    """One mini-batch."""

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
    _begun: Stream | None = None
    """A source that cannot be read again, with its sample put back."""

    def __init__(self, source: Events, /, *, rows: int = 1 << 20, **settings: Any) -> None:
        if rows < 1:
            raise StreamfmError("rows should be at least 1")
        self.rows = rows
        given = Settings.of(settings)
        given.refuse_others(HONOURED, "a dataset")
        self._open(source, given)
        status, chunks = self._read()
        sample = read_ahead(chunks, status, lambda: None, inferring=not given.events.fields)
        first = list(chunks_in(sample))
        if self._is_one_pass:
            self._begun = replayed(sample, chunks)
        else:
            chunks.close()
        self.settings = with_implied_settings(given, first)
        if self.settings.events.label is None:
            raise StreamfmError("a dataset takes labelled events: name the label with label=")
        self.schema: Schema = choose_schema(self.settings.events, given.join, Sample.of(first), complete=True)

    def _open(self, source: Events, settings: Settings) -> None:
        if settings.join.clicks:
            raise StreamfmError("a dataset does not join: give it labelled events, and name the label with label=")
        self.settings, self._source, self._names = settings, source, _names_in(source)
        self.rejected = Counter[str]()
        """By reason, in this process's latest pass."""
        self._is_one_pass = self._is_stream = isinstance(source, Iterator)
        if self._names:
            with closing(open_source(self._names, settings.sources)) as opened:
                self._is_stream = opened.status.bytes_total is None
                self._is_one_pass = self._is_stream and not opened.is_partitioned

    def rows_of(self, keys: NDArray[np.uint64]) -> NDArray[Any]:
        return keys % np.uint64(self.rows)

    def __iter__(self) -> Iterator[Examples]:
        shape = shape_of(self.settings.model, self.schema)
        for batch in self.batches():
            for start, stop in cuts(batch, lambda _: self.settings.model.batch_size, shape):
                some = batch.slice(start, stop)
                features = Features.of(some, self.rows_of(some.key))
                yield Examples(features, torch.tensor(some.label), torch.tensor(some.weight))

    def batches(self) -> Iterator[Batch]:
        """This worker's share of the accepted events, as NumPy arrays."""
        settings, featurize, rejects = self.settings.events, Featurizer(self.schema), RejectLog()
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
        turn, count = max(BATCH_EVENTS // self.settings.model.batch_size, 1) * self.settings.model.batch_size, 0
        chunks, self._begun = self._begun or self._read()[1], None
        with closing(chunks):
            for chunk in chunks_in(chunks):
                start = 0
                while part := chunk.slice(start, start + turn - count % turn) if start < len(chunk) else None:
                    if count // turn % workers == number:
                        yield count, part
                    start, count = start + len(part), count + len(part)

    def _read(self) -> tuple[SourceStatus, Stream]:
        source = open_source(self._names, self.settings.sources, self.settings.paths) if self._names else None
        explode = Exploder(self.settings.events.explode, learning=True)

        def chunks() -> Stream:
            if source is None:
                yield from map_chunks(explode, chunks_of(self._source, BATCH_EVENTS))
                return
            with closing(source), closing(source.read({})) as reading:
                yield from map_chunks(explode, reading)

        return source.status if source else SourceStatus(bytes_total=0), chunks()


class KnownDataset(EventDataset):
    """A dataset with a snapshot's fields and rows."""

    def __init__(self, source: Events, settings: Settings, schema: Schema, rows_of: RowsOf) -> None:
        self._open(source, settings)
        self.schema, self._rows_of = Schema.of(schema.fields, settings.events, settings.join), rows_of

    def rows_of(self, keys: NDArray[np.uint64]) -> NDArray[Any]:
        return self._rows_of(keys)


def _names_in(source: Events) -> list[str]:
    """The files and topics that it names. A text that starts with a brace is JSON instead."""
    given: Sequence[Any] = source if isinstance(source, (list, tuple)) else [source]
    are_names = (
        isinstance(each, os.PathLike) or (isinstance(each, str) and each.lstrip()[:1] != "{") for each in given
    )
    return [os.fspath(name) for name in given] if all(are_names) else []
