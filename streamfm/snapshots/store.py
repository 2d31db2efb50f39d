"""Reads and writes the snapshots of one store."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy
from crc32c import crc32c

from streamfm.errors import StreamfmError
from streamfm.models.model import Tensors
from streamfm.snapshots.blobs import Blobs
from streamfm.snapshots.folder import Folder
from streamfm.snapshots.manifest import DamagedSnapshot, Manifest, Part, decode_manifest, encode_manifest

_NAME = r"\d{10}-[0-9a-f]{6}"
_DTYPES = {f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)}
_MANIFEST = re.compile(rf"({_NAME})\.json")


def sequence_of(name: str) -> int:
    return int(name.partition("-")[0])


def name_after(last: str) -> str:
    """A sequence number, and a random suffix so that no name recurs if the store is made anew."""
    return f"{sequence_of(last) + 1:010}-{secrets.token_hex(3)}"


def _snapshot_of(file: str) -> str:
    return file.rpartition("/")[2].partition(".")[0]


def open_blobs(location: str | Path) -> Blobs:
    """Touches neither disk nor network."""
    url = re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", str(location))
    if url is None:
        return Folder(Path(location))
    if url[1].lower() == "s3":
        from streamfm.snapshots.lease import LeasedBucket  # boto3 is slow to import

        return LeasedBucket(str(location))
    raise StreamfmError(f"a store is a folder or s3://BUCKET/PREFIX, not {url[0]}")


class Mark(StrEnum):
    """What an operator can say about a snapshot."""

    PINNED = "pinned"
    ACCEPTED = "accepted"


class Store:
    """The snapshots in one folder or S3 prefix."""

    def __init__(self, location: str | Path) -> None:
        self._blobs = open_blobs(location)
        self.poll_seconds, self.is_remote = self._blobs.poll_seconds, self._blobs.is_remote

    def __str__(self) -> str:
        return str(self._blobs)

    def lock(self) -> None:
        with self._io("open"):
            self._blobs.lock()

    def unlock(self) -> None:
        self._blobs.unlock()

    def names(self) -> list[str]:
        """The snapshots, oldest first."""
        with self._io("read"):
            return [found[1] for name in self._blobs.names("manifests") if (found := _MANIFEST.fullmatch(name))]

    def find(self, given: str) -> str:
        """The snapshot with this name or sequence number."""
        for name in self.names():
            if given == name or given.zfill(10) == name.partition("-")[0]:
                return name
        raise StreamfmError(f"there is no snapshot {given} in {self}")

    def next_name(self) -> str:
        return name_after(max(self.names(), default="0"))

    def manifest(self, name: str) -> Manifest:
        manifest = decode_manifest(name, self._get(f"manifests/{name}.json"))
        if manifest.name != name:
            raise DamagedSnapshot(name, f"the manifest of snapshot {name} is that of {manifest.name}")
        return manifest

    def read(self, part: Part) -> Tensors:
        """Read-only views of the file's bytes. The library's own reader would copy them while holding the GIL."""
        data = memoryview(self._checked(part))
        start = 8 + int.from_bytes(data[:8], "little")
        header, body = msgspec.json.decode(data[8:start]), data[start:]
        return {
            name: np.frombuffer(body[slice(*entry["data_offsets"])], _DTYPES[entry["dtype"]]).reshape(entry["shape"])
            for name, entry in header.items()
        }

    def verified(self, manifest: Manifest) -> Manifest:
        """Raises `DamagedSnapshot` unless every part is whole."""
        for part in manifest.parts:
            self._checked(part)
        return manifest

    def write(self, snapshot: str, title: str, tensors: Tensors) -> Part:
        # safetensors writes an array's buffer as it lies, whatever its strides.
        data = safetensors.numpy.save({name: np.require(array, requirements="C") for name, array in tensors.items()})
        part = Part(f"{snapshot}.{title}.safetensors", len(data), crc32c(data))
        with self._io("write to"):
            self._blobs.put(f"parts/{part.name}", data)
        return part

    def commit(self, manifest: Manifest) -> None:
        """The snapshot exists from here on."""
        with self._io("write to"):
            self._blobs.put(f"manifests/{manifest.name}.json", encode_manifest(manifest))

    def part_names(self) -> set[str]:
        with self._io("read"):
            return set(self._blobs.names("parts"))

    def marked(self, mark: Mark) -> set[str]:
        with self._io("read"):
            return {_snapshot_of(name) for name in self._blobs.names("marks") if name.endswith(f".{mark}")}

    def set_mark(self, name: str, mark: Mark, is_set: bool = True) -> None:
        with self.guarded():
            if name not in self.names():
                raise StreamfmError(f"there is no snapshot {name} in {self}")
            if is_set:
                self._blobs.put(f"marks/{name}.{mark}", b"")
            else:
                self._blobs.delete(f"marks/{name}.{mark}")

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """No mark changes meanwhile."""
        with self._io("change"), self._blobs.guard():
            yield

    def keep_only(self, names: set[str], parts: set[str], up_to: str | None) -> None:
        """Delete all other snapshots and parts, manifests first, so that no snapshot ever lacks a part."""
        manifests, marks = {f"{name}.json" for name in names}, {f"{name}.{mark}" for name in names for mark in Mark}
        for prefix, kept in ("manifests", manifests), ("marks", marks), ("parts", parts):
            for name in self._blobs.names(prefix):
                is_unwanted = name not in kept and re.match(_NAME, name)
                if is_unwanted and not (up_to and sequence_of(name) > sequence_of(up_to)):
                    self._blobs.delete(f"{prefix}/{name}")

    def _checked(self, part: Part) -> bytes:
        data = self._get(f"parts/{part.name}")
        if len(data) != part.size or crc32c(data) != part.crc32c:
            raise DamagedSnapshot(_snapshot_of(part.name), f"parts/{part.name} fails its checksum")
        return data

    def _get(self, name: str) -> bytes:
        with self._io("read"):
            try:
                return self._blobs.get(name)
            except FileNotFoundError:
                raise DamagedSnapshot(_snapshot_of(name), f"{name} is missing") from None

    @contextmanager
    def _io(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StreamfmError(f"cannot {verb} the store {self}: {error.strerror or error}") from error
