"""Which parts of an event the model reads, and how."""

from typing import Literal

import mmh3
import msgspec

from streamfm.settings import EventSettings, JoinSettings

Kind = Literal["category", "number", "value", "time", "tokens"]

_MISSING_TOKEN = b"\xff"  # not UTF-8, so it equals no string


class Field(msgspec.Struct, frozen=True):
    """One input of the model."""

    name: str
    path: str
    kind: Kind

    @property
    def seed(self) -> int:
        """Seeds the hash of this field's tokens, which keeps `site=1` and `ad=1` apart."""
        return mmh3.hash(self.name.encode(), signed=False)

    @property
    def missing_key(self) -> int:
        return mmh3.hash64(_MISSING_TOKEN, self.seed, signed=False)[0]


class Schema(msgspec.Struct, frozen=True):
    """The paths that are read from each record."""

    fields: tuple[Field, ...]
    label: str | None = None
    """The path of the label. None when scoring or joining."""
    weight: str | None = None
    time: str | None = None
    join_on: tuple[str, ...] = ()
    where: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Paths, each with the values of which a record must have one."""
    explode: str | None = None
    """The path of a list. Each of its elements makes an event."""

    @classmethod
    def of(cls, fields: tuple[Field, ...], events: EventSettings, join: JoinSettings) -> "Schema":
        label, join_on = (None, join.join_on) if join.clicks else (events.label, ())
        return cls(fields, label, events.weight, events.time, join_on, tuple(events.where.items()), events.explode)

    def of_clicks(self, join: JoinSettings) -> "Schema":
        """The schema of the clicks that belong to these impressions."""
        time, where = join.click_time or self.time, tuple(join.click_where.items())
        return Schema((), time=time, join_on=join.click_on or self.join_on, where=where)

    def for_scoring(self) -> "Schema":
        return Schema(self.fields, explode=self.explode)

    @property
    def slot_paths(self) -> list[str | None]:
        """What the readers look for. `keys.outcomes` names the first three slots."""
        fields, tested = (field.path for field in self.fields), (path for path, _ in self.where)
        return [self.label, self.weight, self.time, *fields, *self.join_on, *tested]

    def describe(self) -> str:
        kinds = dict.fromkeys(field.kind for field in self.fields)
        return "; ".join(
            f"{kind}: " + ", ".join(field.name for field in self.fields if field.kind == kind) for kind in kinds
        )
