"""Tells the user about rejected records, and keeps them as dead letters in a local file of bounded size."""

import logging
import os
import time
from pathlib import Path
from typing import NamedTuple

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
_SHOWN, _SHOWN_PER_BATCH = 12, 3


def record_text(chunk: Chunk, index: int, limit: int) -> str:
    if chunk.raw is not None:
        data, starts, stops = chunk.raw
        return data[starts[index] : stops[index]][:limit].tobytes().decode(errors="backslashreplace")
    assert chunk.table is not None
    return msgspec.json.encode(chunk.table[index : index + 1].to_pylist()[0], enc_hook=str).decode()[:limit]


def _position(chunk: Chunk, index: int) -> str:
    return f"{chunk.unit} {chunk.places[index]}".encode(errors="replace").decode()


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
            reason, record = labels[batch.reason[index]], record_text(chunk, index, _RECORD_BYTES)
            letter = {"time": now, "position": _position(chunk, index), "reason": reason, "record": record}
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
                cause = error.strerror
                log.warning("cannot write rejected records to %s: %s; they are still counted", self._path, cause)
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
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, _OWNER_ONLY)
        with os.fdopen(descriptor, "ab") as file:
            if self._path.is_file():
                os.fchmod(file.fileno(), _OWNER_ONLY)
            file.write(text)


class Reject(NamedTuple):
    """One rejected record, as the dashboard lists it."""

    time: float
    position: str
    reason: str
    explanation: str


class RejectLog:
    """Logs the first record of each reason, and keeps them all if there is a file for them."""

    def __init__(self, dead_letters: DeadLetters | None = None) -> None:
        self.latest = tuple[Reject, ...]()
        self._dead_letters = dead_letters
        self._logged = np.array([not reason.is_fault for reason in Reason])

    def note(self, chunk: Chunk, batch: Batch) -> None:
        if not batch.reason.any():
            return
        for index in np.flatnonzero((batch.reason != 0) & (batch.reason < Reason.SKIPPED))[-_SHOWN_PER_BATCH:]:
            reason = Reason(batch.reason[index])
            reject = Reject(time.time(), _position(chunk, index), reason.label, reason.explanation)
            self.latest = (*self.latest[1 - _SHOWN :], reject)
        while not (logged := self._logged[batch.reason]).all():
            index = logged.argmin()
            reason = Reason(batch.reason[index])
            self._logged[reason] = True
            log.warning("skipping %s %d, and any like it: %s", chunk.unit, chunk.places[index], reason.explanation)
        if self._dead_letters:
            self._dead_letters.write(chunk, batch)
