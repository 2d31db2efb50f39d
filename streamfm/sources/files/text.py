"""Reads records from blocks of text, from a bookmark on."""

import logging
import re
from collections.abc import Generator
from dataclasses import dataclass
from itertools import chain

import msgspec
import numpy as np

from streamfm.errors import Reason, StreamfmError
from streamfm.limits import MAX_RECORD_BYTES
from streamfm.settings import SourceSettings
from streamfm.sources.chunk import Chunk, Position
from streamfm.sources.files.blocks import Blocks
from streamfm.sources.files.bookmarks import Bookmark
from streamfm.sources.files.formats import text_parser
from streamfm.sources.files.framing import JSON_LINES, Framed, Head, TextParser, frame_rows
from streamfm.sources.files.json_parser import JsonArray, JsonLines
from streamfm.sources.stream import IDLE, Idle

log = logging.getLogger(__name__)

_Chunks = Generator[Chunk | Idle, None, None]


@dataclass
class TextReader:
    """Reads one text file or pipe as chunks, and moves its `bookmark` along. A pipe has no `origin`."""

    name: str
    origin: str | None
    blocks: Blocks
    bookmark: Bookmark
    settings: SourceSettings
    learning: bool

    def chunks(self) -> _Chunks:
        head, parser = b"", None
        for block in chain(self.blocks, [None]):
            head += block or b""
            paused = self.origin is None and not block
            if parser := text_parser(Head(self.name, head, self.settings, self.learning, block is None, paused)):
                break
            if len(head) > 2 * MAX_RECORD_BYTES:
                raise StreamfmError(f"{self.name} has no record in its first {len(head):,} bytes")
            yield IDLE
        if parser is not None:
            if self.bookmark.offset < parser.header_bytes:
                self.bookmark = Bookmark(self.bookmark.path).after(head[: parser.header_bytes], parser.header_lines)
            self.blocks = _skipping(chain([head], self.blocks), self.bookmark.offset)
            yield from self._records(parser)

    def _records(self, parser: TextParser) -> _Chunks:
        rest = b""
        while (block := next(self.blocks, None)) is not None:
            if not block:
                yield IDLE
            rest += block
            while block and rest:
                framed = parser.frame(rest, final=False)
                if framed.used:
                    yield self._chunk(parser, rest, framed)
                    rest = rest[framed.used :]
                elif len(rest) > MAX_RECORD_BYTES + len(b"\r"):
                    rest = yield from self._skip_long_line(parser, rest)
                else:
                    break
        if not isinstance(parser, JsonArray):
            yield from self._last_records(parser, rest)
        elif (framed := parser.frame(rest, final=True)).used:  # all whole elements have been read, so this is cut short
            if self.origin and self.learning:
                self._leave_unfinished(parser)
            else:
                yield self._chunk(parser, rest, framed)

    def _last_records(self, parser: TextParser, rest: bytes) -> _Chunks:
        last_line = rest[max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1 :] if rest[-1:] not in b"\r\n" else b""
        while (framed := parser.frame(rest, final=True)).used < len(rest):
            yield self._chunk(parser, rest, framed)
            rest = rest[framed.used :]
        # The file's writer may be halfway through a line. If so, leave that for the next run.
        is_last = self.origin and self.learning and len(framed.flaws) and framed.spans.record(-1) == last_line
        if is_last and not parser.is_whole(last_line):
            rest = rest[: -len(last_line)]
            yield self._chunk(parser, rest, parser.frame(rest, final=True))
            self._leave_unfinished(parser)
        else:
            yield self._chunk(parser, rest, framed)

    def _leave_unfinished(self, parser: TextParser) -> None:
        log.warning("%s ends in part of a record, on %s %d", self.name, parser.unit, self.bookmark.lines + 1)
        self.bookmark = msgspec.structs.replace(self.bookmark, unfinished=True)

    def _chunk(self, parser: TextParser, block: bytes, framed: Framed) -> Chunk:
        start, count = self.bookmark, len(framed.flaws)
        self.bookmark = end = start.after(memoryview(block)[: framed.used], framed.lines_used)

        def position_after(records: int) -> Position | None:
            if self.origin is None:
                return None
            if records == count:
                return end.position()
            passed = memoryview(block)[: framed.spans.starts[records]]
            return start.after(passed, int(framed.lines[records])).position()

        unit, places, table = f"{self.name} {parser.unit}", framed.lines + start.lines + 1, parser.table(block, framed)
        origin, flaws = self.origin or "", framed.flaws
        return Chunk(origin, unit, places, flaws, position_after, framed.spans, table, is_sparse=parser.is_sparse)

    def _skip_long_line(self, parser: TextParser, rest: bytes) -> Generator[Chunk | Idle, None, bytes]:
        """Reject the line that `rest` starts, without ever holding it whole. Returns what follows it."""
        if isinstance(parser, JsonArray):  # a lost bracket looks the same, and would take the rest of the file with it
            raise StreamfmError(
                f"{self.name} element {self.bookmark.lines + 1} is over {MAX_RECORD_BYTES >> 20} MiB or is never "
                "closed; if the events are a list within an object, make that list the whole file"
            )
        line_break = re.compile(rb"\n" if isinstance(parser, JsonLines) else rb"[\r\n]")
        placeholder = frame_rows(rest[: MAX_RECORD_BYTES + 1], True, JSON_LINES)
        assert placeholder.flaws[0] == Reason.TOO_LARGE
        while not (found := line_break.search(rest)):
            self.bookmark = self.bookmark.after(rest, 0)
            yield IDLE
            if (block := next(self.blocks, None)) is None:
                rest = b""
                break
            rest = block
        end = found.start() if found else 0
        self.bookmark = self.bookmark.after(rest[:end], 0)
        yield self._chunk(parser, b"", placeholder._replace(used=0, lines_used=0, lines=np.zeros(1, np.int64)))
        return rest[end:]


def _skipping(blocks: Blocks, count: int) -> Blocks:
    for block in blocks:
        yield block[count:]
        count = max(count - len(block), 0)
