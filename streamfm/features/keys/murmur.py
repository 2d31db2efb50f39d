"""The first 64 bits of MurmurHash3 x64-128, equal to `mmh3.hash64(token, seed, signed=False)[0]`."""

import numpy as np

from streamfm.compiled.jit import inline
from streamfm.compiled.raw import WINDOW, window, words
from streamfm.compiled.text import Text

U64 = np.uint64
_C1, _C2 = U64(0x87C37B91114253D5), U64(0x4CF5AD432745937F)


@inline
def _rotate(word: U64, bits: int) -> U64:
    return (word << U64(bits)) | (word >> U64(64 - bits))


@inline
def _mix_low(word: U64) -> U64:
    return _rotate(word * _C1, 31) * _C2


@inline
def _mix_high(word: U64) -> U64:
    return _rotate(word * _C2, 33) * _C1


@inline
def avalanche(word: U64) -> U64:
    word = (word ^ (word >> U64(33))) * U64(0xFF51AFD7ED558CCD)
    word = (word ^ (word >> U64(33))) * U64(0xC4CEB9FE1A85EC53)
    return word ^ (word >> U64(33))


@inline
def _finish(h1: U64, h2: U64, length: int) -> U64:
    h1, h2 = h1 ^ U64(length), h2 ^ U64(length)
    return avalanche(h1 + h2) + avalanche(h1 + h2 + h2)


@inline
def hash_text(text: Text, seed: int) -> U64:
    h1 = h2 = U64(seed)
    at = text.start
    while text.stop - at >= WINDOW:
        low, high = words(window(at, text.limit), WINDOW)
        h1 = (_rotate(h1 ^ _mix_low(low), 27) + h2) * U64(5) + U64(0x52DCE729)
        h2 = (_rotate(h2 ^ _mix_high(high), 31) + h1) * U64(5) + U64(0x38495AB5)
        at += WINDOW
    low, high = words(window(at, text.limit), text.stop - at)
    return _finish(h1 ^ _mix_low(low), h2 ^ _mix_high(high), text.stop - text.start)


@inline
def hash_words(low: U64, high: U64, length: int, seed: int) -> U64:
    """The hash of a token of up to 15 bytes, given as two little-endian words."""
    return _finish(U64(seed) ^ _mix_low(low), U64(seed) ^ _mix_high(high), length)


@inline
def hash_word(word: int, length: int, seed: int) -> U64:
    """The same for up to 8 bytes."""
    return hash_words(U64(word), U64(0), length, seed)
