"""Publishes what has changed since the last snapshot, writing it while the learner goes on."""

import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec
import numpy as np

from streamfm.errors import StreamfmError
from streamfm.learning.trainer import Trainer
from streamfm.models.changes import Changes
from streamfm.models.model import Tensors, is_finite
from streamfm.publishing.gate import NOT_FINITE
from streamfm.snapshots.manifest import Manifest, Part
from streamfm.snapshots.store import Store, name_after

# What does not fit here is written before learning goes on.
_STAGING_BYTES = 64 << 20
# A scorer that starts up reads the whole chain, so past either of these a full snapshot is due.
_LONGEST_CHAIN = 300
_CHAIN_BYTES_PER_BASE_BYTE = 4
_SMALL_CHAIN_BYTES = 256 << 20
_LARGEST_HALF = np.finfo(np.float16).max


class DeltaChain:
    """The deltas that follow one checkpoint, which must be what the model is now."""

    def __init__(self, store: Store, trainer: Trainer, base: Manifest, bits: int) -> None:
        self.latest = base
        self._store, self._trainer, self._bits = store, trainer, bits
        self._changes = Changes(trainer.model)
        self._deltas_left = _LONGEST_CHAIN
        self._bytes_left = max(_CHAIN_BYTES_PER_BASE_BYTE * sum(part.size for part in base.weights), _SMALL_CHAIN_BYTES)
        self._writer = ThreadPoolExecutor(1, "streamfm-publisher")
        self._writing: Future[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._writing is not None and not self._writing.done()

    @property
    def is_long(self) -> bool:
        return self._deltas_left <= 0 or self._bytes_left <= 0

    def wait(self) -> None:
        """Raises the last write's failure, if any. After one, the chain cannot go on."""
        if self._writing:
            self._writing.result()

    def settle(self) -> None:
        """Let the write in flight end, however it does."""
        self._writer.shutdown()

    def extend(self) -> str:
        """Start writing a delta, and return its name. No other may be in flight."""
        name = name_after(self.latest.name)
        self._deltas_left -= 1
        staged, parts = list[Tensors](), list[Part]()
        for piece in self._changes.take():
            staged.append(piece)
            while sum(tensor.nbytes for piece in staged for tensor in piece.values()) > _STAGING_BYTES:
                self._write(name, [staged.pop(0)], parts)
        manifest = msgspec.structs.replace(
            self.latest,
            name=name,
            parent=self.latest.name,
            created=time.time(),
            rows=self._trainer.model.table.rows,
            learned=self._trainer.learned,
            weights=parts,
            checkpoint=None,
        )
        self._writing = self._writer.submit(self._finish, manifest, staged)
        return name

    def _finish(self, manifest: Manifest, staged: list[Tensors]) -> None:
        self._write(manifest.name, staged, manifest.weights)
        self._store.commit(manifest)
        self.latest = manifest

    def _write(self, name: str, pieces: Iterable[Tensors], parts: list[Part]) -> None:
        for piece in pieces:
            if not is_finite(piece):
                raise StreamfmError(NOT_FINITE)
            for title in piece.keys() & self.latest.shape.halved_tensors if self._bits == 16 else ():
                piece[title] = piece[title].clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16)
            parts.append(self._store.write(name, f"weights-{len(parts)}", piece))
            self._bytes_left -= parts[-1].size
