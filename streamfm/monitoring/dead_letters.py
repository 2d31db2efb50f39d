"""Keeps rejected records, with their position and reason, in a local file of bounded size."""

import logging
import os
import time
from pathlib import Path

import msgspec
import numpy as np
from platformdirs import user_state_path

from streamfm.errors import Reason, StreamfmError
from streamfm.features.batch import Batch
from streamfm.settings import MonitoringSettings, StoreSettings
from streamfm.sources.chunk import Chunk

log = logging.getLogger(__name__)

_RECORD_BYTES = 16 << 10
_OWNER_ONLY = 0o600


def record_text(chunk: Chunk, index: int, limit: int) -> str:
    if chunk.raw is not None:
        start = chunk.raw.starts[index]
        return (
            chunk.raw.data[start : min(chunk.raw.stops[index], start + limit)]
            .tobytes()
            .decode(errors="backslashreplace")
        )
    assert chunk.table is not None
    return msgspec.json.encode(chunk.table[index : index + 1].to_pylist()[0], enc_hook=str).decode()[:limit]


def dead_letter_path(settings: MonitoringSettings, store: StoreSettings) -> Path | None:
    """It holds raw events, so it is never in the store, which scorers read and people copy."""
    if not settings.dead_letters_size:
        return None
    path = settings.dead_letters and settings.dead_letters.expanduser()
    if path is None and store.target:
        path = user_state_path("streamfm") / f"{store.tag}.rejected.jsonl"
    if path and store.folder and path.resolve().is_relative_to(store.folder):
        raise StreamfmError("the dead-letter file holds raw events, so --dead-letters must name one outside the store")
    return path


class DeadLetters:
    """When the file has half of `size`, it replaces the one before it, whose name ends in `.1`."""

    def __init__(self, path: Path, size: int) -> None:
        self._path, self._half = path, size // 2
        self._announced = self._failing = False

    def write(self, chunk: Chunk, batch: Batch) -> None:
        now, labels, encode = round(time.time(), 3), [reason.label for reason in Reason], msgspec.json.encode
        lines, size = [], 0
        for index in np.flatnonzero((batch.reason != Reason.NONE) & (batch.reason < Reason.SKIPPED)).tolist():
            letter = {
                "time": now,
                "position": f"{chunk.unit} {chunk.places[index]}".encode(errors="replace").decode(),
                "reason": labels[batch.reason[index]],
                "record": record_text(chunk, index, _RECORD_BYTES),
            }
            line = encode(letter) + b"\n"
            if size + len(line) <= self._half:
                lines.append(line)
                size += len(line)
        if lines:
            self._try_to_append(b"".join(lines))

    def _try_to_append(self, text: bytes) -> None:
        try:
            self._append(text)
        except OSError as error:
            if not self._failing:
                log.warning(
                    "cannot write rejected records to %s: %s; they are still counted", self._path, error.strerror
                )
            self._failing = True
            return
        if not self._announced:
            log.info("rejected records go to %s", self._path)
        self._announced, self._failing = True, False

    def _append(self, text: bytes) -> None:
        if not self._path.exists():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        elif self._path.stat().st_size + len(text) > self._half:
            self._path.replace(f"{self._path}.1")
        with open(
            self._path, "ab", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, _OWNER_ONLY)
        ) as file:
            if self._path.is_file():
                os.fchmod(file.fileno(), _OWNER_ONLY)
            file.write(text)
