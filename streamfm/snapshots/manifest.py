"""What a snapshot says about itself. docs/snapshots.md describes the format."""

from typing import Any

import msgspec
from crc32c import crc32c

from streamfm.errors import StreamfmError
from streamfm.features.schema import Schema
from streamfm.joining.state import SavedJoin
from streamfm.models.shape import Shape
from streamfm.sources.chunk import Position

FORMAT = 1
"""Goes up whenever an older version would misread a snapshot. tests/released has a store of each format."""


class DamagedSnapshot(StreamfmError):
    """A file of the snapshot is missing, or is not what was written."""

    def __init__(self, snapshot: str, message: str) -> None:
        self.snapshot = snapshot
        """The one that the file belongs to, which may be an ancestor of the one that was asked for."""
        self.spoiled = {snapshot}
        """It, and those that are known to build on it."""
        super().__init__(message)


class Part(msgspec.Struct, frozen=True):
    """One safetensors file of a snapshot."""

    name: str
    size: int
    crc32c: int


class Hold(msgspec.Struct, frozen=True):
    """Why the gate kept a snapshot from scorers."""

    reason: str
    since: str
    """The first snapshot that was held."""
    latched: bool
    """Otherwise the hold ends as soon as its reason does."""


class Checkpoint(msgspec.Struct, frozen=True):
    """The part of a snapshot that only a resuming learner needs."""

    accumulators: list[Part]
    """One for each part of the weights, in the same order."""
    counters: Part
    hand: int
    evictions: int
    positions: dict[str, Position]
    rejected: dict[str, int]
    non_finite: int
    unplaced: int
    """Records from pipes or Python, which cannot be read again."""
    settings: dict[str, Any]
    """Those that a resumed run keeps unless it is told otherwise."""
    skipped_times: list[tuple[float, float]]
    join: SavedJoin | None
    before_hold: str | None
    """The last snapshot to be published before the latest hold."""


class Manifest(msgspec.Struct, frozen=True):
    """One snapshot: its model, its files, and whether it is published."""

    name: str
    parent: str | None
    """For a delta, the snapshot that it changes."""
    created: float
    schema: Schema
    shape: Shape
    rows: int
    capacity: int
    learned: int
    weights: list[Part]
    hold: Hold | None
    """Scorers pass over a held snapshot, unless it is marked as accepted."""
    checkpoint: Checkpoint | None
    """None for a delta."""
    format: int = FORMAT

    @property
    def saved(self) -> Checkpoint:
        if self.checkpoint is None:
            raise StreamfmError(f"snapshot {self.name} is a delta, and only a checkpoint can be gone back to")
        return self.checkpoint

    @property
    def parts(self) -> list[Part]:
        return [*self.weights, *([*self.saved.accumulators, self.saved.counters] if self.checkpoint else [])]


class _Envelope(msgspec.Struct):
    """A checksummed manifest. If this or `_Versioned` changed, old versions would delete new snapshots as damaged."""

    crc32c: int
    snapshot: msgspec.Raw


class _Versioned(msgspec.Struct):
    """A manifest of any format."""

    format: int


def encode_manifest(manifest: Manifest) -> bytes:
    body = msgspec.json.format(msgspec.json.encode(manifest), indent=1)
    return msgspec.json.encode(_Envelope(crc32c(body), msgspec.Raw(body)))


def decode_manifest(name: str, data: bytes) -> Manifest:
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
        if crc32c(envelope.snapshot) != envelope.crc32c:
            raise DamagedSnapshot(name, f"the manifest of snapshot {name} fails its checksum")
        if (version := msgspec.json.decode(envelope.snapshot, type=_Versioned).format) > FORMAT:
            known = f"this one reads up to format {FORMAT}"
            raise StreamfmError(f"snapshot {name} has format {version}, which needs a newer streamfm: {known}")
        return msgspec.json.decode(envelope.snapshot, type=Manifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DamagedSnapshot(name, f"the manifest of snapshot {name} is damaged: {error}") from error
