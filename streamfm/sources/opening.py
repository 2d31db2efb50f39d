"""From what the user typed to a source."""

from collections.abc import Callable, Iterator, Sequence

from streamfm.errors import StreamfmError
from streamfm.settings import Settings
from streamfm.sources.chunk import Chunk, Source
from streamfm.sources.files.options import FileOptions
from streamfm.sources.files.source import FileSource


def is_kafka(name: str) -> bool:
    return name.startswith("kafka://")


def open_source(names: Sequence[str], settings: Settings, *, learning: bool = True, group: str | None = None) -> Source:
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
    header = settings.header if "header" in settings.model_fields_set else None
    options = FileOptions(
        settings.format, settings.separator, header, settings.encoding, settings.decimal, _paths(settings), learning
    )
    return FileSource(names, options)


def _paths(settings: Settings) -> tuple[str, ...]:
    named = [settings.label, settings.weight, settings.time, settings.click_time, settings.explode]
    named += [field.path or name for name, field in settings.fields.items()]
    named += [*settings.where, *settings.click_where, *settings.join_on, *settings.click_on]
    if not settings.fields:  # or else these are the names of fields, not of columns
        named += [*settings.ignore, *settings.category, *settings.number, *settings.value, *settings.slices]
    return tuple(filter(None, named))


def _topic_decoder(settings: Settings) -> Callable[[Chunk], Iterator[Chunk | None]]:
    if not settings.schema_registry:
        from streamfm.sources.avro.wire import flag_framed

        if settings.format == "avro":
            raise StreamfmError("Avro on a Kafka topic needs its schemas: pass --schema-registry URL")
        return flag_framed
    from streamfm.sources.avro.registry import Registry
    from streamfm.sources.avro.topics import TopicDecoder

    login = settings.schema_registry_auth.get_secret_value() if settings.schema_registry_auth else None
    return TopicDecoder(Registry(settings.schema_registry, login, settings.schema_registry_ca))
