"""Infers a field for each path in a sample, and finds those that should be none."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamfm.errors import StreamfmError
from streamfm.features.inference.exclusions import id_in, leak_in, may_never_repeat, never_repeats, rules_out_leak
from streamfm.features.inference.listed import chosen_kinds, is_within
from streamfm.features.inference.quantities import is_quantity, may_be_quantity
from streamfm.features.inference.sample import Sample
from streamfm.features.inference.scanning import Column, Scan, scan
from streamfm.features.inference.value_types import ValueType, hours_covered, value_type_of
from streamfm.features.paths import unindexed
from streamfm.features.schema import Field, Kind
from streamfm.limits import MAX_FIELDS
from streamfm.settings import EventSettings, JoinSettings

# Enough records to show that a column is an ordinary one: a share of all, and at least a count.
_FIRST_SHARE, _FIRST_RECORDS = 0.06, 2000
_BY_FORM: dict[str, tuple[Kind, str]] = {
    "time": ("time", ""),
    "fraction": ("number", ""),
    "few": ("category", "numbers with few values"),
    "code": ("category", "digits that are a date or a code"),
}


class Inferred(NamedTuple):
    """The inferred fields, and what to tell the user about them."""

    fields: tuple[Field, ...]
    reasons: dict[str, str]
    """Why a field has its kind, where that is not plain."""
    ids: dict[str, str]
    """The per-event ids, which are not among the fields, each with the evidence."""
    unrepeated: list[str]
    """Fields that may be per-event ids too."""
    leaks: dict[str, str]
    """The fields that give the label away, and how."""


def infer_fields(settings: EventSettings, join: JoinSettings, sample: Sample, kept: Sequence[Field] = ()) -> Inferred:
    sample, label = meeting_where(settings, sample), None if join.clicks else settings.label
    given = {field.name: field for field in kept}
    given |= {name: Field(name, name, kind) for name, kind in chosen_kinds(settings).items()}
    if settings.time is not None and settings.time in sample.values:
        given.setdefault(settings.time, Field(settings.time, settings.time, "time"))
    paths = _paths(settings, join.join_on, sample, set(given))
    types = {path: value_type_of(path, sample.values[path]) for path in paths if path not in given}
    labels = scan(settings, sample, [], label)
    found = _scan_suspects(settings, sample, [Field(path, path, "category") for path in types], label, labels)
    kinds = {path: _BY_FORM.get(value_type.form, ("category", "")) for path, value_type in types.items()}

    unique = {path: found.columns[path].before(sample.span) for path in found.columns if kinds[path][0] == "category"}
    unique = {path: column for path, column in unique.items() if never_repeats(column)}
    hours = _hours(settings, sample, types) if unique else 0
    evidence = {path: id_in(unique[path], sample.values[path], types[path], hours) for path in unique}
    ids = {path: why for path, why in evidence.items() if why}
    if len(ids) == len(paths):  # a model needs a field
        ids = {}

    lists = {path for path, column in found.columns.items() if column.has_lists}
    single = {path: value_type for path, value_type in types.items() if path not in ids and path not in lists}
    kinds |= _whole_kinds(settings, sample, single, label)
    fields = tuple(given.get(path) or Field(path, path, kinds[path][0]) for path in paths if path not in ids)
    reasons = {path: why for path, (_, why) in kinds.items() if why}
    unrepeated = [path for path in unique if path not in ids and kinds[path][0] == "category"]
    leaks = _leaks(settings, sample, found, single, label, labels) if label is not None else {}
    return Inferred(fields, reasons, ids, unrepeated, leaks)


def meeting_where(settings: EventSettings, sample: Sample) -> Sample:
    """Of the records that meet `where`, if any does."""
    if settings.where and len(records := scan(settings, sample, [], None).records):
        return sample.among(records.astype(np.int64))
    return sample


def _scan_suspects(
    settings: EventSettings, sample: Sample, fields: list[Field], label: str | None, labels: Scan
) -> Scan:
    """Of the fields that may be lists, per-event ids or leaks. The first records rule that out for most.

    `labels` is the scan of no field.
    """

    def is_suspect(start: Column) -> bool:
        may_be_id = start.field.kind == "category" and may_never_repeat(start.before(sample.span), sample.span)
        return start.has_lists or may_be_id or (label is not None and not rules_out_leak(start, labels.clicked))

    starts = scan(settings, sample, fields, label, max(int(_FIRST_SHARE * labels.read), _FIRST_RECORDS)).columns
    suspects = [start.field for start in starts.values() if is_suspect(start)]
    del starts  # the second scan needs the memory
    return scan(settings, sample, suspects, label) if suspects else labels


def _paths(settings: EventSettings, join_on: Sequence[str], sample: Sample, given: set[str]) -> list[str]:
    outcomes = [path for path in (settings.label, settings.weight) if path]
    outcomes += [path for path in join_on if _hardly_repeats(sample.values.get(unindexed(path), []))]
    outcomes += [path for path, values in settings.where.items() if len(values) == 1]
    left_out, in_order = (*settings.ignore, *outcomes, *map(unindexed, outcomes)), sorted(sample.values)

    def is_parent(path: str) -> bool:
        at = bisect_left(in_order, f"{path}.")
        return at < len(in_order) and in_order[at].startswith(f"{path}.")

    sampled = {path for path, values in sample.values.items() if values or not is_parent(path)}
    paths = sorted(path for path in sampled | given if not is_within(path, left_out))
    if len(paths) > MAX_FIELDS:
        widest, count = Counter(path.partition(".")[0] for path in paths).most_common(1)[0]
        advice = f"{count} are under {widest!r}, which --ignore leaves out" if count > 1 else "list the ones to use"
        raise StreamfmError(f"the events have {len(paths)} fields and the limit is {MAX_FIELDS}: {advice}")
    return paths


def _hardly_repeats(values: list[str]) -> bool:
    return len(set(values)) > 0.9 * len(values)


def _hours(settings: EventSettings, sample: Sample, types: dict[str, ValueType]) -> float:
    """The least that any column of times covers, since one of them may be a user's first visit."""
    if settings.time is not None and settings.time in sample.values:
        types = {settings.time: value_type_of(settings.time, sample.values[settings.time])}
    times = {path: value_type for path, value_type in types.items() if value_type.form == "time"}
    return min((hours_covered(times[path], sample.values[path]) for path in times), default=0)


def _whole_kinds(
    settings: EventSettings, sample: Sample, types: dict[str, ValueType], label: str | None
) -> dict[str, tuple[Kind, str]]:
    paths = [path for path, (form, numbers) in types.items() if form == "whole" and may_be_quantity(numbers)]
    if not paths:
        return {}
    both: tuple[Kind, Kind] = ("category", "number")
    fields = [Field(f"{kind} {path}", path, kind) for path in paths for kind in both]
    columns = scan(settings, sample, fields, label, sample.span).columns
    kinds: dict[str, tuple[Kind, str]] = {}
    for path in paths:
        exact, binned = (columns[f"{kind} {path}"] for kind in both)
        if not exact.has_lists:
            verdict, why = is_quantity(types[path].numbers, exact, binned)
            kinds[path] = both[verdict], why
    return kinds


def _leaks(
    settings: EventSettings, sample: Sample, found: Scan, single: dict[str, ValueType], label: str, labels: Scan
) -> dict[str, str]:
    leaks = {path: leak_in(column, found.clicked) for path, column in found.columns.items()}
    numeric = [path for path, (form, _) in single.items() if form in ("fraction", "whole", "few")]
    if fields := [Field(path, path, "value") for path in numeric if not leaks.get(path)]:
        ordered = _scan_suspects(settings, sample, fields, label, labels)
        leaks |= {path: leak_in(column, ordered.clicked) for path, column in ordered.columns.items()}
    return {path: how for path, how in leaks.items() if how}
