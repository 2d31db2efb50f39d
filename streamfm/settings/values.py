"""The kinds of value that settings have, and the ways in which people may write each."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainSerializer

from streamfm.limits import MAX_FIELDS
from streamfm.times import TimeRange, time_range

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}


class Interval(NamedTuple):
    """A number of records or of seconds."""

    records: int | None = None
    seconds: float | None = None


def _seconds(given: Any) -> float:
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)", str(given))
    if not parts or not float(parts[1]):
        raise ValueError("should be a duration such as 30s, 5m, 1h or 7d")
    return float(parts[1]) * _SECONDS[parts[2]]


def _interval(given: Any) -> Interval:
    if re.fullmatch(r"[1-9][\d_]*", str(given)):
        return Interval(records=int(given))
    try:
        return Interval(seconds=_seconds(given))
    except ValueError:
        raise ValueError("should be a count of records such as 60000, or a duration such as 30s or 5m") from None


def _names(given: Any) -> Any:
    if isinstance(given, (str, int)):
        return [name.strip() for name in str(given).split(",") if name.strip()]
    return given


def _fields(given: Any) -> Any:
    """Allows a list of names, which are categories, and a bare kind in place of a table."""
    given = _names(given)
    if isinstance(given, (list, tuple)):
        given = dict.fromkeys(given, "category")
    if isinstance(given, Mapping):
        return {name: {"kind": field} if isinstance(field, str) else field for name, field in given.items()}
    return given


def _conditions(given: Any) -> Any:
    """Allows "type=track" or a list of such, and a bare value in place of a list."""
    if isinstance(given, (str, list, tuple)):
        pairs = [str(each).partition("=") for each in ([given] if isinstance(given, str) else given)]
        if not all(path and sign for path, sign, _ in pairs):
            raise ValueError("should be FIELD=VALUE")
        given = {path: [value for other, _, value in pairs if other == path] for path, _, _ in pairs}
    return dict(_flattened(given)) if isinstance(given, Mapping) else given


def _flattened(conditions: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    """TOML reads `context.app = "x"` as a table in a table."""
    for path, wanted in conditions.items():
        if isinstance(wanted, Mapping):
            yield from _flattened(wanted, f"{prefix}{path}.")
        else:
            values = wanted if isinstance(wanted, (list, tuple)) else [wanted]
            yield prefix + path, [value if isinstance(value, str) else _token(value) for value in values]


def _token(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).lower()


def _percentage(given: Any) -> Any:
    found = re.fullmatch(r"(\d*\.?\d+) ?%", str(given))
    with suppress(ValueError):
        if 0 < (share := float(found[1]) / 100 if found else float(str(given))) < 1:
            return share
    raise ValueError("should be a share, such as 10% or 0.1")


def _one_character(given: str) -> str:
    given = "\t" if given in ("tab", "\\t") else given
    if len(given) != 1 or not given.isascii() or given in '"\r\n\0':
        raise ValueError("should be one ASCII character, or tab")
    return given


def _known_encoding(given: str) -> str:
    try:
        "a".encode(given)
    except LookupError:
        raise ValueError("is not a text encoding that Python knows") from None
    return given


Conditions = Annotated[dict[str, tuple[str, ...]], BeforeValidator(_conditions)]
Share = Annotated[float, Field(ge=1e-4, le=1)]
Duration = Annotated[float, BeforeValidator(_seconds), PlainSerializer(lambda seconds: f"{seconds:f}s")]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Location = Annotated[
    str, BeforeValidator(lambda given: str(given) if isinstance(given, PurePath) else given), Field(min_length=1)
]
Every = Annotated[Interval, BeforeValidator(_interval)]
TimeRanges = Annotated[tuple[Annotated[TimeRange, BeforeValidator(time_range)], ...], BeforeValidator(_names)]
Separator = Annotated[str, AfterValidator(_one_character)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Percentage = Annotated[float, BeforeValidator(_percentage)]
Rate = Annotated[float, Field(ge=0, le=100)]
Port = Annotated[int, Field(ge=0, le=65_535)]


class FieldSetting(BaseModel, extra="forbid", frozen=True, defer_build=True):
    """One entry of the `[fields]` table."""

    kind: Literal["category", "number", "value", "time", "tokens"] = "category"
    path: str | None = None


Fields = Annotated[dict[str, FieldSetting], BeforeValidator(_fields), Field(max_length=MAX_FIELDS)]
