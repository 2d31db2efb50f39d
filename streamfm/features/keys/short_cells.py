"""Makes the keys of all the fields that hold one short value or none, side by side in vector lanes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfm.compiled.jit import inline
from streamfm.compiled.raw import WINDOW, window, words
from streamfm.features.keys.cells import NULL, TEXT, Cells
from streamfm.features.keys.murmur import U64, hash_words
from streamfm.features.keys.outcomes import FIRST_FIELD_SLOT
from streamfm.features.kinds.categories import may_be_variant
from streamfm.features.kinds.numerals import BIN_BYTES, bin_of, parse_short_number
from streamfm.features.schema import Field

_LANES = 16  # LLVM takes two vectors at a step
_BINNED, _WORD = -1, -2  # in place of a form
_SEVERAL = 1 << 32  # a field with several cells has a form of at least this

# The rows of a table with a lane for each field: its rule, its cell, and its key.
# `_LOW` and `_HIGH` are the cell's first 16 bytes, as little-endian words.
_IS_CATEGORY, _IS_NUMBER, _IS_TOKENS, _SEED, _MISSING, _FORM, _LENGTH, _LOW, _HIGH, _KEY = _ROWS = range(10)


class ShortCells(NamedTuple):
    """Working memory with a vector lane for each field."""

    table: NDArray[np.int64]
    fields: int
    has_numbers: bool
    """Fields of `tokens` count too, since libffm's words are numbers."""

    @classmethod
    def of(cls, fields: tuple[Field, ...]) -> "ShortCells":
        table = np.zeros((len(_ROWS), len(fields) + -len(fields) % _LANES), U64)
        for lane, field in enumerate(fields):
            table[:_SEED, lane] = [field.kind == kind for kind in ("category", "number", "tokens")]
            table[_SEED, lane], table[_MISSING, lane] = field.seed, field.missing_key
        return cls(table.view(np.int64), len(fields), bool(table[[_IS_NUMBER, _IS_TOKENS]].any()))


@inline
def hash_short_cells(short: ShortCells, found: Cells) -> bool:
    """Returns whether every field got its key. LLVM makes vector code of the last two loops: keep them simple."""
    table, lanes = short.table, short.table.shape[1]
    for lane in range(short.fields):
        cell = found.cells[found.latest[FIRST_FIELD_SLOT + lane]]
        table[_FORM, lane], table[_LENGTH, lane] = cell.form | cell.previous * _SEVERAL, cell.stop - cell.start
        table[_LOW, lane], table[_HIGH, lane] = words(window(cell.start, cell.limit), WINDOW)

    for lane in range(lanes if short.has_numbers else 0):
        form, length, low = table[_FORM, lane], table[_LENGTH, lane], table[_LOW, lane]
        is_short, number = parse_short_number(U64(low), length)
        is_short &= (form != NULL) & (form < _SEVERAL)
        is_binned, binned = (table[_IS_NUMBER, lane] != 0) & is_short, (_BINNED, BIN_BYTES, bin_of(number))
        form = _WORD if (table[_IS_TOKENS, lane] != 0) & is_short else form
        table[_FORM, lane], table[_LENGTH, lane], table[_LOW, lane] = binned if is_binned else (form, length, low)

    left = 0
    for lane in range(lanes):
        form, length, low, high = table[_FORM, lane], table[_LENGTH, lane], table[_LOW, lane], table[_HIGH, lane]
        kept = (1 << 8 * (length & 7)) - 1
        low, high = (low & kept, 0) if length < 8 else (low, high & kept)
        is_token = (form == TEXT) & (length < WINDOW) & (not may_be_variant(U64(low), U64(high), length))
        is_hashed = (table[_IS_CATEGORY, lane] != 0) & is_token | (form < 0)
        key, missing = np.int64(hash_words(U64(low), U64(high), length, table[_SEED, lane])), table[_MISSING, lane]
        table[_KEY, lane] = key if is_hashed else missing if form == NULL else 0
        left |= (not is_hashed) & (form != NULL)
    return not left


@inline
def short_key(short: ShortCells, field: int) -> U64:
    """0 if the field is not so simple."""
    return U64(short.table[_KEY, U64(field)])
