"""Every setting, with its default and its range. docs/settings.md describes them."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    ValidationError,
    field_validator,
)

from streamfm.errors import StreamfmError, suggestion
from streamfm.limits import MAX_FIELDS, MAX_K, MAX_SLICES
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


Conditions = Annotated[dict[str, tuple[str, ...]], BeforeValidator(_conditions)]
Share = Annotated[float, Field(ge=1e-4, le=1)]
Duration = Annotated[float, BeforeValidator(_seconds), PlainSerializer(lambda seconds: f"{seconds:f}s")]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Location = Annotated[
    str, BeforeValidator(lambda given: str(given) if isinstance(given, PurePath) else given), Field(min_length=1)
]
Rate = Annotated[float, Field(ge=0, le=100)]
Port = Annotated[int, Field(ge=0, le=65_535)]


class FieldSetting(BaseModel, extra="forbid", frozen=True):
    kind: Literal["category", "number", "value", "time", "tokens"] = "category"
    path: str | None = None


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    # Events
    label: str | None = None
    weight: str | None = None
    time: str | None = None
    fields: Annotated[dict[str, FieldSetting], BeforeValidator(_fields), Field(max_length=MAX_FIELDS)] = {}
    ignore: Names = ()
    category: Names = ()
    number: Names = ()
    value: Names = ()
    where: Conditions = {}
    explode: str | None = None
    keep_negatives: Share = 1.0
    negatives_kept_upstream: Share = 1.0
    skip: Annotated[tuple[Annotated[TimeRange, BeforeValidator(time_range)], ...], BeforeValidator(_names)] = ()

    # The join
    clicks: Names = ()
    join_on: Names = ()
    click_on: Names = ()
    click_time: str | None = None
    click_where: Conditions = {}
    window: Duration | None = None
    grace: Duration = 60.0
    remember: Annotated[int, Field(ge=1, le=1 << 30)] = 1_000_000
    complete: bool = False
    skip_outages: bool = False

    # The model
    model: Literal["lr", "poly2", "fm", "ffm"] = "ffm"
    k: Annotated[int, Field(ge=1, le=MAX_K)] | None = None
    pair_bits: Annotated[int, Field(ge=4, le=30)] | None = None
    memory: ByteSize = ByteSize(1 << 30)
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    bias_rate: Rate | None = None
    linear_rate: Rate | None = None
    cross_rate: Rate | None = None
    gain_rate: Rate = 0.15
    l2: Rate = 0.0
    forget: bool = True
    compare: bool = False
    engine: Literal["kernels", "torch"] = "kernels"
    device: str = "cpu"
    batch_size: Annotated[int, Field(ge=1, le=2000)] = 256
    merge_every: Annotated[int, Field(ge=100)] | None = None

    # Sources
    sources: Names = ()
    format: Literal["json", "csv", "parquet", "avro", "vw", "libffm", "libsvm"] | None = None
    separator: str | None = None
    header: bool = True
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    kafka: dict[str, Any] = Field(default={}, repr=False)
    start: Literal["earliest", "latest"] = "earliest"
    until_end: bool = False
    accept_gap: bool = False
    schema_registry: str | None = Field(default=None, repr=False)
    schema_registry_auth: SecretStr | None = None
    schema_registry_ca: Path | None = None

    # The store
    store: Location | None = None
    no_store: bool = False
    checkpoint_every: Annotated[Interval, BeforeValidator(_interval)] = Interval(seconds=60)
    publish_every: Annotated[Interval, BeforeValidator(_interval)] | None = None
    delta_bits: Annotated[Literal[16, 32], BeforeValidator(int)] = 16
    keep: Annotated[int, Field(ge=2)] = 3
    keep_for: Duration = 7 * 86_400.0
    max_store_size: ByteSize | None = None
    carry_from: Location | None = None

    # Rejected records
    keep_going: bool = False
    dead_letters: Path | None = None
    dead_letters_size: ByteSize = ByteSize(64 << 20)

    # Monitoring
    monitor: bool = True
    slices: Annotated[Names, Field(max_length=MAX_SLICES)] = ()
    chart_every: Duration = 5.0
    report: Path | None = None

    # HTTP
    host: str = "127.0.0.1"
    port: Port | None = None
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    metrics_port: Port | None = None
    token: SecretStr | None = None
    no_token: bool = False

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        given = "\t" if given in ("tab", "\\t") else given
        if given is not None and (len(given) != 1 or not given.isascii() or given in '"\r\n\0'):
            raise ValueError("should be one ASCII character, or tab")
        return given

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str | None) -> str | None:
        try:
            "a".encode("utf-8" if given is None else given)
        except LookupError:
            raise ValueError("is not a text encoding that Python knows") from None
        return given

    @property
    def negatives_kept(self) -> float:
        return self.keep_negatives * self.negatives_kept_upstream

    @property
    def store_folder(self) -> Path | None:
        return None if self.store is None or "://" in self.store else Path(self.store).expanduser().resolve()

    @property
    def store_tag(self) -> str | None:
        """A short name for what belongs to this store but lives outside it."""
        return self.store and f"streamfm-{hashlib.sha256(os.fsencode(self.store_folder or self.store)).hexdigest()[:8]}"

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        """Like the constructor, but a fault is one line, which never shows the value."""
        try:
            return cls(**given)
        except ValidationError as error:
            raise StreamfmError(_describe(error.errors()[0])) from None


def _describe(fault: Mapping[str, Any]) -> str:
    name = ".".join(part for part in fault["loc"] if isinstance(part, str))
    if fault["type"] != "extra_forbidden":
        return f"the setting {name}: {fault['msg'].removeprefix('Value error, ')}"
    if len(fault["loc"]) == 1:
        return f"there is no setting {name!r}{suggestion(name, Settings.model_fields)}"
    nearest = suggestion(fault["loc"][-1], FieldSetting.model_fields)
    return f"there is no setting {name!r}{nearest or '; a field name with dots in it needs quotes'}"
