"""Sends values to a topic."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import cycle
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError, TopicAlreadyExistsError

from streamfm.errors import StreamfmError
from streamfm.sources.kafka.client import Client, Task, retry
from streamfm.sources.kafka.options import Config, client_config, describe, narrowed
from streamfm.sources.kafka.partitions import MissingTopicError, describe_topics
from streamfm.sources.kafka.urls import parse_urls

# The library buffers without limit, so sending waits when this much is unacknowledged.
WINDOW_BYTES = 32 << 20
RECORD_OVERHEAD_BYTES = 1024  # the library's objects for one record


def send(url: str, options: Mapping[str, object], values: Iterable[bytes], *, partitions: int | None = None) -> int:
    """Deal `values` out to the topic's partitions in turn, and count them once all are acknowledged.

    A missing topic is created with `partitions` partitions, or with the broker's default number.
    """
    return send_to_each([url], options, ((0, value) for value in values), partitions=partitions)


def send_to_each(
    urls: Sequence[str], options: Mapping[str, object], values: Iterable[tuple[int, bytes]], *, partitions: int | None
) -> int:
    """Like `send`, with each value after the index of its topic."""
    servers, topics = parse_urls(urls)
    config = client_config(servers, options)
    if partitions is not None and partitions < 1:
        raise StreamfmError("a topic needs at least one partition")
    try:
        for topic in topics:
            _ensure_topic(config, topic, partitions)
        producer = KafkaProducer(**narrowed(config, KafkaProducer))
        try:
            return _produce(producer, topics, values)
        finally:
            with suppress(KafkaError):  # it complains of unsent records, when an error is already on its way
                producer.close(timeout=0)
    except KafkaError as error:
        raise StreamfmError(f"cannot send to the topic {' or '.join(topics)}: {describe(error, config)}") from None


def _ensure_topic(config: Config, topic: str, partitions: int | None) -> None:
    """Our client goes first because it says why a cluster cannot be used; the library's only time out."""

    def attempt(client: Client) -> Task[None]:
        try:
            yield from describe_topics(client, [topic])
        except MissingTopicError:
            wanted = {topic: {"num_partitions": partitions} if partitions else {}}
            with KafkaAdminClient(**narrowed(config, KafkaAdminClient)) as admin, suppress(TopicAlreadyExistsError):
                admin.create_topics(wanted, wait_for_metadata=True)

    with closing(Client(config)) as client:
        client.finish(retry(partial(attempt, client), client.patience))


def _produce(producer: Any, topics: list[str], values: Iterable[tuple[int, bytes]]) -> int:
    turns = [cycle(sorted(producer.partitions_for(topic))) for topic in topics]
    timeout = (producer.config["delivery_timeout_ms"] + producer.config["request_timeout_ms"]) / 1000
    window: deque[tuple[Any, int]] = deque()
    count = window_bytes = 0
    for index, value in values:
        size = len(value) + RECORD_OVERHEAD_BYTES
        window.append((producer.send(topics[index], value, partition=next(turns[index])), size))
        count, window_bytes = count + 1, window_bytes + size
        while window and (window_bytes > WINDOW_BYTES or window[0][0].is_done):
            future, size = window.popleft()
            future.get(timeout)
            window_bytes -= size
    for future, _ in window:
        future.get(timeout)
    return count
