"""What our accuracy is set beside: Vowpal Wabbit, and our own models over plainly hashed rows."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.accuracy_streams import Stream
from streamfm.features.batch import Batch
from streamfm.models.shape import Shape
from streamfm.models.terms.base import Layout
from streamfm.models.weights import Floats
from streamfm.simulation import join_lines

_PEER_PROCESS = (sys.executable, "-I", Path(__file__).with_name("peer_process.py"))
_WEIGHT_BYTES = 8  # a float32 and its accumulator


class VowpalWabbit:
    """Gets the same features as we do, in one namespace, and so `--interactions ff` is all pairs."""

    def __init__(self, stream: Stream, folder: Path) -> None:
        batch, self._events, self._scores = stream.batch, folder / "events.vw", folder / "scores"
        assert (batch.value == 1).all()
        tokens = pa.array(batch.key >> np.uint64(32)).cast(pa.string())
        features = pc.binary_join(pa.ListArray.from_arrays(batch.offsets.astype(np.int32), tokens), " f")
        labels = pc.if_else(batch.label == 1, "1", "-1")
        self._events.write_bytes(join_lines([pa.chunked_array([labels]), " |f f", pa.chunked_array([features])]))

    def progressive_logits(self, options: str) -> Floats:
        fixed: list[str | Path] = ["--loss_function", "logistic", "-b", "22", "-d", self._events, "-p", self._scores]
        subprocess.run([*_PEER_PROCESS, "vw", *fixed, *options.split()], check=True, capture_output=True)
        return np.array(self._scores.read_text().split(), np.float32)


def hashed_rows(shape: Shape, memory: int) -> int:
    """Plain hashing has no index, keys or padding to pay for."""
    return memory // (_WEIGHT_BYTES * sum(each.size for each in shape.parameters(Layout.ROW)))


def plainly_hashed(batch: Batch, rows: int) -> Batch:
    """Features that collide get one key. Both may be in one event, which the kernels bear while nothing is evicted."""
    keys = np.random.default_rng(0).integers(2**64, size=rows, dtype=np.uint64)
    return batch._replace(key=keys[batch.key % np.uint64(rows)])
