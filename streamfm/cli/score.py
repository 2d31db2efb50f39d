"""`streamfm score`"""

import logging
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np

from streamfm.cli.console import stop_on_signal
from streamfm.errors import StreamfmError
from streamfm.features.batch import BATCH_EVENTS
from streamfm.features.exploding import Exploder
from streamfm.features.schema import Schema
from streamfm.features.stream import Featurized
from streamfm.models.logistic import probabilities
from streamfm.monitoring.rejects import RejectLog
from streamfm.serving.scorer import load
from streamfm.settings import Settings
from streamfm.sources.background import in_background
from streamfm.sources.chunk import Chunk
from streamfm.sources.opening import open_source
from streamfm.sources.stream import map_chunks
from streamfm.wording import counted

log = logging.getLogger(__name__)


def _aligned(chunk: Chunk, schema: Schema) -> Chunk:
    """Without a header, columns go by position. In a file that lacks the label's, those after it have moved up."""
    paths = [path for path in schema.slot_paths if path]
    if chunk.table is None or not (schema.label and all(map(str.isdigit, paths))):
        return chunk
    names = [str(number) for number in range(1, max(map(int, paths)) + 1)]
    if chunk.table.column_names != names[:-1]:
        return chunk
    return replace(chunk, table=chunk.table.rename_columns([name for name in names if name != schema.label]))


def run_scoring(settings: Settings) -> None:
    assert settings.store.location is not None
    source = open_source(settings.sources.names, settings.sources, settings.paths, learning=False)
    loaded, rejects, rejected = load(settings.store.location).current(), RejectLog(), 0
    explode = Exploder(loaded.manifest.schema.explode, learning=False)

    def batches(chunk: Chunk) -> Iterator[Featurized]:
        for events in explode(_aligned(chunk, loaded.manifest.schema)):
            yield from (Featurized(part, loaded.featurizer()(part)) for part in events.split(BATCH_EVENTS))

    reader = in_background(map_chunks(batches, source.read({})))
    with closing(source), stop_on_signal() as stop, closing(reader) as items:
        for item in items:
            if stop.is_set():
                raise StreamfmError("stopped before the end of the input")
            if isinstance(item, Featurized):
                rejects.note(*item)
                rejected += int(np.count_nonzero(item.batch.reason))
                lines = msgspec.json.Encoder().encode_lines(probabilities(loaded.model.score(item.batch)).tolist())
                sys.stdout.buffer.write(lines.replace(b"null", b""))
                sys.stdout.buffer.flush()
    if rejected:
        log.warning("left an empty line for %s that could not be scored", counted(rejected, "record"))
