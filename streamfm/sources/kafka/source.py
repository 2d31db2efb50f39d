"""Kafka topics as a `Source`."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing

from streamfm.errors import StreamfmError
from streamfm.sources.chunk import Chunk, Positions
from streamfm.sources.kafka.client import Client
from streamfm.sources.kafka.commits import COMMIT_SECONDS, Commits
from streamfm.sources.kafka.options import client_config
from streamfm.sources.kafka.partitions import Assignment, Start
from streamfm.sources.kafka.reader import Reader
from streamfm.sources.kafka.retention import shortest_retention
from streamfm.sources.kafka.urls import parse_urls
from streamfm.sources.stream import Item, Source, SourceStatus, Stream, map_chunks

log = logging.getLogger(__name__)


class KafkaSource(Source):
    """The committed records of all partitions of some topics in one cluster.

    `start` applies to a topic of which the positions hold nothing. `group` is only the name under which
    offsets are committed: the source joins no group, and never reads offsets back.
    """

    is_partitioned = True

    def __init__(
        self,
        urls: Sequence[str],
        options: Mapping[str, object],
        *,
        until_end: bool = False,
        accept_gap: bool = False,
        group: str | None = None,
        start: Start = "earliest",
        decode: Callable[[Chunk], Iterator[Item]] | None = None,
    ) -> None:
        super().__init__()
        servers, self._topics = parse_urls(urls)
        self._config = client_config(servers, options)
        self._until_end, self._accept_gap, self._start = until_end, accept_gap, start
        self._commits = Commits(self._config["group_id"] or group, self._topics)
        self._decode = decode
        self._reading: Reader | None = None

    def read(self, positions: Positions) -> Stream:
        self.status.connected = False
        with closing(Client(self._config)) as client:
            reader = self._reader(client, positions, self.status)
            yield from client.drive(reader.open())
            self.status.retention = yield from client.drive(shortest_retention(client, self._topics))
            self.status.connected, self._reading = True, reader
            items = reader.items(self._commits.keep_sending(client))
            yield from map_chunks(self._decode, items) if self._decode else items

    def pause(self, origins: frozenset[str]) -> None:
        if self._reading:
            self._reading.pause(origins)

    def check(self, positions: Positions) -> None:
        with closing(Client(self._config)) as client:
            client.finish(self._reader(client, positions, SourceStatus()).open())

    def commit(self, positions: Positions) -> None:
        self._commits.offer(positions)

    def close(self) -> None:
        if self._commits.outstanding:
            with closing(Client(self._config | {"bootstrap_timeout_ms": COMMIT_SECONDS * 1000})) as client:
                client.finish(self._commits.send(client))

    def _reader(self, client: Client, positions: Positions, status: SourceStatus) -> Reader:
        assignment = Assignment(self._topics, positions, self._start, self._report_gap, self.share)
        return Reader(client, assignment, status, self._until_end, self._report_gap)

    def _report_gap(self, gap: str) -> None:
        if not self._accept_gap:
            raise StreamfmError(f"{gap}; pass --accept-gap to go on with what is there")
        log.warning("%s; going on with what is there", gap)
