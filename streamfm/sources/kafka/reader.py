"""The reading loop: tasks that follow the metadata, verify positions and fetch from each broker."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from streamfm.sources.kafka.client import RETRY_SECONDS, TICK_SECONDS, Client, Task, UnavailableError, pause, retry
from streamfm.sources.kafka.fetching import advance, fetch, positions_of
from streamfm.sources.kafka.gaps import verify
from streamfm.sources.kafka.partitions import NO_BROKER, Assignment, Partition, describe_topics, grouped
from streamfm.sources.stream import BEHIND, FINISHED, IDLE, Item, SourceStatus, Stream

log = logging.getLogger(__name__)

OUTAGE_SECONDS = 3.0  # an election is over sooner, and is not worth a line in the log
SHORT_WAIT_MS = 50
NO_ANSWER = "no answer"


class Reader:
    """Fetches the assigned partitions, and yields their records."""

    def __init__(
        self,
        client: Client,
        assignment: Assignment,
        status: SourceStatus,
        until_end: bool,
        report_gap: Callable[[str], None],
    ) -> None:
        self._client, self._assignment, self._status = client, assignment, status
        self._until_end, self._report_gap = until_end, report_gap
        self._partitions = assignment.partitions.values()
        self._ready: deque[Iterable[Item]] = deque()
        self._fetches: dict[int, Task[None]] = {}
        self._waiting_since: dict[Partition, float] = {}
        self._metadata_suspect = False
        self._reason = NO_ANSWER
        self._paused = frozenset[str]()

    def pause(self, names: frozenset[str]) -> None:
        self._paused = names
        self._client.wake()

    def open(self) -> Task[None]:
        """Find every partition and verify its position, or raise."""

        def attempt() -> Task[None]:
            yield from self._refresh(grow=True)
            yield from self._verify()

        yield from retry(attempt, self._client.patience)
        self._publish_lag()

    def items(self, *other_tasks: Task[None]) -> Stream:
        tasks = [self._follow_cluster(), *other_tasks]
        yielded_at = time.monotonic()
        while self._ready or self._unfinished() or not self._until_end:
            for task in tasks:
                next(task)
            self._step_fetches()
            self._watch_connection()
            idle, before = not self._ready, self._status.idle_seconds
            while self._ready:
                yield from self._ready.popleft()
            self._publish_lag()
            if any(before.get(name) == BEHIND != quiet for name, quiet in self._status.idle_seconds.items()):
                yield IDLE  # a partition has caught up
            elif idle:
                self._client.wait()
                if time.monotonic() - yielded_at < TICK_SECONDS:
                    continue
                yield IDLE
            yielded_at = time.monotonic()

    def _unfinished(self) -> list[Partition]:
        return [p for p in self._partitions if p.offset < p.stop or not p.verified]

    def _wanted(self) -> list[Partition]:
        return [p for p in self._unfinished() if p.name not in self._paused]

    def _follow_cluster(self) -> Task[None]:
        while True:
            yield from pause(RETRY_SECONDS)
            stale_at = time.monotonic() + self._client.config["metadata_max_age_ms"] / 1000
            while not self._metadata_suspect and time.monotonic() < stale_at:
                yield
            self._metadata_suspect = False
            try:
                yield from self._refresh(grow=not self._until_end)
                yield from self._verify()
            except UnavailableError as error:
                self._note(error)

    def _refresh(self, grow: bool) -> Task[None]:
        for topic in (yield from describe_topics(self._client, self._assignment.topics)):
            self._assignment.update(topic, grow)
        while self._assignment.vanished:
            self._ready.append([positions_of([self._assignment.vanished.pop()])])

    def _verify(self) -> Task[None]:
        doubtful = [partition for partition in self._partitions if not partition.verified]
        yield from verify(self._client, doubtful, self._report_gap)
        for partition in doubtful:
            if self._until_end:
                partition.stop = min(partition.stop, partition.end)
        if doubtful:
            self._ready.append([positions_of(doubtful)])

    def _step_fetches(self) -> None:
        """Take in the answers that have come, then ask every broker that is not being asked."""
        self._fetches = {node: task for node, task in self._fetches.items() if next(task, True) is None}
        readable = [partition for partition in self._wanted() if partition.verified]
        by_node = grouped(readable, lambda p: p.leader if p.replica == NO_BROKER else p.replica)
        if leaderless := by_node.pop(NO_BROKER, None):
            self._note(UnavailableError(f"{leaderless[0].name} has no leader"))
        now = time.monotonic()
        for node in by_node.keys() - self._fetches.keys():
            if due := [partition for partition in by_node[node] if partition.due_at <= now]:
                share = max(1, self._client.config["fetch_max_bytes"] // len(by_node))
                self._fetches[node] = self._fetch(node, due, share)
                next(self._fetches[node], None)

    def _fetch(self, node: int, partitions: list[Partition], max_bytes: int) -> Task[None]:
        partitions.sort(key=lambda partition: partition.served_at)
        for partition in partitions:
            partition.due_at = math.inf
        # While this fetch waits for quiet partitions, a paused one that is wanted again cannot be asked for.
        wait_ms = self._client.config["fetch_max_wait_ms"]
        wait_ms = min(wait_ms, SHORT_WAIT_MS) if self._paused else wait_ms
        try:
            answers = yield from fetch(self._client, node, partitions, max_bytes, wait_ms)
        except UnavailableError as error:
            answers = {}
            self._note(error)
        for partition in partitions:
            if partition in answers and self._take(partition, answers[partition]):
                partition.due_at = 0
                self._waiting_since.pop(partition, None)
            else:
                partition.due_at, partition.replica = time.monotonic() + RETRY_SECONDS, NO_BROKER

    def _take(self, partition: Partition, answer: Any) -> bool:
        if self._assignment.partitions.get((partition.topic, partition.index)) is not partition:
            return False  # its topic was replaced while the fetch was under way
        try:
            chunks = advance(partition, answer)
        except UnavailableError as error:
            self._note(error)
            return False
        partition.answered_at = time.monotonic()
        if answer.records or answer.high_watermark > partition.offset:
            partition.busy_at = partition.answered_at
        if answer.records:
            self._ready.append(chunks)
            self._status.idle_seconds = {
                **self._status.idle_seconds,
                partition.name: BEHIND,
            }  # until they are delivered
            partition.served_at = time.monotonic()
            self._status.bytes_read += len(answer.records)
        return True

    def _note(self, error: UnavailableError) -> None:
        self._metadata_suspect, self._reason = True, str(error)

    def _watch_connection(self) -> None:
        """An outage is a partition that has gone unanswered for long, whether brokers refuse or hang."""
        now = time.monotonic()
        self._waiting_since = {p: self._waiting_since.get(p, now) for p in self._wanted()}
        longest_wait = now - min(self._waiting_since.values(), default=now)
        connected = longest_wait < OUTAGE_SECONDS + self._client.config["fetch_max_wait_ms"] / 1000
        if self._status.connected and not connected:
            log.warning("Kafka is unavailable; waiting for it (%s)", self._reason)
        elif connected and not self._status.connected:
            log.info("Kafka is available again")
            self._reason = NO_ANSWER
        self._status.connected = connected

    def _publish_lag(self) -> None:
        self._status.lag = {(p.topic, p.index): max(0, p.end - p.offset) for p in self._partitions}
        self._status.idle_seconds = {p.name: self._quiet(p) for p in self._partitions}

    def _quiet(self, partition: Partition) -> float:
        if partition.verified and partition.offset >= partition.stop:
            return FINISHED
        if partition.offset < partition.end or not (partition.verified and self._status.connected):
            return BEHIND
        return max(partition.answered_at - partition.busy_at, 0)
