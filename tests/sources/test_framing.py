"""Framing against Arrow, the csv module and a slow reference, on buffers that end at a guard page."""

import csv
import io
import re
from itertools import pairwise

import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyarrow import csv as arrow_csv

from streamfm.errors import Reason
from streamfm.limits import MAX_RECORD_BYTES
from streamfm.settings import SourceSettings
from streamfm.sources.files.bookmarks import Bookmark
from streamfm.sources.files.framing import JSON_LINES, frame_rows
from streamfm.sources.files.text import TextReader
from streamfm.sources.stream import chunks_in
from tests.guard_page import before_guard_page

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)

PIECES = [b",", b",", b",", b'"', b'"', b'""', b"\n", b"\n", b"\r\n", b"\r", b" ", b"\t", b"a", b"b", b"\0", b"\\"]
PIECES += [b"fifteen letters", "é".encode(), "\ufeff".encode(), b"\xff", b"\xe2\x82", b'a,"b"\n', b'"a\nb",c\n']
soups = st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join)
separators = st.sampled_from(",\t; \x01")


def slow_rows(text, separator, columns):
    """Each row as (bytes, line from 0, flaw)."""
    cell = re.compile(rb'("(?:[^"]|"")*+")?((?(1)|(?!"))[^%s\r\n]*)' % separator)
    rows, start = [], 0
    while start < len(text):
        at, cells, is_valid = start, 0, False
        while found := cell.match(text, at):
            if found[2] and re.search(rb"[\r\n]", text[start : found.end()]) and found[1]:
                break
            at, cells = found.end(), cells + 1
            if text[at : at + 1] != separator:
                is_valid = cells == columns
                break
            at += 1
        stop = at if is_valid else re.compile(rb"[^\r\n]*").match(text, start).end()
        row = text[start:stop]
        is_utf8 = row.decode(errors="ignore").encode() == row
        flaw = Reason.WRONG_CELL_COUNT if not is_valid else Reason.NONE if is_utf8 else Reason.INVALID_UTF8
        if row.strip(b" \t" + separator):
            rows.append((row, len(text[:start].splitlines()), flaw))
        start = stop + 1 + text.startswith(b"\r\n", stop)
    return rows


def framed_rows(framed):
    return [(framed.spans.record(i), framed.lines[i], flaw) for i, flaw in enumerate(framed.flaws)]


def delivered(blocks, name="e.csv", learning=True, **settings):
    """Each record as (bytes, line, flaw, cells), and the position at the end."""
    reader = TextReader(name, "origin", iter(blocks), Bookmark(name), SourceSettings(**settings), learning)
    records = []
    for chunk in filter(len, chunks_in(reader.chunks())):
        rows = [None] * len(chunk) if chunk.table is None else [[*row.values()] for row in chunk.table.to_pylist()]
        for index, (place, flaw, cells) in enumerate(zip(chunk.places, chunk.flaws, rows, strict=True)):
            record = b"" if flaw == Reason.TOO_LARGE else chunk.raw.record(index)
            records.append((record, place, flaw, None if flaw else cells))
    return records, reader.bookmark


def in_blocks(text, cuts):
    return [text[start:stop] for start, stop in pairwise([0, *sorted(cuts), len(text) + max(cuts, default=0)])]


@seeded
@given(soups, separators, st.integers(1, 3))
def test_rows_agree_with_the_reference(noise, separator, columns):
    text = noise.replace(b",", separator.encode())
    framed = frame_rows(before_guard_page(text), True, ord(separator), columns)
    assert framed_rows(framed) == slow_rows(text, separator.encode(), columns)


@seeded
@given(soups)
def test_json_lines_agree_with_split(text):
    lines = [(line, number, 0) for number, line in enumerate(text.split(b"\n")) if line.strip(b" \t\r")]
    assert framed_rows(frame_rows(before_guard_page(text), True, JSON_LINES)) == lines


@seeded
@given(soups, st.integers(1, 3), st.booleans())
@example('\ufeff"a,b"\n'.encode(), 2, True)
@example(b"fifteen letters,\0aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\n" * 200 + b"a\0,b\n" * 200, 2, True)
def test_every_accepted_row_has_the_cells_that_arrow_and_the_csv_module_find(noise, columns, learning):
    names = list("xyz"[:columns])
    records, _ = delivered([",".join(names).encode() + b"\n", noise], header=True, learning=learning)
    for record, _, flaw, cells in records:
        if not flaw:
            alone = arrow_csv.read_csv(
                pa.py_buffer(b"\n" + record + b"\n"),
                arrow_csv.ReadOptions(column_names=names, use_threads=False),
                arrow_csv.ParseOptions(newlines_in_values=True),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
            )
            assert [[cell.strip(b" ") for cell in row.values()] for row in alone.to_pylist()] == [cells]
            assert [[cell.strip(" ").encode() for cell in row] for row in csv.reader([record.decode()])] == [cells]


@seeded
@given(
    st.lists(st.tuples(st.text(), st.text('a,"\r\n\t; é'))),
    separators,
    st.sampled_from([0, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator, quoting):
    rows, text = [("k", *row) for row in rows], io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("x", "y", "z"), *rows])
    records, _ = delivered([text.getvalue().encode()], separator=separator)
    assert [cells for *_, cells in records] == [[cell.strip(" ").encode() for cell in row] for row in rows]


@seeded
@given(soups, st.lists(st.integers(0, 60)), st.sampled_from(["e.csv", "e.jsonl"]), st.booleans())
def test_results_do_not_depend_on_where_blocks_end(noise, cuts, name, marked):
    text = "\ufeff".encode() * marked + b'\r\nx,"y\ny"\r\n' + noise
    whole = delivered([text], name)
    assert delivered(in_blocks(text, cuts), name) == whole
    assert delivered(in_blocks(text, range(len(text))), name) == whole


@settings(seeded, max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from([b"a,", b'a,"', b"  "]), st.integers(-3, 2)), min_size=1, max_size=2),
    st.sampled_from([b"\n", b"\r\n"]),
    st.lists(st.tuples(st.integers(1, 2), st.integers(-3, 12))),
    st.sampled_from(["e.csv", "e.jsonl"]),
)
def test_lines_near_the_size_limit_do_not_depend_on_where_blocks_end(lines, end, cuts, name):
    text = end.join([b"x,y", *(start.ljust(MAX_RECORD_BYTES + more) for start, more in lines), b"c,d", b""])
    records, position = delivered(in_blocks(text, [count * MAX_RECORD_BYTES + more for count, more in cuts]), name)
    whole, whole_position = delivered([text], name)
    assert ([hash(str(record)) for record in records], position) == ([hash(str(r)) for r in whole], whole_position)
    assert (records[-1][0].strip(), records[-1][1], position.offset) == (b"c,d", len(lines) + 2, len(text))


def test_two_stray_quotes_do_not_swallow_the_rows_between_them():
    records, _ = delivered([b'y\tquery\n1\t"best tv\n0\tplain\n1\t"cheap tv\n0\tlast\n'], "e.tsv")
    assert [cells for *_, cells in records] == [None, [b"0", b"plain"], None, [b"0", b"last"]]
