"""`streamfm init`. The config holds names and counts, but no value from an event and no secret."""

import math
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import tomlkit

from streamfm.errors import StreamfmError
from streamfm.features.exploding import Exploder
from streamfm.features.inference import is_within, listed_fields
from streamfm.features.inference.choosing import check_fields, check_names, check_readable
from streamfm.features.inference.fields import Inferred, infer_fields, meeting_where
from streamfm.features.inference.implied import with_implied_settings
from streamfm.features.inference.labels import likely_labels
from streamfm.features.inference.read_ahead import read_ahead
from streamfm.features.inference.sample import Sample
from streamfm.features.inference.scanning import Column, Scan, scan
from streamfm.features.schema import Schema
from streamfm.learning.trainer import shape_of
from streamfm.models.memory import readable_size
from streamfm.models.sizing import bytes_needed, rows_needed
from streamfm.pipeline.resolving import open_sources, with_implied_join
from streamfm.settings import Settings
from streamfm.sources.opening import is_kafka
from streamfm.sources.stream import Stream, chunks_in, map_chunks
from streamfm.wording import counted

# What shapes the events and the model. The rest says where things are kept, and may hold a secret.
_COPIED = (
    *("sources", "format", "separator", "header", "encoding", "decimal", "where", "explode", "weight", "time"),
    *("clicks", "join_on", "click_on", "click_time", "click_where", "window", "grace", "remember"),
    *("keep_negatives", "negatives_kept_upstream", "model", "k", "pair_bits", "seed"),
    *("bias_rate", "linear_rate", "cross_rate", "gain_rate", "l2", "forget"),
)
_WRITTEN = {"label", "fields", "ignore", "category", "number", "value", "memory", "slices"}
_HORIZONS = (10**6, 10**7, 10**8)  # events, for a source of unknown length
_SLICES, _SLICE_VALUES = 3, 50


def run_init(settings: Settings) -> None:
    settings = with_implied_join(settings)
    sample, records = _sampled(settings)
    settings = with_implied_settings(settings, sample.chunks)
    check_readable(settings.events, sample)
    if not sample.events:
        raise StreamfmError(f"there are no events in {', '.join(settings.sources.names)}")
    check_names(settings.events, settings.join, sample, complete=True)
    has_label = settings.events.label or settings.join.clicks
    candidates = [] if has_label else likely_labels(settings.events, meeting_where(settings.events, sample))
    if candidates:
        settings = settings.replacing(label=candidates[0][0])
    label = None if settings.join.clicks else settings.events.label

    if settings.events.fields:
        found = Inferred(listed_fields(settings.events), {}, {}, [], {})
    else:
        found = infer_fields(settings.events, settings.join, sample)
    check_fields(settings.events, sample, True, found.fields)
    left_out = {name: f"a per-event id: {why}" for name, why in found.ids.items()}
    left_out |= {name: f"gives the label away: {how}" for name, how in found.leaks.items()}
    join_id = next(iter(unique)) if len(unique := [*found.ids, *found.unrepeated]) == 1 else None
    if join_id is not None and label is None and not settings.join.clicks:
        left_out.setdefault(join_id, "never repeats, so it is the likely id to join on")
    fields = [field for field in found.fields if field.name not in left_out]
    if not fields:
        raise StreamfmError("no field is left: " + "; ".join(f"{name!r} ({why})" for name, why in left_out.items()))
    seen = scan(settings.events, sample, fields, label)
    if not seen.events:
        meets = "meets --where and " if settings.events.where else ""
        raise StreamfmError(f"none of the first records {meets}is usable")

    sections = [
        _opening(settings, seen),
        _label(settings, candidates, seen, join_id),
        _left_out(settings, left_out, [field.name for field in fields]),
        _slices(settings, seen),
        _memory(settings, seen, records),
        _fields(seen, found),
    ]
    text = "\n\n".join(filter(None, map("\n".join, sections)))
    sys.stdout.buffer.write(f"{''.join(map(_printable, text))}\n".encode())  # TOML is UTF-8, whatever the locale


def _sampled(settings: Settings) -> tuple[Sample, float | None]:
    """Also about how many records the whole source has, where that can be told."""
    # Opening the clicks too refuses a URL with a password before it is copied.
    sources, has_ended = open_sources(settings.replacing(until_end=True, start="earliest", store=None)), False

    def events(items: Stream) -> Stream:
        nonlocal has_ended
        yield from map_chunks(Exploder(settings.events.explode, learning=True), items)
        has_ended = True

    status = sources.events.status
    with closing(sources), closing(sources.events.read({})) as reading:
        items = read_ahead(events(reading), status, lambda: None, inferring=not settings.events.fields)
    chunks = list(chunks_in(items))
    records = sum(map(len, chunks))
    if has_ended and not any(map(is_kafka, settings.sources.names)):
        return Sample.of(chunks), records
    is_sized = status.bytes_total and status.bytes_read
    return Sample.of(chunks), records * (status.bytes_total or 0) / status.bytes_read if is_sized else None


def _opening(settings: Settings, seen: Scan) -> Iterator[str]:
    unused = f" (and {seen.read - seen.events:,} rejected or filtered)" if seen.read > seen.events else ""
    sampled = counted(seen.events, "event")
    yield from _comment(f"From the first {sampled}{unused}. Use it with: streamfm train --config FILE")
    given = settings.as_json(settings.given & {*_COPIED})
    yield from (_assignment(name, given[name]) for name in _COPIED if given.get(name) not in (None, [], {}))
    if others := sorted(settings.changed - {*_COPIED, *_WRITTEN}):
        yield from _comment(f"Not copied here, so give them again: {', '.join(others)}")
    if any(map(is_kafka, settings.sources.names)):
        yield '# store = "model"  # a stream needs one'


def _label(settings: Settings, candidates: list[tuple[str, float]], seen: Scan, join_id: str | None) -> Iterator[str]:
    if settings.join.clicks:
        return
    if settings.events.label is None:
        yield from _comment(
            "No field has two outcomes such as 1/0, true/false or yes/no, so there is no label. If these are "
            "impressions, take the labels from a join with their clicks, and remove its id from [fields]:"
        )
        join = {"clicks": "kafka://HOST:9092/TOPIC, or a file", "join_on": [join_id or "FIELD"], "window": "10m"}
        if settings.events.time is None and not any(map(is_kafka, settings.sources.names)):
            times = (name for name, column in seen.columns.items() if column.field.kind == "time")
            join["time"] = next(times, "FIELD")
        yield from (f"# {_assignment(*entry)}" for entry in join.items())
        return
    if candidates:
        others = ", ".join(f"{_value(path)} ({_percent(rate)})" for path, rate in candidates[1:6])
        yield from _comment(
            f"The likeliest label. {f'Others with two outcomes: {others}. ' if others else ''}If it is wrong, run "
            "init again with --label. Impressions that have no label need a join: see --clicks in `streamfm train -h`."
        )
    yield f"{_assignment('label', settings.events.label)}  # {_percent(seen.clicked.mean())} positive"


def _left_out(settings: Settings, left_out: dict[str, str], kept: Sequence[str]) -> Iterator[str]:
    if left_out:
        yield from _comment("Left out. To learn from one, move it from `ignore` to [fields].")
        yield from (f"#   {_value(name)}: {why}" for name, why in left_out.items())
    # To ignore `a` would be to ignore `a.b` too.
    found = [name for name in left_out if not any(is_within(field, (name,)) for field in kept)]
    if ignored := [*settings.events.ignore, *found]:
        yield _assignment("ignore", ignored)


def _slices(settings: Settings, seen: Scan) -> Iterator[str]:
    def is_suited(column: Column) -> bool:
        """Its values are few and last, as those of a date do not."""
        if column.field.kind != "category" or not 2 <= column.distinct <= _SLICE_VALUES:
            return False
        early, late = np.array_split(column.keys, 2)
        return bool(np.isin(late, early).mean() > 0.9 and column.is_present.mean() > 0.5)

    evenest_first = sorted(filter(is_suited, seen.columns.values()), key=lambda column: int(column.counts.max()))
    suggested = [column.field.name for column in evenest_first[:_SLICES]]
    if names := settings.monitoring.slices or suggested:
        yield from _comment("The dashboard shows quality for each frequent value of these. They change no weight.")
        yield _assignment("slices", names)


def _memory(settings: Settings, seen: Scan, records: float | None) -> Iterator[str]:
    columns = seen.columns.values()
    shape = shape_of(settings.model, Schema(tuple(column.field for column in columns)))

    def need(events: float) -> tuple[int, str]:
        rows = rows_needed(columns, events / seen.events)[1]
        size = bytes_needed(shape, rows)
        return size, f"{counted(rows if events == seen.events else _rounded(rows), 'row')}, {readable_size(size)}"

    size, described = need(seen.events)
    yield f"# Memory for {settings.model.name.upper()}, which has a row for each distinct value:"
    total = None if records is None else seen.events * records / seen.read
    if total is not None and total < seen.events + 1:
        yield f"#   all, {counted(seen.events, 'event')}: {described}"
    else:
        yield f"#   the first {counted(seen.events, 'event')}: {described}"
        for events in [total] if total else _HORIZONS:
            size, described = need(events)
            yield f"#   {'all, about ' if total else ''}{_rounded(events):,} events: about {described}"
        yield from _comment(
            "That extrapolates how fast new values still appear. It is too high if they run out, and too low if "
            "new ids keep replacing old ones. A full table drops its least used rows."
        )
    budget = settings.model.memory
    if "memory" in settings.given:
        yield f"{_assignment('memory', int(budget))}  # {readable_size(budget)}"
    elif 2 * size <= budget:
        yield f"# {_assignment('memory', readable_size(budget))}  # the default, which is enough"
    else:
        roomy = readable_size(1 << math.ceil(math.log2(1.25 * size)))
        yield f"# {_assignment('memory', roomy)}  # for every row; the default is {readable_size(budget)}"


def _fields(seen: Scan, found: Inferred) -> Iterator[str]:
    lines = {}
    for name, column in seen.columns.items():
        field, missing = column.field, (~column.is_present).sum() / seen.events
        unit = {"number": "bins", "time": "hours of the week"}.get(field.kind, "distinct")
        notes = [f"{column.distinct:,} {unit}, " * (field.kind != "value") + f"{_percent(missing)} missing"]
        notes += ["lists"] * column.has_lists
        notes += [found.reasons[name]] if name in found.reasons else []
        notes += ["never repeats here: remove it if it is a per-event id"] * (name in found.unrepeated)
        setting = field.kind if field.path == name else {"path": field.path, "kind": field.kind}
        lines[_assignment(name, setting)] = "; ".join(notes)
    yield "# A category has a row for each value, a number one for each bin, and a time one for each hour of the week."
    yield "[fields]"
    width = min(max(map(len, lines)), 48)
    yield from (f"{line:{width}}  # {note}" for line, note in lines.items())


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= 1e-4 or not share else "under 0.01%"


def _rounded(count: float) -> int:
    return round(float(f"{count:.2g}"))


def _value(given: Any) -> str:
    if isinstance(given, dict):
        return "{ " + ", ".join(_assignment(*entry) for entry in given.items()) + " }"
    return str(tomlkit.item(given).as_string())


def _assignment(key: str, given: Any) -> str:
    return f"{tomlkit.key(key).as_string()} = {_value(given)}"


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, 110, break_long_words=False, break_on_hyphens=False)]


def _printable(character: str) -> str:
    """A name must not steer the terminal. A surrogate stands for a byte that was not UTF-8, which TOML cannot hold."""
    if character.isprintable() or character == "\n":
        return character
    return "\ufffd" if "\ud800" <= character <= "\udfff" else f"\\U{ord(character):08x}"
