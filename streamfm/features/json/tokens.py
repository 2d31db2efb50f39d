"""JSON's strings, numbers and literals (RFC 8259), and the NaN and Infinity that Python writes.

A `skip_` function returns the address after its token, or a negated `Reason`.
"""

import numpy as np

from streamfm.compiled.jit import inline, outline
from streamfm.compiled.raw import WIDE, WINDOW, below, equal, lowest_bit, poke, wide_window, window, words
from streamfm.compiled.text import (
    COLON,
    LOWER_CASE,
    MINUS,
    NEWLINE,
    NOT_ASCII,
    PLUS,
    POINT,
    QUOTE,
    RETURN,
    SPACE,
    TAB,
    ZERO,
    Text,
    byte,
    is_digit,
    utf8_length,
)
from streamfm.errors import Reason
from streamfm.features.keys.cells import NULL, NUMERAL, TEXT
from streamfm.sources.words import BACKSLASH

INVALID = -Reason.INVALID_JSON.value

_BOM = tuple("\ufeff".encode())
_INVALID_UTF8 = -Reason.INVALID_UTF8.value
_UNICODE, _EXPONENT, _HEX_TEN = b"uea"
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_LITERAL_FORMS = {b"null": NULL, b"true": TEXT, b"false": TEXT, b"NaN": NUMERAL, b"Infinity": NUMERAL}
_LITERALS = np.array([(int.from_bytes(name, "little"), len(name), form) for name, form in _LITERAL_FORMS.items()])
_INFINITY = len(_LITERALS) - 1


@inline
def skip_bom(record: Text) -> int:
    at = record.start
    is_marked = (byte(record, at), byte(record, at + 1), byte(record, at + 2)) == _BOM
    return at + is_marked * len(_BOM)


@inline
def next_byte(text: Text, at: int) -> tuple[int, int]:
    """The first byte from here on that is not white space, and its address."""
    found = byte(text, at)
    while found <= SPACE and (found == SPACE or found == NEWLINE or found == RETURN or found == TAB):
        at += 1
        found = byte(text, at)
    return found, at


@inline
def _code_unit(text: Text, at: int) -> int:
    """The value of the \\uXXXX at an address, or -1."""
    if byte(text, at) != BACKSLASH or byte(text, at + 1) != _UNICODE:
        return -1
    unit = 0
    for place in range(at + 2, at + 6):
        character = byte(text, place)
        if is_digit(character):
            unit = unit * 16 + character - ZERO
        elif 0 <= (character | LOWER_CASE) - _HEX_TEN < 6:
            unit = unit * 16 + (character | LOWER_CASE) - _HEX_TEN + 10
        else:
            return -1
    return unit


@inline
def _ascii_run(text: Text, at: int) -> int:
    """How many of the next 32 bytes are printable ASCII other than a quote or a backslash."""
    lanes = wide_window(at, text.limit)
    run: int = lowest_bit(equal(lanes, QUOTE) | equal(lanes, BACKSLASH) | below(lanes, SPACE) | 1 << WIDE)
    return run


@outline
def _skip_long_string(text: Text, at: int) -> tuple[int, bool]:
    escaped = False
    while at < text.stop:
        run = _ascii_run(text, at)
        at += run
        if run == WIDE:
            continue
        character = byte(text, at)
        if character == QUOTE:
            return at + 1, escaped
        if character == BACKSLASH:
            escaped = True
            length = 2 if _ESCAPED[byte(text, at + 1)] else 6 if _code_unit(text, at) >= 0 else 0
        else:
            length = utf8_length(text, at)
        if length == 0:
            return _INVALID_UTF8 if character >= NOT_ASCII else INVALID, False
        at += length
    return INVALID, False


@inline
def skip_string(text: Text, quote: int) -> tuple[int, bool]:
    """Also returns whether the string has escapes."""
    end = quote + 1 + _ascii_run(text, quote + 1)
    if byte(text, end) == QUOTE:
        return end + 1, False
    return _skip_long_string(text, end)


@inline
def read_key(text: Text, at: int) -> tuple[int, Text, bool]:
    """Steps over a key and its colon. Also returns what is between its quotes, and whether that has escapes."""
    first, quote = next_byte(text, at)
    end, escaped = skip_string(text, quote) if first == QUOTE else (INVALID, False)
    key = Text(quote + 1, end - 1, text.limit)
    if end < 0:
        return end, key, False
    separator, at = next_byte(text, end)
    return at + 1 if separator == COLON else INVALID, key, escaped


@outline
def unescape(string: Text, out: Text) -> Text:
    """Write out a valid string's contents as UTF-8. A lone surrogate is encoded like any other code point."""
    at, end = string.start, out.start
    while at < string.stop:
        point = _code_unit(string, at)
        if point < 0:
            escaped = byte(string, at) == BACKSLASH
            poke(end, _ESCAPED[byte(string, at + 1)] if escaped else byte(string, at))
            at, end = at + 1 + escaped, end + 1
            continue
        at += 6
        second = _code_unit(string, at)
        if 0xD800 <= point < 0xDC00 <= second < 0xE000:
            point, at = 0x10000 + ((point - 0xD800) << 10) + second - 0xDC00, at + 6
        following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
        poke(end, (0xFF80 >> following if following else 0) | point >> 6 * following)
        for place in range(1, following + 1):
            poke(end + place, 0x80 | point >> 6 * (following - place) & 0x3F)
        end += following + 1
    return Text(out.start, end, out.limit)


@inline
def _skip_digits(text: Text, at: int) -> int:
    """Skips one or more."""
    start, run = at, WINDOW
    while run == WINDOW and at < text.stop:
        lanes = window(at, text.limit)
        run = lowest_bit(below(lanes, ZERO) | ~below(lanes, ZERO + 10))
        at = min(at + run, text.stop)
    return at if at > start else INVALID


@outline
def _skip_fraction_and_exponent(text: Text, at: int) -> int:
    if byte(text, at) == POINT:
        at = _skip_digits(text, at + 1)
    if at > 0 and byte(text, at) | LOWER_CASE == _EXPONENT:
        signed = byte(text, at + 1) == PLUS or byte(text, at + 1) == MINUS
        at = _skip_digits(text, at + 1 + signed)
    return at


@inline
def _skip_literal(text: Text, at: int, negative: bool) -> tuple[int, int]:
    lanes = window(at, text.limit)
    for index in range(_INFINITY if negative else 0, len(_LITERALS)):
        word, length, form = _LITERALS[index, 0], _LITERALS[index, 1], _LITERALS[index, 2]
        if np.int64(words(lanes, length)[0]) == word and at + length <= text.stop:
            return at + length, form
    return INVALID, NULL


@inline
def skip_bare_value(text: Text, at: int) -> tuple[int, int]:
    """Skips a number or a literal. Also returns its form as a cell."""
    negative = byte(text, at) == MINUS
    at += negative
    first = byte(text, at)
    if not is_digit(first):
        return _skip_literal(text, at, negative)
    end = _skip_digits(text, at)
    if (first == ZERO) & (end > at + 1):
        return INVALID, NULL
    if byte(text, end) == POINT or byte(text, end) | LOWER_CASE == _EXPONENT:
        return _skip_fraction_and_exponent(text, end), NUMERAL
    return end, NUMERAL if negative & (first == ZERO) else TEXT
