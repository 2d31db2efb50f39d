"""One writer at a time on S3, which has no locks.

A lease is an object that its holder keeps rewriting, each time on condition that nobody else has. Another process
takes it once it has watched it stay the same for long enough, so no two clocks are ever compared.

A holder can be paused between renewing and writing. So the renewal names the commit or deletion that is to follow, and
whoever takes over settles that first: the late request then changes nothing.
"""

import errno
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import msgspec

from streamfm.errors import StreamfmError
from streamfm.snapshots.blobs import StoreLost
from streamfm.snapshots.bucket import Bucket

log = logging.getLogger(__name__)

RENEW_SECONDS = 2.0
EXPIRY_SECONDS = 10.0
_WATCH_SECONDS = 0.2
_GUARD_WAIT_SECONDS = 120
_MANIFESTS = "manifests/"


class Intent(msgspec.Struct, frozen=True, omit_defaults=True):
    """The write that a lease's holder is about to make."""

    commit: str = ""
    delete: str = ""


class _Record(msgspec.Struct):
    """A lease's contents on S3."""

    holder: str = ""
    """Empty once released."""
    token: str = ""
    renewal: int = 0
    """Makes each ETag differ."""
    intent: Intent = Intent()


class Lease:
    """A lock that expires unless it is renewed."""

    def __init__(self, bucket: Bucket, name: str) -> None:
        self.lost_to: str | None = None
        self._bucket, self._name = bucket, name
        self._record = _Record(token=secrets.token_hex(8))
        self._etag: str | None = None
        self._writing = threading.RLock()
        self._released = threading.Event()

    def take(self, timeout: float) -> str | None:
        """None once it is taken, or else the name of a holder that is still renewing it after `timeout` seconds."""
        started = unchanged_since = time.monotonic()
        found, etag = self._read()
        if found.holder and not timeout:
            log.info("%s was last used by %s; checking whether that still runs", self._bucket, found.holder)
        while True:
            expired = time.monotonic() - unchanged_since >= EXPIRY_SECONDS
            if expired or not found.holder or found.token == self._record.token:
                self._record.holder = f"process {os.getpid()} on {socket.gethostname()}"
                self._record.intent = found.intent  # passed on, should settling it fail
                if self._swap(etag):
                    self._take_over()
                    return None
            time.sleep(_WATCH_SECONDS)
            watched, (found, etag) = etag, self._read()
            now = time.monotonic()
            if etag == watched:
                if now - started > timeout + 2 * EXPIRY_SECONDS:
                    raise OSError(errno.EIO, "the server refuses a conditional write that it should accept")
            elif found.holder and found.token != self._record.token and now - started >= timeout:
                return found.holder
            else:
                unchanged_since = now

    def renew(self) -> bool:
        """False if it is lost. One that has lapsed, as in an outage, is good so long as nobody has taken it."""
        with self._writing:
            for _ in range(3):
                if self.lost_to or self._swap(self._etag):
                    return not self.lost_to
                found, self._etag = self._read()
                if found.token != self._record.token:  # otherwise a renewal arrived and its reply did not
                    self.lost_to = found.holder or "a process that has since let go of it"
            raise OSError(errno.EIO, "the lease could not be renewed")

    @contextmanager
    def intending(self, intent: Intent) -> Iterator[bool]:
        """Renews, and gives whether the intent may be carried out."""
        try:
            with self._writing:
                self._record.intent = intent
                held = self.renew()
            yield held
        finally:
            self._record.intent = Intent()

    def release(self) -> None:
        """If the server cannot be told, the lease expires instead."""
        self._released.set()
        with self._writing, suppress(OSError):
            self._record.holder = ""
            self.renew()

    def _take_over(self) -> None:
        self.lost_to, self._released = None, threading.Event()
        try:
            if (name := self._record.intent.commit) and not self._bucket.swap(name, b"", None):
                self._bucket.get(name)  # a refusal can also mean a write that is still under way
            if name := self._record.intent.delete:
                self._bucket.delete(name)
        except BaseException:
            self.release()
            raise
        self._record.intent = Intent()
        threading.Thread(target=self._heartbeat, args=[self._released], name="streamfm-lease", daemon=True).start()

    def _heartbeat(self, released: threading.Event) -> None:
        while not (released.wait(RENEW_SECONDS) or self.lost_to):
            with self._writing, suppress(OSError):
                if not released.is_set():
                    self.renew()

    def _swap(self, etag: str | None) -> bool:
        self._record.renewal += 1
        if written := self._bucket.swap(self._name, msgspec.json.encode(self._record), etag):
            self._etag = written
        return bool(written)

    def _read(self) -> tuple[_Record, str | None]:
        try:
            data, etag = self._bucket.get(self._name)
        except FileNotFoundError:
            return _Record(), None
        try:
            return msgspec.json.decode(data, type=_Record), etag
        except msgspec.DecodeError:  # such as the empty lock file of a folder that was copied here
            return _Record(), etag


class LeasedBucket:
    """The blobs of a store on S3. An empty manifest stands in the way of a late commit, and is never listed."""

    poll_seconds = 1.0  # listings are billed
    is_remote = True

    def __init__(self, url: str) -> None:
        self._bucket = Bucket(url)
        self._checked = False
        self._lock: Lease | None = None
        self._guard = Lease(self._bucket, "guard")
        self._guarding_thread: int | None = None
        self._one_guard, self._one_intent = threading.Lock(), threading.Lock()

    def __str__(self) -> str:
        return str(self._bucket)

    def get(self, name: str) -> bytes:
        return self._bucket.get(name)[0]

    def put(self, name: str, data: bytes) -> None:
        if name.startswith(_MANIFESTS):
            self._commit(name, data)
        elif self._guarding_thread == threading.get_ident():
            with self._fenced(Intent()):
                self._bucket.put(name, data)
        else:
            self._check_not_lost()  # enough for a part, which is nothing without its manifest
            self._bucket.put(name, data)

    def names(self, prefix: str) -> list[str]:
        return sorted(name for name, size in self._bucket.sizes(prefix).items() if size or f"{prefix}/" != _MANIFESTS)

    def delete(self, name: str) -> None:
        with self._fenced(Intent(delete=name)):
            self._bucket.delete(name)

    def lock(self) -> None:
        lease = Lease(self._bucket, "lock")
        if holder := self._take(lease, timeout=0):
            raise StreamfmError(f"another learner is using the store {self}: {holder}")
        self._lock = lease

    def unlock(self) -> None:
        if self._lock:
            self._lock.release()
            if not self._lock.lost_to:
                self._lock = None

    @contextmanager
    def guard(self) -> Iterator[None]:
        self._check_not_lost()
        with self._one_guard:
            if holder := self._take(self._guard, _GUARD_WAIT_SECONDS):
                raise OSError(errno.EBUSY, f"{holder} keeps it busy")
            self._guarding_thread = threading.get_ident()
            try:
                yield
            finally:
                self._guarding_thread = None
                self._guard.release()

    def _take(self, lease: Lease, timeout: float) -> str | None:
        if not self._checked:
            self._bucket.check_conditions()
            self._checked = True
        return lease.take(timeout)

    def _commit(self, name: str, data: bytes) -> None:
        with self._fenced(Intent(commit=name)):
            if self._bucket.swap(name, data, None):
                return
        with self._fenced(Intent()), suppress(FileNotFoundError):
            if self.get(name) == data:
                return
        raise OSError(errno.EIO, f"{name} was written by another process")

    @contextmanager
    def _fenced(self, intent: Intent) -> Iterator[None]:
        with self._one_intent, ExitStack() as stack:
            if self._lock:
                stack.enter_context(self._lock.intending(intent))
                self._check_not_lost()
            guarding = self._guarding_thread == threading.get_ident()
            if guarding and not stack.enter_context(self._guard.intending(intent)):
                raise OSError(errno.EBUSY, f"it was changed meanwhile by {self._guard.lost_to}")
            yield

    def _check_not_lost(self) -> None:
        if self._lock and self._lock.lost_to:
            raise StoreLost(f"the store {self} was taken over by {self._lock.lost_to}, so this learner must stop")
