"""Cuts JSON lines, an array or indented objects into records, which `features.json` validates and reads."""

import json
import re

import numpy as np

from streamfm.compiled.jit import inline, kernel
from streamfm.compiled.raw import WIDE, WINDOW, equal, lowest_bit, wide_window, window
from streamfm.compiled.text import COMMA, NEWLINE, QUOTE, Text, byte, text_of
from streamfm.errors import Reason
from streamfm.limits import MAX_RECORD_BYTES
from streamfm.sources.chunk import Spans
from streamfm.sources.files.framing import JSON_LINES, Framed, TextParser, frame_rows
from streamfm.sources.words import BACKSLASH, CLOSE_ARRAY, CLOSE_OBJECT, OPEN_ARRAY, OPEN_OBJECT, skip_spaces

INDENTED_OBJECT = re.compile(rb'\s*\{\s*\n\s*"')

_MOST_RECORDS = 1 << 14
_UNCLOSED = 0  # in place of an address


class JsonLines(TextParser):
    """One JSON object on each line."""

    def frame(self, block: bytes, final: bool) -> Framed:
        return frame_rows(block, final, JSON_LINES)

    def is_whole(self, line: bytes) -> bool:
        try:
            json.loads(line.decode("utf-8-sig", errors="replace"), parse_int=str)
        except (ValueError, RecursionError):
            return False
        return True


class JsonArray(TextParser):
    """An array's elements, or indented objects. What follows the last is never used, so the array can grow."""

    unit = "element"  # these are counted in place of lines

    def frame(self, block: bytes, final: bool) -> Framed:
        data, (starts, stops) = np.frombuffer(block, np.uint8), np.empty((2, _MOST_RECORDS), np.int64)
        count = _frame(Spans(data, starts, stops), final)
        starts, stops = starts[:count], stops[:count]
        flaws = np.where(stops - starts > MAX_RECORD_BYTES, Reason.TOO_LARGE, 0).astype(np.uint8)
        return Framed(Spans(data, starts, stops), np.arange(count), flaws, int(stops[-1]) if count else 0, count)


@inline
def _next_record(text: Text, at: int) -> int:
    """Passes over the commas and brackets of the array, and of any that follow it."""
    while True:
        at = skip_spaces(text, at)
        character = byte(text, at)
        if character == OPEN_ARRAY:
            following = byte(text, skip_spaces(text, at + 1))
            if following != OPEN_OBJECT and following != CLOSE_ARRAY:
                return at
        elif character != COMMA and character != CLOSE_ARRAY:
            return at
        at += 1


@inline
def _string_end(text: Text, at: int) -> int:
    """The address of the closing quote. No string holds a line break, so a stray quote spoils only its line."""
    while at < text.stop:
        lanes = window(at, text.limit)
        run = lowest_bit(equal(lanes, QUOTE) | equal(lanes, BACKSLASH) | equal(lanes, NEWLINE) | 1 << WINDOW)
        at += run
        if run < WINDOW:
            if byte(text, at) != BACKSLASH:
                break
            at += 2
    return at


@inline
def _skip_object(text: Text, at: int) -> tuple[int, int]:
    """Passes over an object by whole windows, up to its last bracket or to an escape or a stray quote.

    Returns an address outside any string, and the depth there.
    """
    safe, safe_depth, depth, quoted = at, 0, 0, 0
    while at + WIDE <= text.stop:
        lanes = wide_window(at, text.limit)
        strings = equal(lanes, QUOTE)
        for shift in (1, 2, 4, 8, 16):  # each bit becomes the parity of the quotes up to it
            strings ^= strings << shift
        strings ^= quoted
        if equal(lanes, BACKSLASH) | equal(lanes, NEWLINE) & strings:
            break
        opening = equal(lanes, OPEN_OBJECT) | equal(lanes, OPEN_ARRAY)
        brackets = (opening | equal(lanes, CLOSE_OBJECT) | equal(lanes, CLOSE_ARRAY)) & ~strings
        while brackets:
            place = lowest_bit(brackets)
            depth += 1 if opening >> place & 1 else -1
            if not depth:
                return at + place, 1
            brackets &= brackets - 1
        at, quoted = at + WIDE, -(strings >> WIDE - 1 & 1)
        safe, safe_depth = (safe, safe_depth) if quoted else (at, depth)
    return safe, safe_depth


@inline
def _record_end(text: Text, at: int) -> int:
    start, depth = at, 0
    if byte(text, at) == OPEN_OBJECT:
        at, depth = _skip_object(text, at)
    while at < text.stop:
        character = byte(text, at)
        if character == QUOTE:
            at = _string_end(text, at + 1)
        elif character == OPEN_OBJECT or character == OPEN_ARRAY:
            depth += 1
        elif character == CLOSE_OBJECT or character == CLOSE_ARRAY:
            if depth <= 1:
                return max(at + depth, start + 1)
            depth -= 1
        elif depth == 0 and (character == COMMA or character == NEWLINE):
            return at
        at += 1
    return _UNCLOSED


@kernel
def _frame(out: Spans, final: bool) -> int:
    text = text_of(out.data, 0, len(out.data))
    at, count = _next_record(text, text.start), 0
    while at < text.stop and count < len(out.starts):
        end = _record_end(text, at)
        if end == _UNCLOSED:
            if not final:
                break
            end = text.stop
        out.starts[count], out.stops[count] = at - text.start, end - text.start
        at, count = _next_record(text, end), count + 1
    return count
