"""How settings meet a checkpoint: what is inherited, what may change, and what may not."""

import math
from collections.abc import Iterator
from typing import Any

from streamfm.errors import StreamfmError
from streamfm.features.inference import choose_schema, chosen_kinds, is_within, listed_fields
from streamfm.features.inference.sample import Sample
from streamfm.features.schema import Schema
from streamfm.models.shape import Rates, Shape
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Manifest
from streamfm.wording import counted

_RATES = {"bias_rate", "linear_rate", "cross_rate", "gain_rate", "l2", "forget"}
_INHERITED = {
    *_RATES,
    "memory",
    "seed",
    "fields",
    "ignore",
    "label",
    "weight",
    "time",
    "where",
    "explode",
    "keep_negatives",
    "negatives_kept_upstream",
    *("join_on", "click_on", "click_time", "click_where", "window", "grace", "remember"),
    "slices",
    "keep",
    "keep_for",
    "max_store_size",
}


def shape_of(settings: Settings, schema: Schema) -> Shape:
    return Shape.of(settings.model, len(schema.fields), settings.memory, k=settings.k, pair_bits=settings.pair_bits)


def rates_of(settings: Settings, shape: Shape) -> Rates:
    return Rates.of(shape, offset=-math.log(settings.negatives_kept), **settings.model_dump(include=_RATES))


def inheritable(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", include={*_INHERITED, "sources", "clicks"})


def inheriting(settings: Settings, manifest: Manifest) -> Settings:
    """The settings, with the checkpoint's in place of those that were left to their defaults."""
    shape = manifest.shape
    stored = Settings.of(manifest.saved.settings | {"model": shape.model})
    inherited = {name: getattr(stored, name) for name in {*_INHERITED, "model"}}
    if settings.model == shape.model or "model" not in settings.model_fields_set:
        inherited |= {"k": shape.k or None, "pair_bits": shape.pair_bits or None}
    return settings.model_copy(update={name: inherited[name] for name in inherited.keys() - settings.model_fields_set})


def check_paths(settings: Settings, schema: Schema, sample: Sample, complete: bool) -> None:
    """Raises unless the sample has the weight, time and ids that the settings name, as for a new store."""
    listed = {field.name: {"path": field.path} for field in schema.fields}
    paths = settings.model_dump(include={"label", "weight", "time", "clicks", "join_on"})
    choose_schema(Settings.of(paths | {"fields": listed}), sample, complete)


def refuse_changes(settings: Settings, manifest: Manifest) -> None:
    if differences := list(_differences(settings, manifest)):
        raise StreamfmError(
            f"the store {settings.store} was trained otherwise: {'; '.join(differences)}. "
            f"To carry its rows and positions into a new store, use --store NEW --from {settings.store}"
        )


def _differences(settings: Settings, manifest: Manifest) -> Iterator[str]:
    shape, schema = manifest.shape, manifest.schema
    fixed = {"label": schema.label, "model": shape.model, "k": shape.k, "pair_bits": shape.pair_bits}
    for name, stored in fixed.items():
        if stored and name in settings.model_fields_set and getattr(settings, name) not in (stored, None):
            yield f"{name} was {stored}, not {getattr(settings, name)}"

    if "explode" in settings.model_fields_set and settings.explode != schema.explode:
        yield f"explode was {schema.explode}, not {settings.explode}"
    if (parts := len(manifest.saved.settings["join_on"])) and len(settings.join_on) not in (0, parts):
        yield f"the id to join on had {counted(parts, 'part')}"

    stored_fields = {field.name: field for field in schema.fields}
    if settings.fields:
        listed = {field.name: field for field in listed_fields(settings)}
        for name in sorted(stored_fields.keys() | listed.keys()):
            before, now = stored_fields.get(name), listed.get(name)
            if not before or not now:
                yield f"{name} was {'a' if before else 'no'} field"
            elif before != now:
                yield f"{name} was a {before.kind} at {before.path}, not a {now.kind} at {now.path}"
        return
    for name, kind in chosen_kinds(settings).items():
        if name not in stored_fields:
            yield f"{name} was no field"
        elif stored_fields[name].kind != kind:
            yield f"{name} was a {stored_fields[name].kind}, not a {kind}"
    if "ignore" in settings.model_fields_set:
        yield from (f"{name} was a field" for name in stored_fields if is_within(name, settings.ignore))
        ignored = manifest.saved.settings["ignore"]
        yield from (f"{name} was ignored" for name in ignored if not is_within(name, settings.ignore))
