"""The fields and kinds that the settings name."""

from streamfm.errors import StreamfmError, suggestion
from streamfm.features.schema import Field, Kind
from streamfm.settings import EventSettings


def is_within(path: str, names: tuple[str, ...]) -> bool:
    return any(path == name or path.startswith(f"{name}.") for name in names)


def chosen_kinds(settings: EventSettings) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    choices: tuple[Kind, ...] = "category", "number", "value"
    for kind, names in zip(choices, (settings.category, settings.number, settings.value), strict=True):
        for name in names:
            if kinds.setdefault(name, kind) != kind:
                raise StreamfmError(f"{name!r} cannot be both a {kinds[name]} and a {kind}")
    return kinds


def listed_fields(settings: EventSettings) -> tuple[Field, ...]:
    """Fields are kept in order of name, so that the order of keys, columns or settings changes no result."""
    kinds = chosen_kinds(settings)
    for name in kinds.keys() - settings.fields.keys():
        raise StreamfmError(f"{name!r} is not among the listed fields{suggestion(name, settings.fields)}")
    return tuple(
        Field(name, field.path or name, kinds.get(name, field.kind))
        for name, field in sorted(settings.fields.items())
        if not is_within(name, settings.ignore)
    )
