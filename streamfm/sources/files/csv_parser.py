"""Reads blocks of CSV as tables, in the layout that its first rows show."""

import csv
import logging
import re
from collections import Counter

import numpy as np
import pyarrow as pa

from streamfm.errors import Reason, StreamfmError
from streamfm.limits import MAX_COLUMNS
from streamfm.sources.files.csv_layout import decimal_marks, has_header, normalized, rows_of, separator_of, title_lines
from streamfm.sources.files.framing import FIRST_LINES, Framed, Head, TextParser, frame_rows
from streamfm.sources.tables import as_array

log = logging.getLogger(__name__)


class Csv(TextParser):
    """Rows of cells. A column with no name, such as pandas' index or what follows a last separator, is left out."""

    def __init__(self, head: Head, separator: str, names: list[str], decimal_marks: dict[str, str]) -> None:
        super().__init__(head)
        self.separator, self.names, self.decimal_marks = separator, names, decimal_marks
        self.keep_empty_rows = not head.learning

    def frame(self, block: bytes, final: bool) -> Framed:
        return frame_rows(block, final, ord(self.separator), len(self.names), self.keep_empty_rows)

    def table(self, block: bytes, framed: Framed) -> pa.Table | None:
        """Every cell stays text. A flawed row comes out as empty cells."""
        from pyarrow import csv as arrow_csv

        if framed.flaws.all():
            return None
        _, starts, stops = framed.spans
        flawed, empty_row = framed.flaws != 0, b'""' + self.separator.encode() * (len(self.names) - 1)
        apart = flawed[1:] | flawed[:-1] | (starts[1:] - stops[:-1] > len(b"\r\n"))
        firsts = [0, *(np.flatnonzero(apart) + 1).tolist()]
        runs = [
            empty_row if flawed[first] else memoryview(block)[starts[first] : stops[stop - 1]]
            for first, stop in zip(firsts, [*firsts[1:], len(starts)], strict=True)
        ]
        text = b"\n".join([b"", *runs, b""])  # after a blank line, or Arrow would drop a leading byte order mark
        named = dict.fromkeys(filter(None, self.names), pa.large_binary())
        table = arrow_csv.read_csv(
            pa.py_buffer(text),
            arrow_csv.ReadOptions(column_names=self.names, use_threads=False, block_size=len(text) + 1),
            arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=named, include_columns=list(named)),
        )
        return self._cleaned(table, text)

    def _cleaned(self, table: pa.Table, text: bytes) -> pa.Table:
        """Without spaces around cells, and with plain numbers. Most blocks plainly need neither."""
        from pyarrow import compute

        has_spaces = b" " in text
        has_commas = b"," in text and (self.separator != "," or b'"' in text)
        has_marks = has_commas or b"'" in text or not text.isascii() or "," in self.decimal_marks.values()
        if not (has_spaces or has_marks):
            return table
        columns = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            cells = as_array(column).view(pa.large_string())
            if has_spaces and b" " in cells.buffers()[2].to_pybytes():
                cells = compute.ascii_trim(cells, " ")
            if has_marks and name in self.decimal_marks:
                cells = normalized(cells, self.decimal_marks[name])
            columns.append(cells.view(pa.large_binary()))
        return pa.Table.from_arrays(columns, schema=table.schema)


def csv_parser(head: Head) -> Csv | None:
    """With the separator, header and decimal marks that the first rows show. None if more of them are needed."""
    name, text, final, settings, start = head.name, head.text, head.final, head.settings, head.text.lstrip()
    has_rows = len(start.splitlines()) > FIRST_LINES or (head.paused and re.search(rb"[\r\n]+.+[\r\n]", start))
    if not (head.is_all or has_rows):
        return None
    raw_lines = text.splitlines(keepends=True)
    if not final and len(raw_lines) > 1 and not raw_lines[-1].endswith((b"\r", b"\n")):
        raw_lines.pop()
    blank = next((count for count, line in enumerate(raw_lines) if line.strip()), 0)
    lines = [line.decode(errors="replace") for line in raw_lines[blank : blank + FIRST_LINES]]
    title = title_lines(lines, settings.separator) if settings.header is None else 0
    title_bytes, lines = sum(map(len, raw_lines[: blank + title])), lines[title:]
    separator = settings.separator or separator_of(lines[0])
    framed = frame_rows(text[title_bytes:], final, ord(separator))
    if not len(framed.flaws):
        return None
    first = _first_row(name, framed, separator)
    rows = [first, *(row for row in rows_of(lines, separator)[1:] if len(row) == len(first))]
    header = has_header(name, rows) if settings.header is None else settings.header
    names = first if header else [str(number) for number in range(1, len(first) + 1)]
    repeated, count = Counter([*filter(None, names), ""]).most_common(1)[0]
    if count > 1:
        raise StreamfmError(f"{name} has {count} columns named {repeated!r}; if it has no header, pass --no-header")
    if title:
        log.info("%s: taking line %d as the header, and what is above it as a title", name, blank + title + 1)
    if not header and settings.header is None:
        log.info("%s has no header, so its columns are named 1 to %d", name, len(names))
    parser = Csv(head, separator, names, decimal_marks(name, names, rows[header:], settings.decimal))
    if header:
        header_end = title_bytes + int(framed.spans.stops[0])
        parser.header_bytes += header_end
        parser.header_lines = max(len(text[:header_end].splitlines()) - 1, 0)
    return parser


def _first_row(name: str, framed: Framed, separator: str) -> list[str]:
    if framed.flaws[0] == Reason.TOO_LARGE:
        raise StreamfmError(f"cannot read the first row of {name}: {Reason.TOO_LARGE.explanation}")
    if framed.flaws[0]:
        raise StreamfmError(
            f"{name} does not start with a row of UTF-8 text with closed quotes: if it is in another encoding, pass "
            "--encoding; if it is compressed or Parquet, it must be a file whose name ends in .gz, .zst or .parquet"
        )
    try:
        cells = next(csv.reader([framed.spans.record(0).decode()], delimiter=separator))
    except csv.Error as error:
        raise StreamfmError(f"cannot read the first row of {name}: {error}") from error
    if len(cells) > MAX_COLUMNS:
        raise StreamfmError(f"{name} has {len(cells):,} columns and the limit is {MAX_COLUMNS:,}")
    return [cell.strip() for cell in cells]
