"""Formats, archives, globs and pipes."""

import bz2
import gzip
import os
import random
import threading
from typing import get_args

import lz4.frame
import pytest
import zstandard

from streamfm.errors import StreamfmError
from streamfm.limits import MAX_COLUMNS
from streamfm.settings import FormatName, SourceSettings
from streamfm.sources.files.formats import FORMATS
from streamfm.sources.files.source import FileSource
from streamfm.sources.stream import chunks_in
from tests.commands import train
from tests.features.support import file_chunks

PACKERS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "lz4": lz4.frame.compress}
TEXT = "y,site\n1,café\n0,b\n"
ROWS = [{"y": b"1", "site": "café".encode()}, {"y": b"0", "site": b"b"}]


def rows(*paths, **options):
    return [row for chunk in file_chunks(*paths, **options) if chunk for row in chunk.table.to_pylist()]


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        *(TEXT.replace(",", separator) for separator in ",\t;|"),
        *(TEXT.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,\n", "\n  \n")),
        "\ufeff" + TEXT,
        "\n\n" + TEXT.rstrip(),
        '\ufeff"y";"site"\n"1";"café"\n"0";"b"\n',
        "y , site \n1,café\n0,b\n",
        TEXT.replace(",", ", "),
        "y,site\n 1 ,café \n0,  b\n",
        "Clicks in May\n\n" + TEXT,
        "Clicks,\n,\n" + TEXT,
        "sep=;\r\n" + TEXT.replace(",", ";"),
        "# from, to, and more\n" + TEXT,
        ",y,site,,\n0,1,café,,\n1,0,b,,\n",
    ],
    ids=ascii,
)
@pytest.mark.parametrize("name", ["e.CSV", "log"])
def test_csv_as_people_save_it(name, text, write):
    assert rows(write(name, text)) == ROWS


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_named_encoding(encoding, write):
    assert rows(write("e.csv", TEXT.encode(encoding)), encoding=encoding) == ROWS


def test_without_a_header_columns_are_numbered(write):
    assert rows(write("e.txt", "1 1\n"), header=False, separator=" ") == [{"1": b"1", "2": b"1"}]


def test_a_first_row_that_is_plainly_data_is_no_header(write):
    assert rows(write("e.csv", "1,a\n0,b\n1,c\n"))[0] == {"1": b"1", "2": b"a"}
    assert list(rows(write("e.csv", "1,a\n0,b\n1,c\n"), header=True)[0]) == ["1", "a"]
    assert list(rows(write("e.csv", "0,1,2,3\n0,5,a,b\n"))[0]) == ["0", "1", "2", "3"]


def test_a_header_narrower_than_its_rows_is_no_title(write):
    (chunk,) = filter(None, file_chunks(write("e.csv", "y,a,b\nr,no,c,d\ns,yes,e,f\n")))
    assert chunk.flaws.all()


def test_columns_are_spelled_as_in_the_settings_or_the_first_file(write):
    files = write("1.csv", " click ,Site Id,a,A\n1,b,c,d\n"), write("2.csv", "CLICK,site_id,a,A\n1,b,c,d\n")
    assert [list(row) for row in rows(*files, paths=("Click",))] == [["Click", "Site Id", "a", "A"]] * 2


@pytest.mark.parametrize(
    ("cells", "decimal", "plain"),
    [
        ("1,5 -0,25 1,234 1.234,5 1.234 1,5E-03", None, "1.5 -0.25 1.234 1234.5 1234 1.5E-03"),
        ("1.5 1,234 1,234.5 1.234", None, "1.5 1234 1234.5 1.234"),
        ("192.168.100.200 1.234", None, "192.168.100.200 1.234"),
        ("1.234 5.678", None, "1.234 5.678"),
        ("1,234 1.234", ",", "1.234 1234"),
        ("1,234 1.234", ".", "1234 1.234"),
        ("1,2 1,2,3 a,b", None, "1,2 1,2,3 a,b"),
        ("7 8 39,68", None, "7 8 39,68"),
        ("7 " * 300 + "1,5", ",", "7 " * 300 + "1.5"),
    ],
    ids=lambda given: ascii(given)[:20],
)
@pytest.mark.parametrize("row", ["1;{}", '1,"{}"'])
def test_decimal_marks(cells, decimal, plain, row, write):
    text = "\n".join([f"y{row[1]}n", *map(row.format, cells.split())])
    assert [row["n"].decode() for row in rows(write("e.csv", text), decimal=decimal)] == plain.split()


def test_a_row_of_empty_cells_keeps_its_place_in_scoring(write):
    assert len(rows(write("e.csv", "a,b\n1,2\n,\n\n3,4\n"), learning=False)) == 3


@pytest.mark.parametrize("start", ["", "\n", "\ufeff", "\ufeff\r\n"])
def test_json_lines_are_known_by_content(start, write):
    (chunk,) = filter(None, file_chunks(write("log", start + '{"a": 1}\n\n{"a": 2}\n')))
    assert [chunk.raw.record(index) for index in range(len(chunk))] == [b'{"a": 1}', b'{"a": 2}']


@pytest.mark.parametrize("suffix", PACKERS)
def test_archives_of_several_members(suffix, write):
    pack = PACKERS[suffix]
    assert rows(write(f"e.csv.{suffix}", pack(TEXT[:9].encode()) + pack(TEXT[9:].encode()))) == ROWS


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("kept", [5, 1000, -1])
def test_a_truncated_archive_is_an_error(suffix, kept, write):
    rng = random.Random(0)
    packed = PACKERS[suffix]((TEXT + "".join(f"1,{rng.random()}\n" for _ in range(1000))).encode())
    with pytest.raises(StreamfmError, match=rf"cannot read .*e\.csv\.{suffix}"):
        rows(write(f"e.csv.{suffix}", packed[:kept]))


@pytest.mark.parametrize("name", ["e.csv", "e.jsonl", "e.csv.gz"])
def test_an_empty_file_has_no_records(name, write):
    assert rows(write(name, b"")) == []


def test_a_glob_is_read_in_order_of_name(write, tmp_path):
    for name in ("b/2.csv", "a/9.csv", "a/1.csv", "a/other.txt"):
        write(name, f"name\n{name}\n")
    (tmp_path / "folder.csv").mkdir()
    assert [row["name"] for row in rows(tmp_path / "**" / "*.csv")] == [b"a/1.csv", b"a/9.csv", b"b/2.csv"]


def test_a_name_that_looks_like_a_glob(write):
    assert rows(write("e[1].csv", TEXT)) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.csv", TEXT.encode("utf-16"), "--encoding utf-16"),
        ("e.csv", "café\n".encode("cp1252"), "--encoding"),
        ("e.csv", gzip.compress(TEXT.encode(), mtime=0), "if it is compressed"),
        ("e.csv.gz", TEXT, "cannot read"),
        ("e.parquet", TEXT, "cannot read"),
        ("e.csv", "5,a\n6,b\n", "'5' in its first row, which may be data: pass --header or --no-header"),
        ("e.csv", "y;n\n1;1,234\n0;12\n", "'1,234' in the column 'n': pass --decimal ,"),
        ("e.json", '[{"a": 1, ' + '{"a": 2},' * 200_000, "element 1 is over 1 MiB or is never closed"),
        ("e.csv", "1,0,1\n", "2 columns named '1'; if it has no header, pass --no-header"),
        ("e.csv", ",".join(map(str, range(MAX_COLUMNS + 1))), "4,097 columns and the limit is 4,096"),
    ],
    ids=lambda given: ascii(given)[:16],
)
def test_a_file_that_cannot_be_read_names_the_cause(name, content, message, write):
    with pytest.raises(StreamfmError, match=message):
        rows(write(name, content))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("{}/none.csv", "there is no file"), ("{}/*", "there is no file"), ("~no-user/e", "no file"), ("{}", "a folder")],
)
def test_a_name_that_is_no_file(pattern, message, tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(StreamfmError, match=message):
        rows(pattern.format(tmp_path))


def test_a_fifo_delivers_each_line_as_it_arrives_and_has_no_position(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    seen = threading.Event()

    def feed():
        with (tmp_path / "fifo").open("wb", buffering=0) as fifo:
            fifo.write("y,site\n1,café\n0,".encode())
            seen.wait(60)
            fifo.write(b"b")

    threading.Thread(target=feed, daemon=True).start()
    chunks = chunks_in(FileSource([str(tmp_path / "fifo")], SourceSettings()).read({}))
    first = next(chunks)
    seen.set()
    assert (first.table.to_pylist(), first.position_after(1)) == (ROWS[:1], None)
    assert [chunk.table.to_pylist() for chunk in chunks] == [ROWS[1:]]


def test_standard_input_learns_as_the_file_does(write):
    text = TEXT + "1,b\nbroken\n" * 50
    piped = train("-", "--label", "y", "--model", "lr", stdin=text)
    named = train(write("e.csv", text), "--label", "y", "--model", "lr")
    assert (piped["learned"], piped["rejected"], piped["logloss"]) == (52, 50, named["logloss"])


def test_every_format_that_the_settings_name_has_one_way_to_be_read():
    assert set(FORMATS) == set(get_args(FormatName))
    assert all(bool(entry.parser) != bool(entry.reader) for entry in FORMATS.values())
