"""Positions in files. A file is known by the checksum of what was read from it, not by its name."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from crc32c import crc32c

from streamfm.sources.chunk import Position, Positions
from streamfm.sources.files.blocks import READ_ERRORS, Blocks, file_blocks, recoded

_PREFIX = "file:"
_HEAD_BYTES = 4096


class Bookmark(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far a file has been read, as a checkpoint stores it."""

    path: str
    offset: int = 0
    """Bytes read, after decompression. A Parquet file counts as read whole."""
    checksum: int = 0
    head_checksum: int = 0
    """Of the first 4 KiB, to rule out other files without reading them through."""
    lines: int = 0
    """Line breaks passed, or Parquet rows."""
    stamp: str = ""
    """Set at the end of the file. While it still matches, the file need not be opened."""
    unfinished: bool = False
    """The file ends in part of a record, which starts at `offset`."""

    def after(self, data: bytes | memoryview, lines: int) -> "Bookmark":
        head = crc32c(data[: max(_HEAD_BYTES - self.offset, 0)], self.head_checksum)
        return Bookmark(self.path, self.offset + len(data), crc32c(data, self.checksum), head, self.lines + lines)

    def position(self) -> Position:
        return dict(msgspec.to_builtins(self))

    def position_after(self, passed: int, count: int) -> Position:
        """In a binary file, after `count` records of a chunk that follows those `passed`."""
        return msgspec.structs.replace(self, lines=passed + count).position()


def bookmarks_in(positions: Positions) -> dict[str, Bookmark]:
    return {origin: msgspec.convert(at, Bookmark) for origin, at in positions.items() if origin.startswith(_PREFIX)}


def stamp_of(path: Path) -> str:
    status = path.stat()
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def find_bookmark(path: Path, known: dict[str, Bookmark], encoding: str | None) -> tuple[str, str | None]:
    """The file's origin, and that of the furthest known bookmark whose bytes it starts with, if any.

    They differ if the file is new under this name. The other bookmark stays, as its own file may come again.
    """
    name, stamp = str(path.resolve()), stamp_of(path)
    same_path = [origin for origin, bookmark in known.items() if bookmark.path == name]
    for origin in same_path:
        if known[origin].stamp == stamp:
            return origin, origin
    matches = _matching(known, recoded(file_blocks(path), encoding)) if known else []
    best = max(matches, key=lambda each: (known[each].offset, known[each].lines, each in same_path), default=None)
    return best if best in same_path else f"{_PREFIX}{name}#{len(same_path) + 1}", best


def _matching(known: dict[str, Bookmark], blocks: Blocks) -> list[str]:
    pending = sorted(known, key=lambda origin: -known[origin].offset)
    seen, matches = Bookmark(""), []
    for block in blocks:
        before, seen = seen, seen.after(block, 0)
        if before.offset < _HEAD_BYTES <= seen.offset:
            head = seen.head_checksum
            pending = [key for key in pending if known[key].offset < _HEAD_BYTES or known[key].head_checksum == head]
        while pending and (wanted := known[pending[-1]]).offset <= seen.offset:
            origin = pending.pop()
            if crc32c(memoryview(block)[: wanted.offset - before.offset], before.checksum) == wanted.checksum:
                matches.append(origin)
        if not pending:
            break
    return matches


def lost_files(positions: Positions, patterns: Sequence[str], encoding: str | None) -> list[str]:
    """The files whose bytes are neither where they were nor in any file that the patterns match."""
    elsewhere = [match for pattern in patterns for match in glob.glob(pattern, recursive=True)]  # noqa: PTH207
    return [
        bookmark.path
        for bookmark in bookmarks_in(positions).values()
        if not any(_holds(Path(path), bookmark, encoding) for path in [bookmark.path, *elsewhere])
    ]


def _holds(path: Path, bookmark: Bookmark, encoding: str | None) -> bool:
    with suppress(*READ_ERRORS):
        return find_bookmark(path, {"": bookmark}, encoding)[1] is not None
    return False
