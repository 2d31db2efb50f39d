"""Whether what was read from files can be read again."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from streamfm.sources.chunk import Positions
from streamfm.sources.files.blocks import READ_ERRORS, file_blocks, recoded
from streamfm.sources.files.bookmarks import Bookmark, bookmarks_in, find_bookmark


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
        return find_bookmark(path, {"": bookmark}, lambda: recoded(file_blocks(path), encoding))[1] is not None
    return False
