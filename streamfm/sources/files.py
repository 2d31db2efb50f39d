"""Files and pipes, one after another."""

import glob
import logging
import sys
from collections.abc import Callable, Generator, Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from streamfm.errors import StreamfmError
from streamfm.sources.blocks import Blocks, file_blocks, pipe_blocks, recoded
from streamfm.sources.bookmarks import Bookmark, bookmarks_in, find_bookmark, stamp_of
from streamfm.sources.chunk import Chunk, Position, Positions, Source
from streamfm.sources.formats import FileOptions
from streamfm.sources.text import TextReader

log = logging.getLogger(__name__)

STANDARD_INPUT = Path("-")

_PARQUET_SUFFIXES = {".parquet", ".pq"}
_PARQUET_ROWS = 8000


class FileSource(Source):
    def __init__(self, patterns: Sequence[str], options: FileOptions) -> None:
        super().__init__()
        self._paths = [path for pattern in patterns for path in _expand(pattern)]
        self._options = options
        if not any(map(_is_pipe, self._paths)):
            self.status.bytes_total = sum(path.stat().st_size for path in self._paths)

    def read(self, positions: Positions) -> Generator[Chunk | None, None, None]:
        known = bookmarks_in(positions)
        for path in self._paths:
            try:
                yield from (
                    self._read_pipe(path)
                    if _is_pipe(path)
                    else self._read_file(path, known if self._options.learning else {})
                )
            except (OSError, UnicodeError, pa.ArrowException) as error:
                raise StreamfmError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error

    def _read_pipe(self, path: Path) -> Generator[Chunk | None, None, None]:
        if self._is_parquet(path):
            raise StreamfmError("Parquet cannot be read from a pipe: name the file")
        with sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb") as pipe:
            blocks = recoded(pipe_blocks(pipe.fileno()), self._options.encoding)
            name = "standard input" if path == STANDARD_INPUT else str(path)
            yield from TextReader(name, None, blocks, self._options, Bookmark("")).chunks()

    def _read_file(self, path: Path, known: dict[str, Bookmark]) -> Generator[Chunk | None, None, None]:
        before, stamp = self.status.bytes_read, stamp_of(path)
        origin, bookmark = find_bookmark(path, known, partial(self._blocks, path))

        def on_progress(offset: int) -> None:
            self.status.bytes_read = before + offset

        if bookmark.stamp == stamp:
            log.info("%s has been learned already", path)
        else:
            if bookmark.lines:
                log.info("%s: the first %s lines have been learned already", path, f"{bookmark.lines:,}")
            if self._is_parquet(path):
                bookmark = yield from _read_parquet(path, origin, bookmark, on_progress)
            else:
                blocks = recoded(file_blocks(path, on_progress), self._options.encoding)
                reader = TextReader(str(path), origin, blocks, self._options, bookmark)
                yield from reader.chunks()
                bookmark = reader.bookmark
            known[origin] = end = msgspec.structs.replace(bookmark, stamp=stamp)
            yield Chunk(origin, "", np.zeros(0, np.int64), np.zeros(0, np.uint8), lambda _: end.position())
        on_progress(path.stat().st_size)

    def _blocks(self, path: Path) -> Blocks:
        return recoded(file_blocks(path), None if self._is_parquet(path) else self._options.encoding)

    def _is_parquet(self, path: Path) -> bool:
        return self._options.format == "parquet" or (
            not self._options.format and path.suffix.lower() in _PARQUET_SUFFIXES
        )


def _read_parquet(
    path: Path, origin: str, start: Bookmark, on_progress: Callable[[int], None]
) -> Generator[Chunk | None, None, Bookmark]:
    import pyarrow.parquet

    if not start.offset:
        for block in file_blocks(path):
            start = start.after(block, 0)

    def position_after(first: int, count: int) -> Position:
        return msgspec.structs.replace(start, lines=first + count, stamp="").position()

    passed = 0
    with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        for rows in file.iter_batches(_PARQUET_ROWS, use_threads=False):
            table = pa.Table.from_batches([rows])[max(start.lines - passed, 0) :]
            passed += len(rows)
            on_progress(start.offset * passed // file.metadata.num_rows)
            first, flaws = passed - len(table), np.zeros(len(table), np.uint8)
            places = np.arange(first, passed) + 1
            yield (
                Chunk(origin, f"{path} row", places, flaws, partial(position_after, first), table=table)
                if len(table)
                else None
            )
    return msgspec.structs.replace(start, lines=passed)


def _is_pipe(path: Path) -> bool:
    return path == STANDARD_INPUT or not path.is_file()


def _expand(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    matches = glob.glob(str(path), recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
    paths = [path] if path == STANDARD_INPUT or path.exists() else sorted(map(Path, matches))
    if not paths:
        raise StreamfmError(f"there is no file {pattern}")
    if path.is_dir():
        raise StreamfmError(f"{pattern} is a folder: name its files, as in '{path / '*.csv'}'")
    return [path for path in paths if not path.is_dir()]
