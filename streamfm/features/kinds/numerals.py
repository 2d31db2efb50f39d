"""Reads text as a number, and gives it a `number` field's bin, a `value` field's x or a category's canonical form."""

import math

import numpy as np

from streamfm.compiled.jit import inline, outline
from streamfm.compiled.raw import WINDOW, float_bits, poke, window, words
from streamfm.compiled.text import LOWER_CASE, MINUS, PLUS, POINT, SPACE, ZERO, Text, byte, is_digit

# A canonical numeral is at most this much longer than the one that it was made from.
NUMERAL_GROWTH = 400
BIN_MANTISSA_BITS = 2
BIN_BYTES = 4
# Past this, x grows with the logarithm of a value, so that one wild value cannot swamp the accumulators.
LINEAR_RANGE = 10.0

_BIN_MASK = -1 << (23 - BIN_MANTISSA_BITS)
_EXPONENT = ord("e")
_MAX_POWER = 308
_UNDERFLOW_POWER = -330
_POWERS = np.array([float(f"1e{power}") for power in range(_MAX_POWER + 1)])
_FULL_MANTISSA = 10**17
_WORD_BYTES = 8
_EACH_BYTE = 0x0101010101010101
_NIBBLES = 0x0F * _EACH_BYTE

_NAMED = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "inf": math.inf, "infinity": math.inf}
_NAMED |= dict.fromkeys(["nan", "na", "n/a", "null", "none", "nat", "\\n"], math.nan)
_NAMED |= {"+inf": math.inf, "+infinity": math.inf, "-inf": -math.inf, "-infinity": -math.inf, "-nan": math.nan}
_NAMES = np.array([list(name.encode().ljust(WINDOW)) for name in _NAMED], np.uint8)
_NAME_LENGTHS = np.array([len(name) for name in _NAMED])
_NAMED_VALUES = np.array(list(_NAMED.values()))
_UPPER_A, _UPPER_Z = b"AZ"


@inline
def trimmed(text: Text) -> Text:
    start, stop = text.start, text.stop
    while byte(text, start) == SPACE:
        start += 1
    while stop > start and byte(text, stop - 1) == SPACE:
        stop -= 1
    return Text(start, stop, text.limit)


@inline
def _sign(text: Text, at: int) -> tuple[int, int]:
    first = byte(text, at)
    return -1 if first == MINUS else 1, at + (first == MINUS or first == PLUS)


@inline
def _exponent(text: Text, at: int) -> tuple[int, int]:
    """The exponent that starts at an address and where it ends; 0 and the same address if there is none."""
    if byte(text, at) | LOWER_CASE != _EXPONENT:
        return 0, at
    sign, end = _sign(text, at + 1)
    if not is_digit(byte(text, end)):
        return 0, at
    power = 0
    while is_digit(byte(text, end)):
        power = min(power * 10 + byte(text, end) - ZERO, 1 << 40)
        end += 1
    return sign * power, end


@inline
def lower_byte(text: Text, at: int) -> int:
    character = byte(text, at)
    return character | LOWER_CASE if _UPPER_A <= character <= _UPPER_Z else character


@outline
def _named_number(text: Text) -> tuple[bool, float]:
    length = text.stop - text.start
    for index in range(len(_NAMES)):
        if _NAME_LENGTHS[index] == length:
            same = 0
            while same < length and lower_byte(text, text.start + same) == _NAMES[index, same]:
                same += 1
            if same == length:
                return True, _NAMED_VALUES[index]
    return length == 0, math.nan


@inline
def _value_of(digits: int) -> int:
    """Of eight bytes that each hold 0 to 9, the last digit in the highest byte."""
    pairs = (digits & 0x00FF00FF00FF00FF) * 10 + (digits >> 8 & 0x00FF00FF00FF00FF)
    fours = (pairs & 0x0000FFFF0000FFFF) * 100 + (pairs >> 16 & 0x0000FFFF0000FFFF)
    return (fours & 0xFFFFFFFF) * 10_000 + (fours >> 32)


@inline
def parse_short_number(word: np.uint64, length: int) -> tuple[bool, float]:
    """Reads the likes of 7 and -0.25, if they fit in a little-endian word, without a branch."""
    negative = np.int64(word) & 0xFF == MINUS
    # Each digit becomes its value, the sign and the point become 0, and the last digit goes to the top.
    digits = np.int64(word) ^ ZERO * _EACH_BYTE ^ (ZERO ^ MINUS) * negative
    digits <<= 8 * (_WORD_BYTES - length) & 63
    point = digits >> 4 & _EACH_BYTE  # a 1 in the point's byte, if all is well
    point &= -point
    digits ^= (ZERO ^ POINT) * point
    invalid = (digits | (digits & _NIBBLES) + 6 * _EACH_BYTE) & ~_NIBBLES | digits & 0x0F * point
    digits &= _NIBBLES
    whole = digits & max(point - 1, 0)  # these close up over the point
    magnitude = np.int32(_value_of(digits - whole + (whole << 8))) / np.int32(max(_value_of(point), 1))
    is_short = (invalid == 0) & (length <= _WORD_BYTES) & (length > negative + (point != 0))
    return bool(is_short), float(-magnitude if negative else magnitude)


@outline
def parse_number(padded: Text) -> tuple[bool, float]:
    """Whether the text is a number, and which. Blank, "NA" and the like are NaN; true and yes are 1."""
    word, _ = words(window(padded.start, padded.limit), WINDOW)
    is_short, number = parse_short_number(word, padded.stop - padded.start)
    if is_short:
        return True, number
    text = trimmed(padded)
    sign, start = _sign(text, text.start)
    at, mantissa, power, pointed = start, 0, 0, False
    while True:
        character = byte(text, at)
        if is_digit(character):
            if mantissa < _FULL_MANTISSA:
                mantissa = mantissa * 10 + character - ZERO
                power -= pointed
            else:
                power += not pointed
        elif character == POINT and not pointed:
            pointed = True
        else:
            break
        at += 1
    if at - start == pointed:
        return _named_number(text)
    exponent, at = _exponent(text, at)
    power += exponent
    if mantissa == 0 or power < -_MAX_POWER:
        magnitude = 0.0
    elif power > _MAX_POWER:
        magnitude = math.inf
    else:
        magnitude = mantissa * _POWERS[power] if power >= 0 else mantissa / _POWERS[-power]
    return at == text.stop, sign * magnitude


@inline
def bin_of(number: float) -> int:
    """Its sign, exponent and leading mantissa bits, as 32 bits."""
    bits: int = float_bits(np.float32(number) + np.float32(0))  # the sum turns -0 into 0
    return bits & _BIN_MASK


@inline
def log_tail(x: float) -> float:
    return math.copysign(LINEAR_RANGE + math.log1p(abs(x) - LINEAR_RANGE), x) if abs(x) > LINEAR_RANGE else x


@outline
def canonical_numeral(numeral: Text, out: Text) -> Text:
    """Write a finite numeral in plain decimal with no needless zero: 7.0 and 0.7e1 both become 7."""
    sign, at = _sign(numeral, numeral.start)
    point = first = last = 0  # the addresses of the point, and of the first and last digit that is not zero
    while is_digit(byte(numeral, at)) or byte(numeral, at) == POINT:
        if byte(numeral, at) == POINT:
            point = at
        elif byte(numeral, at) != ZERO:
            first, last = first or at, at
        at += 1
    point = point or at
    exponent = _exponent(numeral, at)[0]
    highest = exponent + point - first - (first < point)
    lowest = exponent + point - last - (last < point)
    end = out.start
    if first == 0 or highest < _UNDERFLOW_POWER:
        poke(end, ZERO)
        return Text(end, end + 1, out.limit)
    if sign < 0:
        poke(end, MINUS)
        end += 1
    for power in range(max(highest, 0), min(lowest, 0) - 1, -1):
        if power == -1:
            poke(end, POINT)
            end += 1
        source = point + exponent - power - (power >= exponent)
        poke(end, byte(numeral, source) if lowest <= power <= highest else ZERO)
        end += 1
    return Text(out.start, end, out.limit)
