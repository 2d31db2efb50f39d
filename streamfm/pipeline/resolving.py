"""Settles a run's settings, once, before it starts: those that were given, what they imply, and what the store adds."""

from streamfm.errors import StreamfmError
from streamfm.features.inference import is_within
from streamfm.joining.pending import with_pending_files
from streamfm.learning.resuming import inheriting
from streamfm.settings import Settings
from streamfm.snapshots.manifest import Manifest
from streamfm.sources.opening import Sources, is_kafka, open_source
from streamfm.sources.stream import Source


def with_implied_join(settings: Settings) -> Settings:
    join, sources = settings.join, settings.sources
    clicks = join.clicks or (sources.names if join.click_where else ())
    return settings.replacing(clicks=clicks, until_end=sources.until_end or join.complete)


def resolved(given: Settings, checkpoint: Manifest | None, is_resumed: bool) -> Settings:
    """`checkpoint` is the one that is resumed, or else that `--from` starts with."""
    settings = inheriting(given, checkpoint) if checkpoint else given
    events, names, clicks = settings.events, settings.sources.names, settings.join.clicks
    if events.skip and not (events.time or any(map(is_kafka, names))):
        raise StreamfmError("--skip needs each event's time: name its field with --time")
    if not names:  # the events come from Python
        return settings
    _check_join(settings, given)
    if not clicks:
        return settings
    if not (checkpoint and is_resumed and (join := (saved := checkpoint.saved).join)):
        return settings.replacing(sources=with_pending_files(names, (), {}), clicks=with_pending_files(clicks, (), {}))
    return settings.replacing(
        sources=with_pending_files(names, saved.settings["sources"], saved.positions),
        clicks=with_pending_files(clicks, saved.settings["clicks"], join.positions),
    )


def open_sources(settings: Settings) -> Sources:
    reading, clicks, group = settings.sources, settings.join.clicks, settings.store.tag
    events = open_source(reading.names, reading, settings.paths, group=group)
    # A topic that holds both sides has one committed offset, which is the impressions'.
    group = group if set(clicks).isdisjoint(reading.names) else None

    def reopen(from_end: bool) -> Source:
        return open_source(
            reading.names, reading.model_copy(update={"start": "latest"}) if from_end else reading, settings.paths
        )

    sources = Sources(
        events, open_source(clicks, reading, settings.paths, group=group) if clicks else None, reading.until_end
    )
    return sources if sources.is_pipe else sources._replace(reopen=reopen)


def _check_join(settings: Settings, given: Settings) -> None:
    join, events, names = settings.join, settings.events, settings.sources.names
    if not join.clicks:
        for name in sorted({"join_on", "window", "complete"} & given.given):
            if settings[name] and events.label is None:
                raise StreamfmError(f"--{name.replace('_', '-')} is for a join: name the clicks with --clicks")
        return
    if not join.join_on:
        raise StreamfmError("a join needs --join-on: the id that a click shares with its impression")
    if join.window is None:
        raise StreamfmError("a join needs --window, such as 10m: how long after an impression a click counts")
    if len(join.click_on) not in (0, len(join.join_on)):
        raise StreamfmError("--click-on must name as many fields as --join-on")
    if events.explode and not any(is_within(path, (events.explode,)) for path in join.join_on):
        raise StreamfmError(
            f"the events of one record need different ids: add a field under {events.explode!r} to --join-on"
        )
    for sources, time in (names, events.time), (join.clicks, join.click_time or events.time):
        if time is None and not all(map(is_kafka, sources)):
            raise StreamfmError("a join of files needs --time: the field that holds each record's time")
    if shared := set(join.clicks) & set(names):
        if "-" in shared:
            raise StreamfmError("standard input cannot carry both impressions and clicks, as each is read on its own")
        if not (events.where and join.click_where):
            raise StreamfmError(
                "to tell impressions from clicks in one source, pass both --where and --click-where, "
                "as in --where type=impression --click-where type=click"
            )
