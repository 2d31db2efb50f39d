"""From the settings and a sample to a schema, or to the reason why there can be none."""

import logging
from collections.abc import Sequence

from streamfm.errors import Reason, StreamfmError, suggestion
from streamfm.features.inference.fields import Inferred, infer_fields
from streamfm.features.inference.listed import chosen_kinds, is_within, listed_fields
from streamfm.features.inference.sample import Sample
from streamfm.features.inference.scanning import scan
from streamfm.features.paths import unindexed
from streamfm.features.schema import Field, Schema
from streamfm.settings import EventSettings, JoinSettings

log = logging.getLogger(__name__)

_HEADER_ADVICE = "; if the header was mistaken, pass --header or --no-header"
_TOY_EVENTS = 1000


def choose_schema(
    settings: EventSettings,
    join: JoinSettings,
    sample: Sample,
    complete: bool,
    *,
    kept: Sequence[Field] = (),
    from_source: bool = False,
) -> Schema:
    """`complete` says that the sample is wide enough for a name that it lacks to be a mistake.

    The `kept` fields are taken as they are, with nothing inferred about them. Events `from_source` are no toy
    example, so a field that gives their label away is always an error.
    """
    check_readable(settings, sample)
    if settings.label is None and not join.clicks:
        raise StreamfmError(f"name the label with --label, or the clicks with --clicks{_listing(sample)}")
    check_names(settings, join, sample, complete)
    if settings.fields:
        fields = listed_fields(settings)
    else:
        fields = _unless_leaking(settings, sample, infer_fields(settings, join, sample, kept), from_source)
    check_fields(settings, sample, complete, fields)
    return Schema.of(fields, settings, join)


def check_readable(settings: EventSettings, sample: Sample) -> None:
    if sample.rejected and not sample.events and not settings.fields:
        reason = sample.rejected.most_common(1)[0][0]
        advice = _HEADER_ADVICE if reason == Reason.WRONG_CELL_COUNT else ""
        raise StreamfmError(f"none of the first records can be read; in a typical one, {reason.explanation}{advice}")


def check_names(settings: EventSettings, join: JoinSettings, sample: Sample, complete: bool) -> None:
    named: dict[str, list[str | None]] = {
        "label": [None if join.clicks else settings.label],
        "id": [*join.join_on] if join.clicks else [],
        "weight": [settings.weight],
        "time": [settings.time],
    }
    if not settings.fields:
        named |= {"ignored field": [*settings.ignore], "field": [*chosen_kinds(settings)]}
    for role, names in named.items():
        for name in filter(None, names):
            if complete or role == "label":
                check_present(role, name, sample)


def check_present(role: str, name: str, sample: Sample) -> None:
    if sample.events and not _has(sample, name):
        hint = suggestion(name, sample.values) or _listing(sample) + _HEADER_ADVICE * sample.from_csv
        raise StreamfmError(f"the {role} {name!r} is not in the events{hint}")


def check_fields(settings: EventSettings, sample: Sample, complete: bool, fields: Sequence[Field]) -> None:
    if not fields:
        raise StreamfmError("the events have no field to learn from besides the label")
    for field in fields:
        if field.path == settings.label:
            raise StreamfmError(f"the label {settings.label!r} cannot also be a field")
        if settings.fields and complete and sample.events and not _has(sample, field.path):
            log.warning("the field %r is in no sampled event%s", field.path, suggestion(field.path, sample.values))


def _unless_leaking(settings: EventSettings, sample: Sample, found: Inferred, from_source: bool) -> tuple[Field, ...]:
    for name, why in found.ids.items():
        log.info("%r is left out as a per-event id: %s; --category keeps it", name, why)
    for name in found.unrepeated:
        log.info("no value of %r repeats yet; if it is a per-event id, --ignore saves its memory", name)
    if found.leaks:
        names = ",".join(found.leaks)
        flags = {field.name: "number" if field.kind == "number" else "category" for field in found.fields}
        message = (
            "; ".join(f"{name!r} gives the label away: {how}" for name, how in found.leaks.items())
            + f". Leave out what is known only after the outcome, with --ignore {names}, or confirm it with "
            + " ".join(f"--{flag} {name}" for name, flag in flags.items() if name in found.leaks)
        )
        # Examples in Python are often a few events, or one field, made to be learned perfectly.
        others = scan(settings, sample, [field for field in found.fields if field.name not in found.leaks], None)
        has_more = any(column.distinct > 1 or column.field.kind == "value" for column in others.columns.values())
        if from_source or (has_more and others.events > _TOY_EVENTS):
            raise StreamfmError(message)
        log.warning("%s", message)
    return found.fields


def _has(sample: Sample, name: str) -> bool:
    return any(is_within(path, (name, unindexed(name))) for path in sample.values)


def _listing(sample: Sample) -> str:
    paths = [repr(path[:40]) for path in sample.values]
    return f"; the events have {', '.join(paths[:12])}{', …' if len(paths) > 12 else ''}" if paths else ""
