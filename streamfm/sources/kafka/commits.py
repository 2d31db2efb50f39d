"""Offsets for lag tools. Reading never depends on them, so a failure is only logged."""

import logging
from functools import partial

from kafka.errors import UnknownTopicOrPartitionError

from streamfm.errors import StreamfmError
from streamfm.sources.chunk import Positions
from streamfm.sources.kafka.client import Client, Task, raise_for_code, retry
from streamfm.sources.kafka.internals import OffsetCommitRequest
from streamfm.sources.kafka.partitions import Partition, by_topic, saved_partitions

log = logging.getLogger(__name__)

COMMIT_SECONDS = 3.0


class Commits:
    """Commits the latest checkpoint's offsets to a consumer group."""

    def __init__(self, group: str | None, topics: list[str]) -> None:
        self._group, self._topics = group, topics
        self._latest: list[Partition] = []
        self._tried = self._accepted = self._latest
        self._warned = False

    def offer(self, positions: Positions) -> None:
        """Safe in any thread, since it only replaces one reference."""
        if self._group:
            self._latest = [each for topic in self._topics for each in saved_partitions(positions, topic)]

    @property
    def outstanding(self) -> bool:
        return bool(self._latest) and self._latest is not self._accepted

    def keep_sending(self, client: Client) -> Task[None]:
        while True:
            if self.outstanding and self._latest is not self._tried:
                yield from self.send(client)
            yield

    def send(self, client: Client) -> Task[None]:
        self._tried = partitions = self._latest
        try:
            yield from retry(partial(self._commit, client, partitions), COMMIT_SECONDS)
        except StreamfmError as error:
            if not self._warned:
                log.warning("offsets were not committed, which affects only lag tools: %s", error)
            self._warned = True
        else:
            self._accepted, self._warned = partitions, False

    def _commit(self, client: Client, partitions: list[Partition]) -> Task[None]:
        topic_type = OffsetCommitRequest.OffsetCommitRequestTopic
        topics = [
            topic_type(
                name=topic,
                partitions=[
                    topic_type.OffsetCommitRequestPartition(partition_index=p.index, committed_offset=p.offset)
                    for p in members
                ],
            )
            for topic, members in by_topic(partitions)
        ]
        request = OffsetCommitRequest(group_id=self._group, topics=topics, max_version=8)
        coordinator = yield from client.coordinator(str(self._group))
        response = yield from client.ask(coordinator, request)
        for topic in response.topics:
            for answer in topic.partitions:
                if answer.error_code != UnknownTopicOrPartitionError.errno:  # gone with a recreated topic
                    raise_for_code(answer.error_code, f"group {self._group}")
