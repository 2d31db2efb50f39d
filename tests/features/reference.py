"""What the readers should make of a JSON record, worked out slowly with the standard library and mmh3."""

import json
import math
import re
import struct
from datetime import UTC, datetime
from decimal import Decimal

import mmh3
import numpy as np

from streamfm.errors import Reason
from streamfm.limits import MAX_DEPTH, MAX_WEIGHT
from tests.features.support import Event

NAMED = {"true": 1, "yes": 1, "false": 0, "no": 0} | dict.fromkeys(["", "na", "n/a", "null", "none", "-nan"], math.nan)
NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)|nan", re.ASCII)
CLOCK = r"([01]\d|2[0-3])(?::?([0-5]\d)(?::?([0-5]\d|60)(?:[.,](\d*))?)?)?"
ISO_TIME = re.compile(rf"(\d{{4}})-(\d\d)-(\d\d)(?:[t ]{CLOCK} ?(?:z|utc|([-+]){CLOCK})?)?", re.ASCII)
# In a broken record, the reader names whichever fault it meets first.
BROKEN = {Reason.INVALID_JSON, Reason.INVALID_UTF8, Reason.TOO_DEEP, Reason.NOT_A_VALUE}


class Numeral(str):
    pass


class Pairs(list):
    """An object, with any repeated keys."""


class Rejected(Exception):
    pass


def parse(record):
    numerals = dict.fromkeys(["parse_int", "parse_float", "parse_constant"], Numeral)
    return json.loads(record.decode(), object_pairs_hook=Pairs, **numerals)


def depth(value):
    if not isinstance(value, list):
        return 0
    return 1 + max((depth(item[1] if isinstance(value, Pairs) else item) for item in value), default=0)


def key_of(token, field):
    token = token.encode(errors="surrogatepass") if isinstance(token, str) else token
    return mmh3.hash64(token, mmh3.hash(field, signed=False), signed=False)[0]


def _values(node, wanted):
    """Each (slot, value) at the end of a path. `wanted` holds pairs of a slot and the segments that it has left."""
    if isinstance(node, Pairs):
        if node and wanted and not any(left for _, left in wanted):
            raise Rejected(Reason.NOT_A_VALUE)
        by_key = {}
        for key, member in node:
            taken = key.split(".")
            following = [(slot, left[len(taken) :]) for slot, left in wanted if left[: len(taken)] == taken]
            by_key[key] = _values(member, following)
        return [found for values in by_key.values() for found in values]
    if isinstance(node, list):
        found = []
        for index, element in enumerate(node):
            following = [(slot, left) for slot, left in wanted if not (left and left[0].isdigit())]
            following += [(slot, left[1:]) for slot, left in wanted if left[:1] == [str(index)]]
            found += _values(element, following)
        return found
    if node is None or node == "":
        return []
    return [(slot, json.dumps(node) if isinstance(node, bool) else node) for slot, left in wanted if not left]


def _lowered(text):
    return text.strip(" ").encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def number(text, reason):
    text = _lowered(text)
    if text in NAMED:
        return NAMED[text]
    if not NUMBER.fullmatch(text):
        raise Rejected(reason)
    return 0.0 if abs(float(text)) < 1e-308 else float(text)


def _clock_seconds(hours, minutes, seconds, fraction):
    return 3600 * int(hours or 0) + 60 * int(minutes or 0) + float(f"{seconds or 0}.{fraction or 0}")


def seconds(text, reason):
    if parts := ISO_TIME.fullmatch(_lowered(text)):
        parts = parts.groups()
        try:
            midnight = datetime(*map(int, parts[:3]), tzinfo=UTC).timestamp()
        except ValueError:
            raise Rejected(reason) from None
        return midnight + _clock_seconds(*parts[3:7]) + _clock_seconds(*parts[8:]) * (1 if parts[7] == "-" else -1)
    count = number(text, reason)
    if not math.isfinite(count):
        return math.nan
    for per_second in (1, 1e3, 1e6, 1e9):
        if abs(count / per_second) < 1e11:
            return count / per_second
    raise Rejected(reason)


def _canonical(numeral):
    digits, _, exponent = numeral.lower().partition("e")
    if not Decimal(digits) or Decimal(digits).adjusted() + int(exponent or 0) < -330:
        return "0"
    plain = format(Decimal(numeral), "f")
    return plain.rstrip("0").rstrip(".") if "." in plain else plain


def _feature(kind, value):
    """A token and its x, or None for a value that is not finite."""
    if kind == "category":
        if not isinstance(value, Numeral) or re.fullmatch(r"-?[1-9]\d*", value):
            value = value.lower() if value in ("True", "TRUE", "False", "FALSE") else value
            return re.sub(r"\A(0|-?[1-9][0-9]*)\.0\Z", r"\1", value), 1
        return (_canonical(value), 1) if math.isfinite(float(value)) else None
    x = seconds(value, Reason.BAD_TIME) if kind == "time" else number(value, Reason.NOT_A_NUMBER)
    if not math.isfinite(x):
        return None
    if kind == "time":
        return struct.pack("<I", (math.floor(x / 3600) + 3 * 24) % 168), 1
    if kind == "number":
        with np.errstate(over="ignore"):
            return struct.pack("<I", (np.float32(x) or np.float32(0)).view(np.uint32) >> 21 << 21), 1
    return b"", x if abs(x) <= 10 else math.copysign(10 + math.log(abs(x) - 9), x)


def _lone(values, read, reason, default):
    if len(values) > 1:
        raise Rejected(reason)
    return read(values[0], reason) if values else default


def _event(schema, record):
    paths = [(slot, path.split(".")) for slot, path in enumerate(schema.slot_paths) if path is not None]
    found = _values(record, paths)
    labels, weights, times, *columns = ([v for s, v in found if s == slot] for slot in range(len(schema.slot_paths)))
    label = _lone(labels, number, Reason.UNKNOWN_LABEL, math.nan)
    if schema.label and label not in (1, 0, -1):
        raise Rejected(Reason.MISSING_LABEL if math.isnan(label) else Reason.UNKNOWN_LABEL)
    weight = _lone(weights, number, Reason.BAD_WEIGHT, 1)
    if not 0 <= weight <= MAX_WEIGHT:
        raise Rejected(Reason.BAD_WEIGHT)
    time = _lone(times, seconds, Reason.BAD_TIME, math.nan)
    features, non_finite = [], 0
    for index, (field, values) in enumerate(zip(schema.fields, columns, strict=True)):
        finite = list(filter(None, (_feature(field.kind, value) for value in values)))
        non_finite += len(values) - len(finite)
        if field.kind == "value" and len(finite) > 1:
            raise Rejected(Reason.NOT_A_NUMBER)
        xs = {key_of(token, field.name): x for token, x in finite or [(b"\xff", 1)]}
        features += [(index, key, xs[key] / math.sqrt(len(xs))) for key in sorted(xs)]
    return Event(Reason.NONE, features, float(label == 1), weight, time, non_finite)


def expected(schema, record):
    """The event, or the set of reasons for which the record may be rejected."""
    try:
        parsed = parse(record.removeprefix("\ufeff".encode()))
    except (ValueError, RecursionError):
        return BROKEN
    if depth(parsed) > MAX_DEPTH:
        return {Reason.TOO_DEEP, Reason.NOT_A_VALUE}
    if not isinstance(parsed, Pairs):
        return {Reason.NOT_AN_OBJECT}
    try:
        return _event(schema, parsed)
    except Rejected as rejection:
        return set(rejection.args)


def assert_agrees(schema, record, actual):
    wanted = expected(schema, record)
    if isinstance(wanted, set):
        assert actual.reason in wanted, (record, actual, wanted)
        assert (actual.features, actual.non_finite) == ([], 0)
        return
    assert actual.reason == Reason.NONE, (record, actual)
    assert (actual.keys, actual.non_finite) == (wanted.keys, wanted.non_finite), (record, actual, wanted)
    for ours, theirs in zip([*actual.xs, *actual[2:4]], [*wanted.xs, *wanted[2:4]], strict=True):
        assert math.isclose(ours, theirs, rel_tol=1e-6, abs_tol=1e-37), (record, actual, wanted)
    no_time = math.isnan(actual.time) and math.isnan(wanted.time)
    assert no_time or math.isclose(actual.time, wanted.time, rel_tol=1e-14, abs_tol=1e-5), (record, actual, wanted)
