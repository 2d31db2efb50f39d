"""From what the user typed to a source."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from streamfm.errors import StreamfmError
from streamfm.settings import SourceSettings
from streamfm.sources.chunk import Chunk
from streamfm.sources.files.source import FileSource
from streamfm.sources.stream import Item, Source, SourceStatus


class Sources(NamedTuple):
    """What a run reads: its events and, for a join, their clicks."""

    events: Source
    clicks: Source | None = None
    until_end: bool = False
    reopen: Callable[[bool], Source] | None = None
    """Opens the events for a second reader, unless they are a pipe. Given true, a topic is read from its end."""

    @property
    def is_pipe(self) -> bool:
        return not self.events.is_partitioned and self.events.status.bytes_total is None

    @property
    def statuses(self) -> list[SourceStatus]:
        return [source.status for source in (self.events, self.clicks) if source]

    @property
    def is_finite(self) -> bool:
        return self.events.status.bytes_total is not None or self.until_end

    def close(self) -> None:
        with closing(self.events), closing(self.clicks or Source()):
            pass


def is_kafka(name: str) -> bool:
    return name.startswith("kafka://")


def open_source(
    names: Sequence[str],
    settings: SourceSettings,
    paths: tuple[str, ...] = (),
    *,
    learning: bool = True,
    group: str | None = None,
) -> Source:
    """A file's columns are spelled as in `paths`. Kafka offsets are committed under the name of the `group`."""
    if not names:
        raise StreamfmError("name a source: a file, a glob, - for standard input, or kafka://host:9092/topic")
    if all(map(is_kafka, names)):
        from streamfm.sources.kafka import KafkaSource

        return KafkaSource(
            names,
            settings.kafka,
            until_end=settings.until_end,
            accept_gap=settings.accept_gap,
            group=group,
            start=settings.start,
            decode=_topic_decoder(settings),
        )
    if any(map(is_kafka, names)):
        raise StreamfmError(
            "files and Kafka topics cannot be read in one run: train on the files first, with the same --store"
        )
    for name in names:
        if "://" in name:
            raise StreamfmError(f"{name.partition('://')[0]}:// is not a source; use a file or kafka://host:9092/topic")
    return FileSource(names, settings, paths, learning)


def _topic_decoder(settings: SourceSettings) -> Callable[[Chunk], Iterator[Item]]:
    if not settings.schema_registry:
        from streamfm.sources.avro.wire import flag_framed

        if settings.format == "avro":
            raise StreamfmError("Avro on a Kafka topic needs its schemas: pass --schema-registry URL")
        return flag_framed
    from streamfm.sources.avro.registry import Registry
    from streamfm.sources.avro.topics import TopicDecoder

    login = settings.schema_registry_auth.get_secret_value() if settings.schema_registry_auth else None
    return TopicDecoder(Registry(settings.schema_registry, login, settings.schema_registry_ca))
