"""Every input format, and which one a file is in.

To add one, put its name in `FormatName` (settings/groups.py) and a line in `FORMATS`. A text format needs a
`TextParser`, as in csv_parser.py. A binary one needs a function such as `read_parquet`. Then renew the manual's tables
with `python -m tests.manual.settings_page`.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from streamfm.errors import StreamfmError
from streamfm.settings import FormatName
from streamfm.sources.files.csv_parser import csv_parser
from streamfm.sources.files.framing import FIRST_LINES, Head, TextParser
from streamfm.sources.files.json_parser import INDENTED_OBJECT, JsonArray, JsonLines
from streamfm.sources.files.sparse_lines import LIBFFM, LIBSVM, VW
from streamfm.sources.files.sparse_parser import SparseLines, dialect_of


class Format(NamedTuple):
    """How one format is recognized and read. A text format has a `parser`, and a binary one a `reader`."""

    suffixes: tuple[str, ...]
    parser: Callable[[Head], TextParser | None] | None = None
    """Returns None if it needs more of the text."""
    reader: str | None = None
    """As `module:function`, so that its library is imported only if it is used."""


FORMATS: dict[FormatName, Format] = {
    "json": Format((".json", ".jsonl", ".ndjson"), JsonLines),
    "csv": Format((".csv", ".tsv"), csv_parser),
    "vw": Format((".vw",), partial(SparseLines, VW)),
    "libffm": Format((".ffm", ".libffm"), partial(SparseLines, LIBFFM)),
    "libsvm": Format((".svm", ".libsvm", ".svmlight"), partial(SparseLines, LIBSVM)),
    "parquet": Format((".parquet", ".pq"), reader="streamfm.sources.files.parquet:read_parquet"),
    "avro": Format((".avro",), reader="streamfm.sources.avro.container:read_avro"),
}

_BY_SUFFIX = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}


def binary_format(path: PurePath, named: FormatName | None) -> FormatName | None:
    name = named or _BY_SUFFIX.get(path.suffix.lower())
    return name if name and FORMATS[name].reader else None


def text_parser(head: Head) -> TextParser | None:
    """By `--format`, or else the suffix, or else the content. None if more text is needed, or if it is blank."""
    if head.data.startswith(b"Obj\x01"):
        advice = "pass --format avro, and name a file that is not compressed again"
        raise StreamfmError(f"{head.name} looks like Avro: {advice}")
    text, start = head.text, head.text.lstrip()
    by_suffix = map(_BY_SUFFIX.get, PurePath(head.name.lower()).suffixes[:-3:-1])  # the last may be a codec's
    named = head.settings.format or next((name for name in by_suffix if name and FORMATS[name].parser), None)
    if named in (None, "json") and (re.match(rb"\[\s*[{\]]", start) or INDENTED_OBJECT.match(start)):
        return JsonArray(head)
    if not start or not (head.is_all or (re.search(rb"[\r\n]", start) and start.rstrip() not in (b"{", b"["))):
        return None
    if head.data.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in start[:2]:
        raise StreamfmError(f"{head.name} looks like UTF-16: pass --encoding utf-16")
    if named is None and start.startswith(b"{"):
        named = "json"
    if named is None and head.settings.separator is None:
        lines = text.splitlines()
        named = dialect_of((lines if head.final or text.endswith(b"\n") else lines[:-1])[:FIRST_LINES])
    parser = FORMATS[named or "csv"].parser
    return parser(head) if parser else None
