"""Files and pipes, one after another."""

import glob
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import msgspec

from streamfm.errors import StreamfmError
from streamfm.settings import SourceSettings
from streamfm.sources.chunk import Chunk, Positions
from streamfm.sources.files.blocks import READ_ERRORS, file_blocks, pipe_blocks, recoded
from streamfm.sources.files.bookmarks import Bookmark, bookmarks_in, find_bookmark, stamp_of
from streamfm.sources.files.formats import FORMATS, binary_format
from streamfm.sources.files.text import TextReader
from streamfm.sources.stream import PositionUpdate, Source, Stream, item_of, map_chunks
from streamfm.sources.tables import match_names
from streamfm.wording import counted

log = logging.getLogger(__name__)

STANDARD_INPUT = Path("-")


class FileSource(Source):
    """Reads files and pipes in turn. Unless it is `learning`, it skips no repeated file, empty row or cut last line."""

    def __init__(
        self, patterns: Sequence[str], settings: SourceSettings, paths: Sequence[str] = (), learning: bool = True
    ) -> None:
        """A column takes the spelling that it has in `paths`."""
        super().__init__()
        self._paths = [path for pattern in patterns for path in expand(pattern)]
        self._settings, self._learning = settings, learning
        self._known_names = dict.fromkeys(paths)
        self._names: tuple[list[str], list[str]] = [], []
        """The last table's, as they came and as they were passed on."""
        if not any(map(_is_pipe, self._paths)):
            self.status.bytes_total = sum(path.stat().st_size for path in self._paths)

    def read(self, positions: Positions) -> Stream:
        known = bookmarks_in(positions)
        for path in self._paths:
            bookmarks = known if self._learning else {}
            try:
                with closing(self._read_pipe(path) if _is_pipe(path) else self._read_file(path, bookmarks)) as items:
                    yield from map_chunks(lambda chunk: [item_of(self._with_known_names(chunk))], items)
            except READ_ERRORS as error:
                raise StreamfmError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error

    def _with_known_names(self, chunk: Chunk) -> Chunk:
        """A column is spelled as in the settings, or else as in the first file that had it."""
        if chunk.table is None or chunk.is_sparse:
            return chunk
        if (names := chunk.table.column_names) != self._names[0]:
            self._names = names, match_names(names, self._known_names)
            self._known_names |= dict.fromkeys(self._names[1])
        return chunk if names == self._names[1] else replace(chunk, table=chunk.table.rename_columns(self._names[1]))

    def _read_pipe(self, path: Path) -> Stream:
        if binary := binary_format(path, self._settings.format):
            raise StreamfmError(f"{binary.title()} cannot be read from a pipe: name the file")
        with sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb") as pipe:
            blocks = recoded(pipe_blocks(pipe.fileno()), self._settings.encoding)
            name = "standard input" if path == STANDARD_INPUT else str(path)
            yield from TextReader(name, None, blocks, Bookmark(""), self._settings, self._learning).chunks()

    def _read_file(self, path: Path, known: dict[str, Bookmark]) -> Stream:
        before, stamp = self.status.bytes_read, stamp_of(path)
        binary = binary_format(path, self._settings.format)
        origin, match = find_bookmark(path, known, None if binary else self._settings.encoding)
        bookmark = Bookmark("") if match is None else known[match]
        if match != origin:
            if match is not None and bookmark.unfinished:  # the line is now this file's to count or to finish
                known[match] = msgspec.structs.replace(bookmark, unfinished=False)
                yield PositionUpdate({match: known[match].position()})
            bookmark = msgspec.structs.replace(bookmark, path=str(path.resolve()), stamp="")

        def on_progress(offset: int) -> None:
            self.status.bytes_read = before + offset

        if bookmark.stamp == stamp:
            log.info("%s has been learned already", path)
        else:
            if bookmark.lines:
                log.info("%s: going on after %s learned already", path, counted(bookmark.lines, "line"))
            if binary:
                read = resolve_name(str(FORMATS[binary].reader))
                bookmark = yield from read(path, origin, _of_whole_file(path, bookmark), on_progress)
            else:
                blocks = recoded(file_blocks(path, on_progress), self._settings.encoding)
                reader = TextReader(str(path), origin, blocks, bookmark, self._settings, self._learning)
                yield from reader.chunks()
                bookmark = reader.bookmark
            known[origin] = msgspec.structs.replace(bookmark, stamp=stamp)
            yield PositionUpdate({origin: known[origin].position()})
        on_progress(path.stat().st_size)


def _of_whole_file(path: Path, bookmark: Bookmark) -> Bookmark:
    """A binary file is known by all of its bytes, and a place in it by a count of records."""
    if bookmark.offset != path.stat().st_size:
        bookmark = Bookmark(bookmark.path, lines=bookmark.lines)
        for block in file_blocks(path):
            bookmark = bookmark.after(block, 0)
    return msgspec.structs.replace(bookmark, stamp="")


def _is_pipe(path: Path) -> bool:
    return path == STANDARD_INPUT or not path.is_file()


def expand(pattern: str) -> list[Path]:
    path = Path(os.path.expanduser(pattern))  # noqa: PTH111 (Path's own raises for an unknown user)
    if path == STANDARD_INPUT:
        return [path]
    if path.is_dir():
        raise StreamfmError(f"{pattern} is a folder: name its files, as in '{path / '*.csv'}'")
    if path.exists():
        return [path]
    matches = glob.glob(str(path), recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
    if paths := sorted(match for match in map(Path, matches) if not match.is_dir()):
        return paths
    raise StreamfmError(f"there is no file {pattern}")
