"""Checks the commonest JSON values by one rule, since no processor can guess where the next null will be.

A short value has under 32 bytes: `null`, `true`, `false`, a number with no exponent, or an ASCII string with no escape.
The rest is left to `tokens`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline
from streamfm.compiled.raw import WIDE, below, equal, load_wide, lowest_bit, peek, wide_window
from streamfm.compiled.text import COMMA, POINT, QUOTE, Text
from streamfm.features.keys.cells import NULL, NUMERAL, TEXT
from streamfm.sources.words import BACKSLASH, CLOSE_ARRAY, CLOSE_OBJECT

# What a value must be like, given its first byte.
_SHAPE = np.dtype(
    [
        # The range of each byte. Past the longest value it is empty.
        ("lowest", "u1", WIDE),
        ("highest", "u1", WIDE),
        ("shortest", "i8"),
        ("points", "i8"),  # a bit for each place where a decimal point may stand instead
        ("quoted", "i8"),
        ("trim", "i8"),  # how many of its last bytes are no part of its contents
    ]
)


def _shapes() -> NDArray[Any]:
    shapes, longest = np.zeros(256, _SHAPE), WIDE - 1
    shapes["shortest"] = 1
    shapes["lowest"] = 1

    def allow(first: bytes, lowest: bytes, highest: bytes, **others: int) -> None:
        shapes["lowest"][list(first), : len(lowest)] = list(lowest)
        shapes["highest"][list(first), : len(highest)] = list(highest)
        for name, value in others.items():
            shapes[name][list(first)] = value

    allow(b'"', b" " * longest, b"~" * longest, shortest=2, quoted=1, trim=1)
    allow(b"123456789", b"0" * longest, b"9" * longest, points=-1 << 1)
    allow(b"-", b"-1".ljust(longest, b"0"), b"-".ljust(longest, b"9"), shortest=2, points=-1 << 2)
    allow(b"0", b"09".ljust(longest, b"0"), b"00".ljust(longest, b"9"), points=1 << 1)  # no digit may come second
    allow(b"t", b"true", b"true", shortest=4)
    allow(b"f", b"false", b"false", shortest=5)
    allow(b"n", b"null", b"null", shortest=4, trim=4)
    return shapes


_SHAPES = _shapes()


@inline
def short_value(start: int, stop: int, limit: int) -> tuple[bool, int, Text]:
    """Whether the bytes between two addresses are a short value, its form, and its contents, which null has none of.

    `WIDE` bytes must be there to read.
    """
    shape, lanes, length = _SHAPES[peek(start)], wide_window(start, start + WIDE), stop - start
    contents = Text(start + shape.quoted, stop - shape.trim, limit)
    if length < shape.shortest:
        return False, NULL, contents
    invalid = below(lanes, load_wide(shape.lowest, 0)) | below(load_wide(shape.highest, 0), lanes)
    invalid |= equal(lanes, BACKSLASH) | equal(lanes, QUOTE) ^ (shape.quoted | shape.quoted << length - 1)
    if lowest_bit(invalid) >= length:
        return True, TEXT, contents
    point = invalid & -invalid & equal(lanes, POINT) & shape.points & ~(1 << length - 1)
    return length < WIDE and lowest_bit(invalid ^ point) >= length, NUMERAL, contents


@inline
def read_short_value(text: Text, at: int) -> tuple[int, int, Text]:
    """The end of a short value that runs up to a comma or closing bracket, or else 0; its form; and its contents."""
    if at > text.limit - WIDE:
        return 0, NULL, text
    lanes = wide_window(at, at + WIDE)
    end = at + lowest_bit(equal(lanes, COMMA) | equal(lanes, CLOSE_OBJECT) | equal(lanes, CLOSE_ARRAY))
    is_short, form, contents = short_value(at, end, text.limit)
    return end if is_short and end <= text.stop else 0, form, contents
