"""Reads records from blocks of text, from a bookmark on."""

import logging
import re
from collections.abc import Generator
from itertools import chain

import msgspec
import numpy as np

from streamfm.errors import Reason, StreamfmError
from streamfm.limits import MAX_RECORD_BYTES
from streamfm.sources.chunk import Chunk, Position
from streamfm.sources.files.blocks import Blocks
from streamfm.sources.files.bookmarks import Bookmark
from streamfm.sources.files.delimited import Delimited
from streamfm.sources.files.formats import JsonLines, TextFormat, detect_format
from streamfm.sources.files.framing import Framed
from streamfm.sources.files.json_arrays import JsonArray
from streamfm.sources.files.options import FileOptions
from streamfm.sources.files.sparse import SparseLines
from streamfm.sources.stream import (
    IDLE,
    Idle,
)

log = logging.getLogger(__name__)

_Chunks = Generator[Chunk | Idle, None, None]


class TextReader:
    """`origin` is None for a pipe, which has no positions."""

    def __init__(self, name: str, origin: str | None, blocks: Blocks, options: FileOptions, start: Bookmark) -> None:
        self.bookmark = start
        self._name, self._origin, self._blocks, self._options = name, origin, blocks, options

    def chunks(self) -> _Chunks:
        head, form = b"", None
        for block in chain(self._blocks, [None]):
            head += block or b""
            paused = self._origin is None and not block
            if form := detect_format(self._name, head, block is None, paused, self._options):
                break
            if len(head) > 2 * MAX_RECORD_BYTES:
                raise StreamfmError(f"{self._name} has no record in its first {len(head):,} bytes")
            yield IDLE
        if form is not None:
            if self.bookmark.offset < form.header_bytes:
                self.bookmark = Bookmark(self.bookmark.path).after(head[: form.header_bytes], form.header_lines)
            self._blocks = _skipping(chain([head], self._blocks), self.bookmark.offset)
            yield from self._records(form)

    def _records(self, form: TextFormat) -> _Chunks:
        rest = b""
        while (block := next(self._blocks, None)) is not None:
            if not block:
                yield IDLE
            rest += block
            while block and rest:
                framed = form.frame(rest, final=False)
                if framed.used:
                    yield self._chunk(form, rest, framed)
                    rest = rest[framed.used :]
                elif len(rest) > MAX_RECORD_BYTES + len(b"\r"):
                    rest = yield from self._skip_long_line(form, rest)
                else:
                    break
        yield from self._last_element(form, rest) if isinstance(form, JsonArray) else self._last_records(form, rest)

    def _last_element(self, form: JsonArray, rest: bytes) -> _Chunks:
        """All whole elements have been read, so any that is left is cut short."""
        if not (framed := form.frame(rest, final=True)).used:
            return
        if self._origin and self._options.learning:
            self._leave_unfinished(form)
        else:
            yield self._chunk(form, rest, framed)

    def _last_records(self, form: JsonLines | Delimited | SparseLines, rest: bytes) -> _Chunks:
        last_line = rest[max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1 :] if rest[-1:] not in b"\r\n" else b""
        while (framed := form.frame(rest, final=True)).used < len(rest):
            yield self._chunk(form, rest, framed)
            rest = rest[framed.used :]
        # The file's writer may be halfway through a line. If so, leave that for the next run.
        unfinished = bool(
            self._origin
            and self._options.learning
            and len(framed.flaws)
            and framed.spans.record(-1) == last_line
            and not form.is_whole(last_line)
        )
        if unfinished:
            rest = rest[: -len(last_line)]
            framed = form.frame(rest, final=True)
        yield self._chunk(form, rest, framed)
        if unfinished:
            self._leave_unfinished(form)

    def _leave_unfinished(self, form: TextFormat) -> None:
        log.warning("%s ends in part of a record, on %s %d", self._name, form.unit, self.bookmark.lines + 1)
        self.bookmark = msgspec.structs.replace(self.bookmark, unfinished=True)

    def _chunk(self, form: TextFormat, block: bytes, framed: Framed) -> Chunk:
        start, count = self.bookmark, len(framed.flaws)
        self.bookmark = end = start.after(memoryview(block)[: framed.used], framed.lines_used)

        def position_after(records: int) -> Position | None:
            if self._origin is None:
                return None
            if records == count:
                return end.position()
            passed = memoryview(block)[: framed.spans.starts[records]]
            return start.after(passed, int(framed.lines[records])).position()

        places = framed.lines + start.lines + 1
        return Chunk(
            self._origin or "",
            f"{self._name} {form.unit}",
            places,
            framed.flaws,
            position_after,
            framed.spans,
            form.table(block, framed),
            is_sparse=isinstance(form, SparseLines),
        )

    def _skip_long_line(self, form: TextFormat, rest: bytes) -> Generator[Chunk | Idle, None, bytes]:
        """Reject the line that `rest` starts, without ever holding it whole. Returns what follows it."""
        if isinstance(form, JsonArray):  # a lost bracket looks the same, and would take the rest of the file with it
            raise StreamfmError(
                f"{self._name} element {self.bookmark.lines + 1} is over {MAX_RECORD_BYTES >> 20} MiB or is never "
                "closed; if the events are a list within an object, make that list the whole file"
            )
        line_break = re.compile(rb"\n" if isinstance(form, JsonLines) else rb"[\r\n]")
        stand_in = JsonLines().frame(rest[: MAX_RECORD_BYTES + 1], final=True)
        assert stand_in.flaws[0] == Reason.TOO_LARGE
        while not (found := line_break.search(rest)):
            self.bookmark = self.bookmark.after(rest, 0)
            yield IDLE
            if (block := next(self._blocks, None)) is None:
                rest = b""
                break
            rest = block
        end = found.start() if found else 0
        self.bookmark = self.bookmark.after(rest[:end], 0)
        yield self._chunk(form, b"", stand_in._replace(used=0, lines_used=0, lines=np.zeros(1, np.int64)))
        return rest[end:]


def _skipping(blocks: Blocks, count: int) -> Blocks:
    for block in blocks:
        yield block[count:]
        count = max(count - len(block), 0)
