"""How settings meet a checkpoint: what is inherited, what may change, and what may not."""

from collections.abc import Iterator
from typing import Any

from streamfm.errors import StreamfmError
from streamfm.features.inference import choose_schema, chosen_kinds, is_within, listed_fields
from streamfm.features.inference.sample import Sample
from streamfm.features.schema import Schema
from streamfm.settings import SETTINGS, JoinSettings, Settings
from streamfm.snapshots.manifest import Manifest
from streamfm.wording import counted

# A checkpoint has these in its shape.
_SHAPE = {"model", "k", "pair_bits"}
_INHERITED = {name for name, each in SETTINGS.items() if each.stored} - _SHAPE


def stored_settings(settings: Settings) -> dict[str, Any]:
    return settings.as_json(name for name in SETTINGS if name in {*_INHERITED, "sources", "clicks"})


def inheriting(settings: Settings, manifest: Manifest) -> Settings:
    """The settings, with the checkpoint's in place of those that were left to their defaults."""
    shape, given = manifest.shape, settings.given
    stored = Settings.of(manifest.saved.settings | {"model": shape.model})
    inherited = {name: stored[name] for name in {*_INHERITED, "model"}}
    if settings.model.name == shape.model or "model" not in given:
        inherited |= {"k": shape.k or None, "pair_bits": shape.pair_bits or None}
    return settings.replacing(**{name: inherited[name] for name in inherited.keys() - given})


def check_paths(schema: Schema, join: JoinSettings, sample: Sample, complete: bool) -> None:
    """Raises unless the sample has the weight, time and ids that the schema names, as for a new store."""
    listed = {field.name: {"path": field.path} for field in schema.fields}
    events = Settings.of({"label": schema.label, "weight": schema.weight, "time": schema.time, "fields": listed}).events
    choose_schema(events, join, sample, complete)


def refuse_changes(settings: Settings, manifest: Manifest) -> None:
    if differences := list(_differences(settings, manifest)):
        raise StreamfmError(
            f"the store {settings.store.location} was trained otherwise: {'; '.join(differences)}. "
            f"To carry its rows and positions into a new store, use --store NEW --from {settings.store.location}"
        )


def _differences(settings: Settings, manifest: Manifest) -> Iterator[str]:
    shape, schema, events, given = manifest.shape, manifest.schema, settings.events, settings.given
    fixed = {"label": schema.label, "model": shape.model, "k": shape.k, "pair_bits": shape.pair_bits}
    for name, stored in fixed.items():
        if stored and name in given and settings[name] not in (stored, None):
            yield f"{name} was {stored}, not {settings[name]}"

    if "explode" in given and events.explode != schema.explode:
        yield f"explode was {schema.explode}, not {events.explode}"
    if (parts := len(manifest.saved.settings["join_on"])) and len(settings.join.join_on) not in (0, parts):
        yield f"the id to join on had {counted(parts, 'part')}"

    stored_fields = {field.name: field for field in schema.fields}
    if events.fields:
        listed = {field.name: field for field in listed_fields(events)}
        for name in sorted(stored_fields.keys() | listed.keys()):
            before, now = stored_fields.get(name), listed.get(name)
            if not before or not now:
                yield f"{name} was {'a' if before else 'no'} field"
            elif before != now:
                yield f"{name} was a {before.kind} at {before.path}, not a {now.kind} at {now.path}"
        return
    for name, kind in chosen_kinds(events).items():
        if name not in stored_fields:
            yield f"{name} was no field"
        elif stored_fields[name].kind != kind:
            yield f"{name} was a {stored_fields[name].kind}, not a {kind}"
    if "ignore" in given:
        yield from (f"{name} was a field" for name in stored_fields if is_within(name, events.ignore))
        ignored = manifest.saved.settings["ignore"]
        yield from (f"{name} was ignored" for name in ignored if not is_within(name, events.ignore))
