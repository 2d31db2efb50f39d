"""Which partitions there are, who leads them, and where each is read from."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import UUID

from kafka import errors

from streamfm.sources.chunk import Position, Positions
from streamfm.sources.kafka.client import Client, Task, UnavailableError, raise_for_code
from streamfm.sources.kafka.kernels import MAX_OFFSET

Start = Literal["earliest", "latest"]

NO_BROKER = NO_EPOCH = -1


@dataclass(eq=False)
class Partition:
    """One partition, and how far it has been read."""

    topic: str
    index: int
    topic_id: UUID | None
    """None on brokers from before Kafka 2.8."""
    offset: int = 0
    """The next one to fetch."""
    epoch: int = NO_EPOCH
    """The leader epoch of the last batch fetched. By it a broker can tell that its log has since changed."""
    start: Start | None = None
    """Set until the offset has been looked up."""
    verified: bool = False
    """Whether the log is known to go on from the offset. Nothing is fetched until it is."""
    end: int = 0
    """The last stable offset, as last heard."""
    stop: int = MAX_OFFSET
    leader: int = NO_BROKER
    leader_epoch: int = NO_EPOCH
    replica: int = NO_BROKER
    """A follower in the client's rack, if the leader has named one."""
    due_at: float = 0
    """When it may be fetched again: never while a fetch is out, and not at once after a failure."""
    served_at: float = 0
    """When it last got records. Whichever has waited longest is asked for first."""
    busy_at: float = field(default_factory=time.monotonic)
    """When it was last seen to have more, if only in an open transaction."""
    answered_at: float = 0

    @property
    def name(self) -> str:
        return f"{self.topic}[{self.index}]"

    def position(self, offset: int, epoch: int) -> Position:
        return {
            "topic": self.topic,
            "partition": self.index,
            "topic_id": None if self.topic_id is None else str(self.topic_id),
            "offset": offset,
            "epoch": epoch,
        }


def saved_partitions(positions: Positions, topic: str) -> list[Partition]:
    """The inverse of `Partition.position`. Positions of other topics, and of files, are passed over."""
    return [
        Partition(topic, each["partition"], each["topic_id"] and UUID(each["topic_id"]), each["offset"], each["epoch"])
        for each in positions.values()
        if each.get("topic") == topic
    ]


def grouped(partitions: Iterable[Partition], key: Callable[[Partition], Any]) -> dict[Any, list[Partition]]:
    groups = defaultdict(list)
    for partition in partitions:
        groups[key(partition)].append(partition)
    return groups


def by_topic(partitions: Iterable[Partition]) -> Iterable[tuple[str, list[Partition]]]:
    return grouped(partitions, lambda partition: partition.topic).items()


class MissingTopicError(UnavailableError):
    """The cluster has no such topic."""


def describe_topics(client: Client, names: list[str]) -> Task[list[Any]]:
    response = yield from client.metadata(names)
    for topic in response.topics:
        if topic.error_code == errors.UnknownTopicOrPartitionError.errno:
            servers = ",".join(client.config["bootstrap_servers"])
            raise MissingTopicError(f"the topic {topic.name} does not exist on {servers}")
        raise_for_code(topic.error_code, f"the topic {topic.name}")
    return list(response.topics)


class Assignment:
    """Every partition of some topics, kept in step with the cluster's metadata."""

    def __init__(
        self, topics: list[str], positions: Positions, start: Start, report_gap: Callable[[str], None], share: slice
    ) -> None:
        self.topics = topics
        self.partitions: dict[tuple[str, int], Partition] = {}
        self.vanished: list[Partition] = []
        """Partitions that a recreated topic lacks. Their old positions have to be overwritten."""
        self._known = {topic: {p.index: p for p in saved_partitions(positions, topic)} for topic in topics}
        self._start, self._share = start, share
        self._report_gap = report_gap
        self._retired_ids: set[UUID | None] = set()

    def update(self, topic: Any, grow: bool) -> None:
        """Take in one topic's metadata. Added partitions are left out unless `grow`."""
        if topic.topic_id in self._retired_ids:  # from a broker that is behind
            return
        known = self._known[topic.name]
        start = None if known else self._start
        if topic.topic_id and any(old.topic_id not in (None, topic.topic_id) for old in known.values()):
            self._start_again(topic)
            start, grow = "earliest", True
        for described in topic.partitions:
            index = described.partition_index
            # Each topic starts one further on, so that several topics of one partition are shared out too.
            turn = (index + self.topics.index(topic.name)) % (self._share.step or 1)
            if grow and turn == (self._share.start or 0):
                known.setdefault(index, Partition(topic.name, index, topic.topic_id, start=start))
                self.partitions[topic.name, index] = known[index]
            if partition := self.partitions.get((topic.name, index)):
                partition.topic_id = topic.topic_id
                partition.leader, partition.leader_epoch = described.leader_id, described.leader_epoch
                if partition.replica not in described.isr_nodes:
                    partition.replica = NO_BROKER

    def _start_again(self, topic: Any) -> None:
        known = self._known[topic.name]
        stale = [old for old in known.values() if old.topic_id != topic.topic_id]
        self._report_gap(
            f"the topic {topic.name} was deleted and created again, so whatever followed the first "
            f"{sum(old.offset for old in stale):,} offsets of the old one is lost"
        )
        for old in stale:
            self._retired_ids.add(old.topic_id)
            del known[old.index]
            self.partitions.pop((topic.name, old.index), None)
            if old.index >= len(topic.partitions):
                self.vanished.append(Partition(topic.name, old.index, topic.topic_id))
