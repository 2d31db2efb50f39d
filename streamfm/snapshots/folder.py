"""A local store. Once `put` returns, a blob survives a power cut; before that it is absent."""

import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import filelock

from streamfm.errors import StreamfmError

_UNFINISHED = ".unfinished"


class Folder:
    """The blobs of a store in a local folder."""

    poll_seconds = 0.25
    is_remote = False

    def __init__(self, root: Path) -> None:
        self._root = root.expanduser()
        self._lock = filelock.FileLock(self._root / "lock", thread_local=False)

    def __str__(self) -> str:
        return str(self._root)

    def get(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def put(self, name: str, data: bytes) -> None:
        path = self._root / name
        if not path.parent.is_dir():
            path.parent.mkdir(exist_ok=True)
            _sync(self._root)
        unfinished = path.with_name(path.name + _UNFINISHED)
        try:
            unfinished.write_bytes(data)
            _sync(unfinished)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
        _sync(path.parent)

    def names(self, prefix: str) -> list[str]:
        """What is under a prefix, without it, in order. That includes what a crash left unfinished."""
        with suppress(FileNotFoundError):
            return sorted(path.name for path in (self._root / prefix).iterdir())
        return []

    def delete(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    def lock(self) -> None:
        """Become the only writer, until `unlock` or the end of the process."""
        self._root.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise StreamfmError(f"another learner is using the store {self}") from None

    def guard(self) -> AbstractContextManager[object]:
        return filelock.FileLock(self._root / "guard")

    def unlock(self) -> None:
        self._lock.release()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
