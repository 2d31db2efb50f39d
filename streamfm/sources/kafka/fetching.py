"""One fetch from one broker, and the chunks that come of it."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from kafka import IsolationLevel, errors

from streamfm.sources.chunk import Chunk, Position
from streamfm.sources.kafka.batches import FetchedBatches, Run
from streamfm.sources.kafka.client import Client, Task, UnavailableError, raise_for_code
from streamfm.sources.kafka.internals import FetchRequest
from streamfm.sources.kafka.partitions import Partition
from streamfm.sources.stream import Item, PositionUpdate, item_of

# From version 13 a fetch names topics by id, so it cannot return records of a namesake.
LAST_VERSION_BY_NAME, FIRST_VERSION_BY_ID = 12, 13
# Smaller pieces cost more for each record, and larger ones mix the partitions of a backlog less well.
LEAST_SHARE_BYTES = 1 << 20


def fetch(
    client: Client, node: int, partitions: list[Partition], max_bytes: int, wait_ms: int
) -> Task[dict[Partition, Any]]:
    """The broker's answer for each partition. It spends `max_bytes` on them in the order given."""
    config = client.config
    share = min(max(max_bytes // len(partitions), LEAST_SHARE_BYTES), config["max_partition_fetch_bytes"])
    topics = [
        FetchRequest.FetchTopic(
            topic=topic,
            topic_id=topic_id,
            partitions=[
                FetchRequest.FetchTopic.FetchPartition(
                    partition=partition.index,
                    current_leader_epoch=partition.leader_epoch,
                    fetch_offset=partition.offset,
                    last_fetched_epoch=partition.epoch,
                    partition_max_bytes=share,
                )
                for partition in members
            ],
        )
        # A topic may come up more than once: gathering its partitions would let them starve another's.
        for (topic, topic_id), members in groupby(partitions, lambda p: (p.topic, p.topic_id))
    ]
    request = FetchRequest(
        max_wait_ms=wait_ms,
        min_bytes=config["fetch_min_bytes"],
        max_bytes=max_bytes,
        isolation_level=IsolationLevel.READ_COMMITTED,
        topics=topics,
        forgotten_topics_data=[],
        rack_id=config["client_rack"],
        max_version=FIRST_VERSION_BY_ID if all(p.topic_id for p in partitions) else LAST_VERSION_BY_NAME,
    )
    seconds = (config["request_timeout_ms"] + wait_ms) / 1000
    response = yield from client.ask(node, request, seconds)
    raise_for_code(response.error_code or 0, f"broker {node}")
    asked = {(key, p.index): p for p in partitions for key in (p.topic, p.topic_id)}
    return {
        asked[topic.topic or topic.topic_id, answer.partition_index]: answer
        for topic in response.responses
        for answer in topic.partitions
    }


def advance(partition: Partition, answer: Any) -> Iterator[Item]:
    """Move past the answer's batches at once, so that the next fetch can leave, and decode them lazily."""
    diverged = answer.diverging_epoch is not None and answer.diverging_epoch.end_offset >= 0
    if diverged or answer.error_code == errors.OffsetOutOfRangeError.errno:
        partition.verified = False
        raise UnavailableError(f"{partition.name} does not go on from offset {partition.offset}")
    raise_for_code(answer.error_code, f"{partition.name} offset {partition.offset}")
    if answer.preferred_read_replica >= 0:
        partition.replica = answer.preferred_read_replica
    if answer.last_stable_offset >= 0:
        partition.end = answer.last_stable_offset
    if not answer.records:
        return iter(())
    aborted = [(each.producer_id, each.first_offset) for each in answer.aborted_transactions or ()]
    data = np.frombuffer(answer.records, np.uint8)
    batches = FetchedBatches(partition.name, data, partition.offset, partition.stop, aborted)
    before = partition.position(partition.offset, partition.epoch)
    partition.offset, partition.epoch = batches.next_offset, batches.epoch_before(batches.next_offset)
    return _chunks(partition, batches, before)


def positions_of(partitions: list[Partition]) -> PositionUpdate:
    return PositionUpdate({each.name: each.position(each.offset, each.epoch) for each in partitions})


def _chunks(partition: Partition, batches: FetchedBatches, before: Position) -> Iterator[Item]:
    def position_after(run: Run, before: Position, count: int) -> Position:
        if count == 0 and len(run.offsets):
            return before
        offset = run.next_offset if count >= len(run.offsets) else int(run.offsets[count - 1]) + 1
        return partition.position(offset, batches.epoch_before(offset))

    for run in batches.runs():
        if run.next_offset > before["offset"]:
            unit, after = f"{partition.name} offset", partial(position_after, run, before)
            yield item_of(Chunk(partition.name, unit, run.offsets, run.flaws, after, run.values, times=run.times))
            before = position_after(run, before, len(run.offsets))
