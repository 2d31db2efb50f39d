"""A file is known by its content, and each of its records is read once."""

import gzip
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamfm.errors import StreamfmError
from streamfm.sources.files import blocks
from streamfm.sources.files.bookmarks import bookmarks_in
from streamfm.sources.stream import chunks_in
from tests.commands import train
from tests.features.support import file_chunks, file_source, positions_after

TEXTS = {
    "csv": '\ufeffy,a,b\r\n1,"two\nlines",x\r\n\r\nbroken\n0,"stray,x\n1,é,x\n\n0,"q""",x\n1,last,x',
    "jsonl": '\ufeff{"a": 1}\r\n\n{"a": "é"}\nbroken\n \n{"a": [3]}\n{"a": 4}',
}


def lines(first, stop):
    return "".join(f'{{"y": {number % 2}, "a": {number}}}\n' for number in range(first, stop)).encode()


def records_in(chunk):
    """Each as (line, bytes, cells)."""
    rows = [None] * len(chunk) if chunk.table is None else chunk.table.to_pylist()
    return [
        (chunk.places[index], chunk.raw and chunk.raw.record(index), None if chunk.flaws[index] else rows[index])
        for index in range(len(chunk))
    ]


class Runs:
    """Keeps positions from one run to the next, as a store does."""

    def __init__(self, positions=None):
        self.positions = positions or {}

    def read(self, *paths, **options):
        records = []
        for item in self._chunks(paths, options):
            records += [record for chunk in chunks_in([item]) for record in records_in(chunk)]
            self.positions |= json.loads(json.dumps(positions_after([item])))
        return records

    def numbers(self, *paths):
        return [json.loads(record)["a"] for _, record, _ in self.read(*paths)]

    @property
    def unfinished(self):
        return sum(bookmark.unfinished for bookmark in bookmarks_in(self.positions).values())

    def _chunks(self, paths, options):
        return file_source(*paths, **options).read(dict(self.positions))


def assert_resumes_after_every_record(path, count, **options):
    chunks = file_chunks(path, **options)
    records = [record for chunk in chunks for record in records_in(chunk)]
    after = [{chunk.origin: chunk.position_after(done + 1)} for chunk in chunks for done in range(len(chunk))]
    assert len(records) == count
    for done, positions in enumerate(after, 1):
        assert Runs(positions).read(path, **options) == records[done:]


@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
@pytest.mark.parametrize(("form", "count"), [("csv", 6), ("jsonl", 5)])
@pytest.mark.parametrize(("suffix", "encoding"), [("", None), (".gz", None), ("", "utf-16-le")])
def test_resume_after_every_record(form, count, suffix, encoding, block_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", block_bytes)
    path, content = tmp_path / f"e.{form}{suffix}", TEXTS[form].encode(encoding or "utf-8")
    path.write_bytes(gzip.compress(content) if suffix else content)
    assert_resumes_after_every_record(path, count, encoding=encoding)


def test_resume_after_every_parquet_row(tmp_path):
    pq.write_table(pa.table({"a": range(60)}), tmp_path / "e.parquet", row_group_size=25)
    assert_resumes_after_every_record(tmp_path / "e.parquet", 60)


def test_a_parquet_file_is_known_under_any_name_and_a_changed_one_is_new(tmp_path):
    path, runs = tmp_path / "e.parquet", Runs()
    pq.write_table(pa.table({"a": range(60)}), path)
    assert len(runs.read(path)) == 60
    assert runs.read(path, shutil.copy(path, tmp_path / "copy.parquet")) == []
    pq.write_table(pa.table({"a": range(1, 61)}), path)
    assert len(runs.read(path)) == 60


@pytest.mark.parametrize("count", [3, 500, 60_000], ids=["under the head", "one block", "several blocks"])
def test_a_file_learned_grown_renamed_compressed_and_replaced(count, tmp_path):
    log, rotated, packed, runs = tmp_path / "log", tmp_path / "log.1", tmp_path / "log.2.gz", Runs()
    log.write_bytes(lines(0, count))
    assert len(runs.read(log, log)) == count
    assert runs.read(log) == []
    log.touch()
    assert runs.read(log) == []
    log.write_bytes(lines(0, count + 2))
    assert runs.numbers(log) == [count, count + 1]
    log.rename(rotated).write_bytes(lines(0, count + 3))
    log.write_bytes(lines(-2, 0))
    assert runs.numbers(log, rotated) == [-2, -1, count + 2]
    packed.write_bytes(gzip.compress(rotated.read_bytes(), 1))
    assert runs.read(tmp_path / "log*") == []


def test_a_file_that_differs_only_far_in_is_new(tmp_path):
    path, runs = tmp_path / "log", Runs()
    path.write_bytes(lines(0, 1000))
    runs.read(path)
    path.write_bytes(lines(0, 1000).replace(b"998", b"989"))
    assert len(runs.read(path)) == 1000


def test_files_that_share_only_a_header_are_each_read(tmp_path):
    for name, text in enumerate(["y,a\n", "y,a\n1,x\n", "y,a\n0,z\n"]):
        (tmp_path / f"{name}.csv").write_text(text)
    assert [record for _, record, _ in Runs().read(tmp_path / "*.csv")] == [b"1,x", b"0,z"]


def test_scoring_reads_a_repeated_file_again(tmp_path):
    (tmp_path / "log").write_bytes(lines(0, 3))
    assert len(Runs().read(tmp_path / "log", tmp_path / "log", learning=False)) == 6


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "appended gzip members"])
@pytest.mark.parametrize("name", ["e.jsonl", "e.csv"])
def test_a_file_that_grows_from_any_byte(name, packed, tmp_path):
    # A cut in a CSV row's last cell cannot be told from a whole row, so these have a quoted one.
    text = lines(0, 3) if name == "e.jsonl" else '\ufeffy,site,b\n1,é,"x"\n0,"q,r","z"\n'.encode()
    path, pack = tmp_path / (name + ".gz" * packed), gzip.compress if packed else bytes
    path.write_bytes(pack(text))
    whole = Runs().read(path)
    for cut in range(3, len(text)):
        if text[cut:].startswith((b'"x"', b'"z"')):
            continue
        runs = Runs()
        path.write_bytes(pack(text[:cut]))
        records = runs.read(path)
        path.write_bytes(pack(text[:cut]) + pack(text[cut:]))
        assert (records + runs.read(path), runs.unfinished) == (whole, 0), cut


def test_an_unfinished_line_counts_once_and_no_longer_once_finished_under_another_name(tmp_path):
    log, rotated, runs = tmp_path / "log", tmp_path / "log.1", Runs()
    log.write_bytes(lines(0, 3)[:-5])
    assert (runs.numbers(log), runs.unfinished) == ([0, 1], 1)
    assert (runs.numbers(log.rename(rotated)), runs.unfinished) == ([], 1)
    rotated.write_bytes(lines(0, 3))
    assert (runs.numbers(rotated), runs.unfinished) == ([2], 0)


def test_a_truncated_archive_goes_on_once_it_is_whole(tmp_path):
    path, packed, runs = tmp_path / "log.gz", gzip.compress(lines(0, 80_000), 1), Runs()
    path.write_bytes(packed[:-100])
    with pytest.raises(StreamfmError, match="cannot read"):
        runs.read(path)
    ((_, position),) = runs.positions.items()
    path.write_bytes(packed)
    assert 0 < position["lines"] < 80_000
    assert [place for place, *_ in runs.read(path)] == list(range(position["lines"] + 1, 80_001))


def test_train_reports_an_unfinished_line_and_learns_it_next_time(tmp_path):
    path, arguments = tmp_path / "log", ("--label", "y", "--model", "lr", "--store", tmp_path / "store")
    path.write_bytes(lines(0, 50)[:-5])
    first = train(path, *arguments)
    path.write_bytes(lines(0, 60))
    second = train(path, *arguments)
    assert (first["learned"], first["rejected_by_reason"]) == (49, {"unfinished_line": 1})
    assert (second["learned"], second["rejected"]) == (60, 0)
