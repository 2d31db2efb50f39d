"""The `tokens` kind: words that carry their own x, as in `red size:0.5`."""

import math

import numpy as np

from streamfm.compiled.jit import inline, outline
from streamfm.compiled.raw import float_bits
from streamfm.compiled.text import COLON, MINUS, PLUS, POINT, Text, byte, is_digit
from streamfm.features.batch import Batch
from streamfm.features.keys.murmur import avalanche, hash_text
from streamfm.features.kinds.numerals import parse_number
from streamfm.sources.words import BAR, find_byte, next_word

# Words have no kind that could say which are prices or counts, and the rates suit an x of about 1.
LARGEST_X = 2.0

_SIGN_AND_EXPONENT = -1 << 23
_ONE = ord("1")


@inline
def _name_and_x(word: Text) -> tuple[Text, float]:
    """What follows a colon is part of the name unless it is a number, so `city:paris` and `member:no` are names."""
    colon = find_byte(word, word.start, COLON)
    first = byte(word, colon + 1)
    if first == _ONE and colon + 2 == word.stop:
        return Text(word.start, colon, word.limit), 1.0
    if is_digit(first) or first == POINT or first == MINUS or first == PLUS:
        valid, x = parse_number(Text(colon + 1, word.stop, word.limit))
        if valid:
            return Text(word.start, colon, word.limit), x
    return word, 1.0


@inline
def _feature(key: np.uint64, x: float) -> tuple[np.uint64, float]:
    """A large value gives its name a feature of its own for each sign and power of two, whose x is 1."""
    if abs(x) <= LARGEST_X:
        return key, x
    return avalanche(key + np.uint64(float_bits(np.float32(x)) & _SIGN_AND_EXPONENT)), 1.0


@outline
def append_tokens(text: Text, seed: int, batch: Batch, event: int, end: int) -> int:
    """Write the keys and x of a text's words from `end` on. Returns the new end."""
    scale, word = 1.0, next_word(text, text.start)
    while word.start < text.stop:
        name, x = _name_and_x(word)
        if byte(word, word.start) == BAR:
            scale = x
        elif not math.isfinite(x * scale):
            batch.non_finite[event] += 1
        elif np.float32(x * scale) != 0:
            batch.key[np.uint64(end)], batch.value[np.uint64(end)] = _feature(hash_text(name, seed), x * scale)
            end += 1
        word = next_word(text, word.stop)
    return end
