"""A category's token is its text, except where pandas or a spreadsheet rewrites a value: 7.0 is 7, and True is true."""

import re

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline, outline
from streamfm.compiled.raw import WINDOW, window, words
from streamfm.compiled.text import MINUS, POINT, ZERO, Text, byte, is_digit, text_of
from streamfm.features.keys.murmur import hash_text, hash_word, hash_words
from streamfm.features.kinds.numerals import canonical_numeral

_BOOLEANS = ("True", "TRUE", "False", "FALSE")
_TITLE_TRUE, _UPPER_TRUE, _TITLE_FALSE, _UPPER_FALSE, _TRUE, _FALSE = (
    int.from_bytes(text.encode(), "little") for text in (*_BOOLEANS, "true", "false")
)


def category_token(text: str) -> str:
    return text.lower() if text in _BOOLEANS else re.sub(r"\A(0|-?[1-9][0-9]*)\.0\Z", r"\1", text)


@inline
def _without_point_zero(text: Text) -> Text:
    whole = Text(text.start, text.stop - 2, text.limit)
    at = whole.start + (byte(whole, whole.start) == MINUS)
    if at == whole.stop or (byte(whole, at) == ZERO and whole.stop > whole.start + 1):
        return text
    while is_digit(byte(whole, at)):
        at += 1
    return whole if at == whole.stop else text


@inline
def may_be_variant(low: np.uint64, high: np.uint64, length: int) -> bool:
    """Whether up to 15 bytes, as two zero-padded little-endian words, may be like 7.0 or True. It does not branch."""
    start, place = np.int64(low), length - len(".0")
    is_true = (start == _TITLE_TRUE) | (start == _UPPER_TRUE)
    is_false = (start == _TITLE_FALSE) | (start == _UPPER_FALSE)
    return bool(is_true | is_false | (np.int64(low if place < 8 else high) >> 8 * (place & 7) & 0xFF == POINT))


@outline
def _key_of_any(text: Text, seed: int) -> np.uint64:
    length = text.stop - text.start
    start = np.int64(words(window(text.start, text.limit), min(length, WINDOW))[0])
    if length == 4 and (start == _TITLE_TRUE or start == _UPPER_TRUE):
        return hash_word(_TRUE, length, seed)
    if length == 5 and (start == _TITLE_FALSE or start == _UPPER_FALSE):
        return hash_word(_FALSE, length, seed)
    has_point_zero = length > 2 and byte(text, text.stop - 2) == POINT and byte(text, text.stop - 1) == ZERO
    return hash_text(_without_point_zero(text) if has_point_zero else text, seed)


@inline
def category_key(text: Text, seed: int) -> np.uint64:
    """The hash of `category_token`."""
    length = text.stop - text.start
    low, high = words(window(text.start, text.limit), length)
    if length >= WINDOW or may_be_variant(low, high, length):
        return _key_of_any(text, seed)
    return hash_words(low, high, length, seed)


@outline
def numeral_key(numeral: Text, seed: int, room: NDArray[np.uint8]) -> np.uint64:
    """The hash of a finite number's canonical form."""
    return hash_text(canonical_numeral(numeral, text_of(room, 0, 0)), seed)
