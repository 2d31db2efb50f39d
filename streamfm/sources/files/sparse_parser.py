"""Vowpal Wabbit, libffm and libsvm text as tables: a label, a weight, and a column of tokens for each namespace."""

import re

import pyarrow as pa

from streamfm.errors import StreamfmError
from streamfm.limits import MAX_FIELDS
from streamfm.settings import FormatName
from streamfm.sources.files.framing import LINES, Framed, Head, TextParser, frame_rows
from streamfm.sources.files.sparse_columns import Slices
from streamfm.sources.files.sparse_lines import COMMENT, FIRST_NAMESPACE, MAX_NAMESPACES, Namespaces, parse_lines

LABEL, WEIGHT, UNNAMED = "_label", "_weight", "_features"

_LABEL = rb"(?:[-+]?\d[^\s|;]*[ \t]+|[ \t]*)(?:qid:\d+[ \t]+)?"
_PATTERNS: dict[FormatName, re.Pattern[bytes]] = {
    # A space before the first bar, or between features, tells it from a table whose separator is the bar.
    "vw": re.compile(rb"(?:(?:[-+]?\d[^\s|;]*|shared|'\S*)(?: +[^\s|,;]+){0,3} +[^\s|,;]*| *)\|[^\s|,;]* +[^\s|].*"),
    "libffm": re.compile(_LABEL + rb"(?:\d+:\d+:[-+\d.eE]+(?:\s+|$))+(?:#.*)?"),
    "libsvm": re.compile(_LABEL + rb"(?:\d+:[-+\d.eE]+(?:\s+|$))+(?:#.*)?"),
}


def dialect_of(lines: list[bytes]) -> FormatName | None:
    """The format that these first lines are in. A header above them makes them a table."""
    first = next((line for line in lines if not re.fullmatch(rb"\s*(#.*|[-+]?[\d.]+\s*)?", line)), b"")
    return next((name for name, line in _PATTERNS.items() if line.fullmatch(first)), None)


class SparseLines(TextParser):
    """Lines of Vowpal Wabbit, libffm or libsvm text, as the `dialect` says."""

    is_sparse = True

    def __init__(self, dialect: int, head: Head) -> None:
        super().__init__(head)
        self.dialect, self.name, self.learning = dialect, head.name, head.learning

    def frame(self, block: bytes, final: bool) -> Framed:
        framed = frame_rows(block, final, LINES, MAX_FIELDS)  # as many as make a table of bounded size
        kept = framed.spans.data[framed.spans.starts] != COMMENT
        return framed._replace(spans=framed.spans.take(kept), lines=framed.lines[kept], flaws=framed.flaws[kept])

    def table(self, block: bytes, framed: Framed) -> pa.Table | None:
        """Adds the flaws that it finds to those of `framed`."""
        rows, spans, known = len(framed.flaws), framed.spans, Namespaces.allocate()
        slices = Slices.allocate(framed.used // 2 + 2 * rows, rows, len(known.names))
        parse_lines(spans, framed.flaws, self.dialect, self.learning, known, slices)
        if framed.flaws.all():
            return None
        columns = int(known.used[0])
        if columns > FIRST_NAMESPACE + MAX_NAMESPACES:
            raise StreamfmError(f"{self.name} has over {MAX_NAMESPACES:,} namespaces or fields")
        cells = slices.columns(spans.data, columns)
        places = known.names[FIRST_NAMESPACE:columns, :2] - spans.data.ctypes.data
        names = [block[start:stop].decode() for start, stop in places.tolist()]
        # No namespace has a bar in its name, so one in front keeps it apart from ours.
        names = [f"|{name}" if name in (LABEL, WEIGHT, UNNAMED) else name or UNNAMED for name in names]
        # A name may have been only in a flawed line.
        used = [at for at, column in enumerate(cells) if at < FIRST_NAMESPACE or column.buffers()[2].size]
        return pa.Table.from_arrays(cells, [LABEL, WEIGHT, *names]).select(used)

    def is_whole(self, line: bytes) -> bool:
        return self.table(line, self.frame(line, final=True)) is not None
