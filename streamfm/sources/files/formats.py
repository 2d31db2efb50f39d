"""The text formats, and which one a file is in."""

import json
import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import ClassVar

import pyarrow as pa

from streamfm.errors import StreamfmError
from streamfm.limits import MAX_RECORD_BYTES
from streamfm.sources.files.delimited import FIRST_LINES, Delimited, delimited
from streamfm.sources.files.framing import Framed, frame_json_lines
from streamfm.sources.files.json_arrays import JsonArray
from streamfm.sources.files.options import FileOptions
from streamfm.sources.files.sparse import DIALECTS, SparseLines, dialect_of

BYTE_ORDER_MARK = "\ufeff".encode()
INDENTED_OBJECT = re.compile(rb'\s*\{\s*\n\s*"')

_AVRO_MAGIC = b"Obj\x01"
_JSON_ARRAY = re.compile(rb"\[\s*[{\]]")
_SUFFIXES = {".json": "json", ".jsonl": "json", ".ndjson": "json", ".csv": "csv", ".tsv": "csv", ".vw": "vw"}
_SUFFIXES |= {".ffm": "libffm", ".libffm": "libffm", ".svm": "libsvm", ".libsvm": "libsvm", ".svmlight": "libsvm"}


@dataclass(frozen=True)
class JsonLines:
    header_bytes: int = 0
    """Those of a byte order mark."""
    header_lines: int = 0
    unit: ClassVar[str] = "line"

    def frame(self, block: bytes, final: bool) -> Framed:
        return frame_json_lines(block, final)

    def table(self, block: bytes, framed: Framed) -> pa.Table | None:
        return None

    def is_whole(self, line: bytes) -> bool:
        try:
            json.loads(line.decode("utf-8-sig", errors="replace"), parse_int=str)
        except (ValueError, RecursionError):
            return False
        return True


TextFormat = JsonLines | JsonArray | Delimited | SparseLines


def detect_format(name: str, head: bytes, final: bool, paused: bool, options: FileOptions) -> TextFormat | None:
    """The format of the text that starts with `head`. None if more of it is needed, or if it is blank.

    `paused` says that no more is to be had for now, so a few lines must do.
    """
    if head.startswith(_AVRO_MAGIC):
        raise StreamfmError(f"{name} looks like Avro: pass --format avro, and name a file that is not compressed again")
    text = head.removeprefix(BYTE_ORDER_MARK)
    start, mark_bytes, is_all = text.lstrip(), len(head) - len(text), final or len(head) > MAX_RECORD_BYTES
    suffixes = PurePath(name.lower()).suffixes[-2:]
    by_suffix = [_SUFFIXES[suffix] for suffix in suffixes if suffix in _SUFFIXES]
    named: str | None = options.format or (by_suffix[-1] if by_suffix else None)
    if named in (None, "json") and (_JSON_ARRAY.match(start) or INDENTED_OBJECT.match(start)):
        return JsonArray(mark_bytes)
    if not start or not (is_all or (re.search(rb"[\r\n]", start) and start.rstrip() not in (b"{", b"["))):
        return None
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in start[:2]:
        raise StreamfmError(f"{name} looks like UTF-16: pass --encoding utf-16")
    if named == "json" or (named is None and start.startswith(b"{")):
        return JsonLines(mark_bytes)
    lines = text.splitlines()
    if named is None and options.separator is None:
        named = dialect_of(lines[:FIRST_LINES] if final or text.endswith(b"\n") else lines[:-1][:FIRST_LINES])
    if named in DIALECTS:
        return SparseLines(name, DIALECTS[named], mark_bytes, options.learning)
    if is_all or len(start.splitlines()) > FIRST_LINES or (paused and re.search(rb"[\r\n]+.+[\r\n]", start)):
        return delimited(name, text, mark_bytes, final, options)
    return None
