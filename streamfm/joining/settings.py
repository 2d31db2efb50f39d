"""Whether the settings describe a join."""

from streamfm.errors import StreamfmError
from streamfm.features.inference import is_within
from streamfm.settings import Settings
from streamfm.sources.chunk import Source
from streamfm.sources.opening import is_kafka
from streamfm.times import duration


def with_implied_join_settings(settings: Settings) -> Settings:
    clicks = settings.clicks or (settings.sources if settings.click_where else ())
    return settings.model_copy(update={"clicks": clicks, "until_end": settings.until_end or settings.complete})


def check_join_settings(settings: Settings) -> None:
    if not settings.clicks:
        for name in sorted({"join_on", "window", "complete"} & settings.model_fields_set):
            if getattr(settings, name) and settings.label is None:
                raise StreamfmError(f"--{name.replace('_', '-')} is for a join: name the clicks with --clicks")
        return
    if not settings.join_on:
        raise StreamfmError("a join needs --join-on: the id that a click shares with its impression")
    if settings.window is None:
        raise StreamfmError("a join needs --window, such as 10m: how long after an impression a click counts")
    if len(settings.click_on) not in (0, len(settings.join_on)):
        raise StreamfmError("--click-on must name as many fields as --join-on")
    if settings.explode and not any(is_within(path, (settings.explode,)) for path in settings.join_on):
        raise StreamfmError(
            f"the events of one record need different ids: add a field under {settings.explode!r} to --join-on"
        )
    for sources, time in (settings.sources, settings.time), (settings.clicks, settings.click_time or settings.time):
        if time is None and not all(map(is_kafka, sources)):
            raise StreamfmError("a join of files needs --time: the field that holds each record's time")
    if shared := set(settings.clicks) & set(settings.sources):
        if "-" in shared:
            raise StreamfmError("standard input cannot carry both impressions and clicks, as each is read on its own")
        if not (settings.where and settings.click_where):
            raise StreamfmError(
                "to tell impressions from clicks in one source, pass both --where and --click-where, "
                "as in --where type=impression --click-where type=click"
            )


def check_retention(source: Source, settings: Settings) -> None:
    """A source knows its retention once it is being read."""
    if settings.clicks and source.status.retention < (wait := (settings.window or 0) + settings.grace):
        raise StreamfmError(
            f"a topic keeps its records for {duration(source.status.retention)}, and the join has to wait for "
            f"{duration(wait)}: raise the topic's retention.ms, or shorten --window and --grace"
        )
