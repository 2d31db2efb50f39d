"""What a store needs of the place that holds its files."""

from contextlib import AbstractContextManager
from typing import Protocol

from streamfm.errors import StreamfmError


class StoreLost(StreamfmError):
    """Another learner has taken the store over. This one must stop."""


class Blobs(Protocol):
    """Named bytes. Failures are `OSError` with a short `strerror`, or `StreamfmError`. `str()` gives the location."""

    poll_seconds: float
    """How long a follower waits between listings."""
    is_remote: bool

    def get(self, name: str) -> bytes:
        """Raises `FileNotFoundError` for a missing blob, and for nothing else."""

    def put(self, name: str, data: bytes) -> None:
        """Atomic and durable. Any thread may call it."""

    def names(self, prefix: str) -> list[str]:
        """All that is under a prefix, without it, in order."""

    def delete(self, name: str) -> None:
        """A missing blob is no error."""

    def lock(self) -> None:
        """Become the only learner. If another takes over, `put` and `delete` raise `StoreLost`."""

    def unlock(self) -> None: ...

    def guard(self) -> AbstractContextManager[object]:
        """Keeps retention and the commands that mark snapshots from running at once."""
