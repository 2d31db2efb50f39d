"""Finds punctuation, white space, words and numbers in text, in kernels."""

from typing import Any

from streamfm.compiled.jit import inline, outline
from streamfm.compiled.raw import WINDOW, below, equal, lowest_bit, peek, window
from streamfm.compiled.text import LOWER_CASE, MINUS, PLUS, POINT, SPACE, Text, byte, is_digit

OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY, BACKSLASH, BAR = b"{}[]\\|"
_EXPONENT = ord("e")


@inline
def find_byte(text: Text, at: int, wanted: int) -> int:
    """The address of the first such byte from here on, or else the text's end."""
    run = WINDOW
    while run == WINDOW and at < text.stop:
        run = lowest_bit(equal(window(at, text.limit), wanted) | 1 << WINDOW)
        at += run
    return min(at, text.stop)


@inline
def white_space(lanes: Any) -> int:
    """A bit for each lane that holds some. Bytes are compared as signed, so those past ASCII are below 0."""
    return int(below(lanes, SPACE + 1) & ~below(lanes, 0))


@inline
def skip_spaces(text: Text, at: int) -> int:
    while at < text.stop and peek(at) <= SPACE:
        at += 1
    return at


@inline
def next_word(text: Text, at: int) -> Text:
    """The first word from here on. If there is none, it starts at the text's end."""
    start = end = skip_spaces(text, at)
    run = WINDOW
    while run == WINDOW and end < text.stop:
        run = lowest_bit(white_space(window(end, text.limit)) | 1 << WINDOW)
        end += run
    return Text(start, min(end, text.stop), text.limit)


@inline
def skip_digits(text: Text, at: int) -> int:
    while is_digit(byte(text, at)):
        at += 1
    return at


@inline
def _skip_sign(text: Text, at: int) -> int:
    return at + (byte(text, at) == MINUS or byte(text, at) == PLUS)


@outline
def ends_in_number(word: Text, at: int) -> bool:
    start = _skip_sign(word, at)
    at = skip_digits(word, start)
    pointed = byte(word, at) == POINT
    at = skip_digits(word, at + pointed)
    if at == start + pointed:
        return False
    if byte(word, at) | LOWER_CASE == _EXPONENT:
        at = _skip_sign(word, at + 1)
        return at < skip_digits(word, at) == word.stop
    return at == word.stop
