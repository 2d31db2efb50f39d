"""The settings: one frozen group for each stage, declared in `groups`. Users write them as one flat list of names."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from pydantic import ValidationError

from streamfm.errors import StreamfmError, suggestion
from streamfm.settings.groups import (
    SWITCH,
    EvaluationSettings,
    EventSettings,
    FormatName,
    Group,
    HttpSettings,
    JoinSettings,
    ModelSettings,
    MonitoringSettings,
    SourceSettings,
    StoreSettings,
)
from streamfm.settings.values import FieldSetting, Interval

__all__ = [
    "SETTINGS",
    "SWITCH",
    "EvaluationSettings",
    "EventSettings",
    "FieldSetting",
    "FormatName",
    "HttpSettings",
    "Interval",
    "JoinSettings",
    "ModelSettings",
    "MonitoringSettings",
    "Settings",
    "SourceSettings",
    "StoreSettings",
    "names_in",
    "read_config",
]


@dataclass(frozen=True)
class Settings:
    """All the groups. Only what composes a run sees this: a stage gets its own group."""

    events: EventSettings
    join: JoinSettings
    model: ModelSettings
    sources: SourceSettings
    store: StoreSettings
    monitoring: MonitoringSettings
    evaluation: EvaluationSettings
    http: HttpSettings

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        """From users' names and values. A fault is one line, which never shows the value."""
        for name in (name for name in given if name not in SETTINGS):
            raise StreamfmError(f"there is no setting {name!r}{suggestion(name, SETTINGS)}")
        try:
            groups: dict[str, Any] = {
                group: kind(**{name: given[name] for name in given.keys() & names_in(kind)})
                for group, kind in _KINDS.items()
            }
        except ValidationError as error:
            raise StreamfmError(_describe(error.errors()[0])) from None
        return cls(**groups)

    def __getitem__(self, name: str) -> Any:
        return getattr(getattr(self, SETTINGS[name].group), SETTINGS[name].attribute)

    @property
    def given(self) -> set[str]:
        """The names of those that were not left to their defaults."""
        return {name for name, each in SETTINGS.items() if each.attribute in getattr(self, each.group).model_fields_set}

    @property
    def changed(self) -> set[str]:
        """The names of those that differ from their defaults."""
        defaults = Settings.of({})
        return {name for name in self.given if self[name] != defaults[name]}

    @property
    def paths(self) -> tuple[str, ...]:
        """Every path into an event that a setting names."""
        events, join = self.events, self.join
        named = [events.label, events.weight, events.time, join.click_time, events.explode]
        named += [self.evaluation.group_by, self.evaluation.baseline]
        named += [field.path or name for name, field in events.fields.items()]
        named += [*events.where, *join.click_where, *join.join_on, *join.click_on]
        if not events.fields:  # or else these are the names of fields, not paths
            named += [*events.ignore, *events.category, *events.number, *events.value, *self.monitoring.slices]
        return tuple(filter(None, named))

    def replacing(self, **values: Any) -> "Settings":
        """With these values, which are not checked, as if they had been given."""
        groups: dict[str, Any] = {}
        for name, value in values.items():
            group, attribute = SETTINGS[name][:2]
            groups[group] = groups.get(group, getattr(self, group)).model_copy(update={attribute: value})
        return replace(self, **groups)

    def as_json(self, names: Iterable[str]) -> dict[str, Any]:
        """In the form that `of` takes."""
        dumps = {group: getattr(self, group).model_dump(mode="json") for group in _KINDS}
        return {name: dumps[SETTINGS[name].group][SETTINGS[name].attribute] for name in names}

    def refuse_others(self, honoured: Iterable[str], interface: str) -> None:
        """So that no setting is ignored in silence."""
        if others := sorted(self.changed - set(honoured)):
            raise StreamfmError(
                f"{interface} cannot honour the setting {', '.join(others)}: leave it out, or use the command line"
            )


class Declaration(NamedTuple):
    """Where one setting lives, and what `groups.setting` was told about it."""

    group: str
    attribute: str
    title: str
    meaning: str
    default: Any
    flag: str
    shown: str
    stored: bool

    @property
    def default_text(self) -> str:
        """Empty where there is none."""
        if self.shown or self.default in (None, (), {}):
            return self.shown
        return str(self.default).lower() if isinstance(self.default, bool) else f"`{self.default}`"


def read_config(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise StreamfmError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    return {key.replace("-", "_"): value for key, value in table.items()}


def names_in(*kinds: type[Group]) -> set[str]:
    return {field.alias or name for kind in kinds for name, field in kind.model_fields.items()}


def _describe(fault: Mapping[str, Any]) -> str:
    name = ".".join(part for part in fault["loc"] if isinstance(part, str))
    if fault["type"] != "extra_forbidden":
        return f"the setting {name}: {fault['msg'].removeprefix('Value error, ')}"
    nearest = suggestion(fault["loc"][-1], FieldSetting.model_fields)
    return f"there is no setting {name!r}{nearest or '; a field name with dots in it needs quotes'}"


_KINDS = {group.name: cast(type[Group], group.type) for group in fields(Settings)}
SETTINGS = {
    field.alias or name: Declaration(
        group, name, kind.title, field.description or "", field.default, **cast(Any, field.json_schema_extra)
    )
    for group, kind in _KINDS.items()
    for name, field in kind.model_fields.items()
}
"""By the name that users write."""
