"""Finds punctuation, white space and words in text, in kernels."""

from typing import Any

from streamfm.compiled.jit import inline
from streamfm.compiled.raw import WINDOW, below, equal, lowest_bit, peek, window
from streamfm.compiled.text import SPACE, Text

OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY, BACKSLASH, BAR = b"{}[]\\|"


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
