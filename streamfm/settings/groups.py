"""Every setting, in the group of the stage that uses it. Flags and the manual's tables are made from these."""

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, SecretStr

from streamfm.limits import MAX_K, MAX_SLICES
from streamfm.models.terms import MODELS
from streamfm.settings.values import (
    Conditions,
    Duration,
    Encoding,
    Every,
    Fields,
    Location,
    Names,
    Percentage,
    Port,
    Rate,
    Separator,
    Share,
    TimeRanges,
)

ModelName = str
if not TYPE_CHECKING:
    ModelName = Literal[tuple(MODELS)]

FormatName = Literal["json", "csv", "parquet", "avro", "vw", "libffm", "libsvm"]
SWITCH = "switch"


def setting(
    default: Any, meaning: str, flag: str = "", *, shown: str = "", stored: bool = False, **options: Any
) -> Any:
    """`flag` is what `--help` shows as the flag's value, or `SWITCH`. Without it the setting has no flag.

    `shown` describes a default that is worked out. A `stored` setting is kept in checkpoints for the next run.
    """
    extra: dict[str, Any] = {"flag": flag, "shown": shown, "stored": stored}
    return Field(default, description=meaning, json_schema_extra=extra, **options)


class Group(BaseModel):
    """The settings of one stage."""

    title: ClassVar[str]
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        validate_default=True,
        defer_build=True,
    )


class EventSettings(Group):
    """What is read from each record, and which records are learned."""

    title = "Events"
    label: str | None = setting(None, "The field to predict. Required, unless there are `clicks`", "FIELD", stored=True)
    weight: str | None = setting(None, "The field that holds each event's weight", "FIELD", stored=True)
    time: str | None = setting(
        None, "The field that holds each event's time", "FIELD", shown="Kafka's timestamp", stored=True
    )
    fields: Fields = setting({}, "Names with their kind and, if it differs, their path", shown="inferred", stored=True)
    ignore: Names = setting((), "Fields to leave out, with all that is under them", "A,B", stored=True)
    category: Names = setting((), "Fields whose every value is a feature", "A,B")
    number: Names = setting((), "Fields whose numbers are binned", "A,B")
    value: Names = setting((), "Fields whose number is used as it is", "A,B")
    where: Conditions = setting({}, "Use only the records that have this value", "FIELD=VALUE", stored=True)
    explode: str | None = setting(None, "Make an event of each element of this list", "FIELD", stored=True)
    keep_negatives: Share = setting(1, "Learn from only this share of the negatives", "SHARE", stored=True)
    negatives_kept_upstream: Share = setting(1, "The share of negatives that the source has", "SHARE", stored=True)
    skip: TimeRanges = setting((), "Leave out events between these ISO 8601 times. Adds to the store's", "FROM..TO")

    @property
    def negatives_kept(self) -> float:
        return self.keep_negatives * self.negatives_kept_upstream


class JoinSettings(Group):
    """How impressions get their labels from clicks."""

    title = "The join"
    clicks: Names = setting((), "Files or topics of clicks", "SOURCE", shown="none; with `click_where`, the `sources`")
    join_on: Names = setting((), "The id that a click shares with its impression. Required", "A,B", stored=True)
    window: Duration | None = setting(None, "How long after an impression a click counts. Required", "10m", stored=True)
    grace: Duration = setting("1m", "How far out of order a click may arrive", "1m", stored=True)
    click_on: Names = setting((), "The id's fields in clicks", "A,B", shown="as `join_on`", stored=True)
    click_time: str | None = setting(None, "The time's field in clicks", "FIELD", shown="as `time`", stored=True)
    click_where: Conditions = setting({}, "Which records are clicks", "FIELD=VALUE", stored=True)
    remember: int = setting(1_000_000, "Look for duplicates among this many impressions", stored=True, ge=1, le=1 << 30)
    complete: bool = setting(False, "No more clicks will come, so close every window", SWITCH)
    skip_outages: bool = setting(
        False, "When clicks come again after an outage, skip the impressions it affects", SWITCH
    )

    @property
    def wait(self) -> float:
        """Seconds from an impression to its label."""
        return (self.window or 0) + self.grace if self.clicks else 0


_BY_FIELDS = "by the number of fields"


class ModelSettings(Group):
    """Which model is learned, and how."""

    title = "The model"
    name: ModelName = setting("ffm", f"One of {', '.join(MODELS)}", "|".join(MODELS), stored=True, alias="model")
    k: int | None = setting(
        None, "Factors for each feature", "N", shown="4 for FFM, 16 for FM", stored=True, ge=1, le=MAX_K
    )
    pair_bits: int | None = setting(
        None,
        "POLY2 has 2^`pair_bits` pair weights",
        shown="22, or what fits in half of `memory`",
        stored=True,
        ge=4,
        le=30,
    )
    memory: ByteSize = setting("1GiB", "The model's memory budget. Only what is used is touched", "SIZE", stored=True)
    seed: int = setting(0, "Chooses the starting factors, and simulated traffic", stored=True, ge=0, lt=2**63)
    bias_rate: Rate | None = setting(None, "The learning rate of the bias", shown="0.05", stored=True)
    linear_rate: Rate | None = setting(None, "That of the linear weights", shown=_BY_FIELDS, stored=True)
    cross_rate: Rate | None = setting(None, "That of the factors or pair weights", shown=_BY_FIELDS, stored=True)
    gain_rate: Rate = setting(0.15, "That of the fields' gains", stored=True)
    l2: Rate = setting(0, "The L2 penalty on each weight that an event touches", "X", stored=True)
    forget: bool = setting(True, "Keep the step from decaying to nothing. False is textbook Adagrad", stored=True)
    engine: Literal["kernels", "torch"] = setting(
        "kernels", "`kernels`, or `torch`, which learns in mini-batches", "kernels|torch"
    )
    device: str = setting("cpu", "Where the torch engine runs", "cpu|cuda")
    batch_size: int = setting(256, "The events in a mini-batch of the torch engine", "N", ge=1, le=2000)
    merge_every: int | None = setting(
        None, "The events that a worker learns between merges", shown="40,000; more for under four workers", ge=100
    )


class SourceSettings(Group):
    """Where records come from, and how they are written."""

    title = "Sources"
    names: Names = setting((), "Files, globs and `-`, or else Kafka topics", alias="sources")
    format: FormatName | None = setting(None, f"One of {', '.join(get_args(FormatName))}", "NAME", shown="detected")
    separator: Separator | None = setting(None, "What is between CSV cells", "CHAR", shown="detected")
    header: bool | None = setting(
        None, "Without a header, CSV columns are named 1, 2 and so on", SWITCH, shown="detected"
    )
    encoding: Encoding | None = setting(None, "The files' text encoding", "NAME", shown="UTF-8")
    decimal: Literal[".", ","] | None = setting(None, "The decimal mark in CSV cells", ".|,", shown="detected")
    kafka: dict[str, Any] = setting({}, "Options for the Kafka client", "KEY=VALUE", repr=False)
    start: Literal["earliest", "latest"] = setting(
        "earliest", "Where to start a topic that has no position yet", "earliest|latest"
    )
    until_end: bool = setting(False, "Stop at the end offsets seen at the start", SWITCH)
    accept_gap: bool = setting(False, "Go on although some records can no longer be read", SWITCH)
    schema_registry: str | None = setting(
        None, "Read Kafka values as Avro, with the schemas from here", "URL", repr=False
    )
    schema_registry_auth: SecretStr | None = setting(None, "The registry's `user:password`, best set as a variable")
    schema_registry_ca: Path | None = setting(None, "A PEM file of authorities to trust, in place of the system's")


class StoreSettings(Group):
    """Where snapshots go, how often, and for how long they stay."""

    title = "The store"
    location: Location | None = setting(
        None, "A folder or `s3://bucket/prefix` to keep snapshots in, and resume from", "DIR|URL", alias="store"
    )
    no_store: bool = setting(False, "Only evaluate. A Kafka stream needs either this or a `store`", SWITCH)
    carry_from: Location | None = setting(None, "Start a new store `--from` this one's rows and positions", "STORE")
    checkpoint_every: Every = setting("1m", "Records or time between checkpoints", "60000|5m")
    publish_every: Every | None = setting(None, "Also publish what has changed, this often", "1s", shown="never")
    delta_bits: Annotated[Literal[16, 32], BeforeValidator(int)] = setting(
        16, "The precision of factors and pair weights in deltas: 16 or 32"
    )
    keep: int = setting(3, "How many of the newest checkpoints are always kept", stored=True, ge=2)
    keep_for: Duration = setting("7d", "How far back older ones reach", stored=True)
    max_store_size: ByteSize | None = setting(
        None, "The cap on the store", shown="10 times `memory`, and at least 1 GiB", stored=True
    )

    @property
    def target(self) -> str | None:
        """The store that a learner writes to."""
        return None if self.no_store else self.location

    @property
    def folder(self) -> Path | None:
        return None if self.target is None or "://" in self.target else Path(self.target).expanduser().resolve()

    @property
    def tag(self) -> str | None:
        """A short name for what belongs to this store but lives outside it."""
        return self.target and f"streamfm-{hashlib.sha256(os.fsencode(self.folder or self.target)).hexdigest()[:8]}"


class MonitoringSettings(Group):
    """What is measured and kept about a run."""

    title = "Monitoring"
    monitor: bool = setting(True, "Keep served figures, recent ones, their history and the shadow LR")
    slices: Names = setting(
        (),
        f"Up to {MAX_SLICES} fields whose frequent values get figures of their own",
        "A,B",
        stored=True,
        max_length=MAX_SLICES,
    )
    chart_every: Duration = setting("5s", "The time between points of a stream's history")
    report: Path | None = setting(None, "Write the dashboard of the finished run as one HTML file", "FILE")
    keep_going: bool = setting(False, "Go on even if nearly all of the first records are rejected", SWITCH)
    dead_letters: Path | None = setting(
        None, "Where to keep rejected records", "FILE", shown="in the user's state folder, if there is a store"
    )
    dead_letters_size: ByteSize = setting("64MiB", "Their cap; 0 keeps none")


class EvaluationSettings(Group):
    """How a model is judged, and what it is compared with."""

    title = "Evaluation"
    delay: Every | None = setting(
        None,
        "In a replay, the age of the model for served figures, in events or event time",
        "1000|10m",
        shown="what the other settings imply",
    )
    holdout: Percentage | None = setting(None, "Evaluate on this last share of the files, and do not learn it", "10%")
    group_by: str | None = setting(None, "Also give the AUC within the groups of this field, such as users", "FIELD")
    baseline: str | None = setting(
        None, "Compare with the logged probabilities in this field, and never learn from it", "FIELD"
    )
    versus: Names = setting((), "Also learn this config's model, to compare with. It is not published", "CONFIG")
    compare: bool = setting(False, "Only evaluate: all models side by side, with `memory` for each", SWITCH)


class HttpSettings(Group):
    """Where the scorer and the dashboard listen, and who may ask them."""

    title = "HTTP"
    host: str = setting("127.0.0.1", "Where the scorer and the dashboard listen", "ADDRESS")
    port: Port | None = setting(None, "The scorer's port; 0 is any free one", "N", shown="8400")
    workers: int = setting(1, "The scorer's processes, each with its own copy of the model", "N", ge=1, le=256)
    metrics_port: Port | None = setting(
        None, "The port of the dashboard and `/metrics`", "N", shown="8401 or any free one for endless Kafka, else off"
    )
    token: SecretStr | None = setting(None, "The bearer token. It has no flag, so that it stays out of process lists")
    no_token: bool = setting(False, "Listen beyond this machine although there is no token", SWITCH)
