import json
import uuid

import numpy as np
import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from streamfm.errors import Reason, StreamfmError
from streamfm.limits import MAX_RECORD_BYTES
from streamfm.sources.kafka import send
from tests.sources.kafka.support import Follower, events, produce, read_all


def transactional_producer(broker, **options):
    producer = KafkaProducer(bootstrap_servers=broker.address, transactional_id=uuid.uuid4().hex, **options)
    producer.init_transactions()
    return producer


def begin(producer, topic, values):
    producer.begin_transaction()
    for value in values:
        producer.send(topic, value, key=b"key", headers=[("trace", b"1")], partition=0)
    producer.flush()


def polled(broker, topic):
    """What the library's own consumer reads, once no transaction is open."""
    partition = TopicPartition(topic, 0)
    with broker.admin() as admin:
        end = admin.list_partition_offsets({partition: -1})[partition].offset
    with KafkaConsumer(bootstrap_servers=broker.address, isolation_level="read_committed") as consumer:
        consumer.assign([partition])
        consumer.seek(partition, 0)
        records = []
        while consumer.position(partition) < end:
            records += consumer.poll(100).get(partition, [])
    return [(record.offset, record.timestamp / 1000, record.value) for record in records]


def delivered(follower):
    return [
        (chunk.places[i], chunk.times[i], None if chunk.flaws[i] == Reason.TOMBSTONE else chunk.raw.record(i))
        for chunk in follower.chunks
        for i in range(len(chunk))
    ]


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
def test_reads_what_poll_reads_through_interleaved_transactions(broker, codec):
    topic = broker.create_topic()
    options = {"compression_type": codec, "batch_size": 2000}
    with transactional_producer(broker, **options) as one, transactional_producer(broker, **options) as two:
        begin(one, topic, [b"aborted"] * 300)
        begin(two, topic, [*events(300), None, b""])
        one.abort_transaction()
        produce(broker, topic, events(300, 300), **options)
        begin(one, topic, events(300, 600))
        two.commit_transaction()
        begin(two, topic, [b"aborted"] * 300)
        one.commit_transaction()
        two.abort_transaction()
        begin(two, topic, events(1, 900))  # it can begin only when the last marker is written
        two.commit_transaction()
    expected = polled(broker, topic)

    assert [value for _, _, value in expected] == [*events(300), None, b"", *events(601, 300)]
    assert delivered(read_all(broker.url(topic))) == expected
    assert delivered(read_all(broker.url(topic), options={"max_partition_fetch_bytes": "1"})) == expected


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_reads_what_the_broker_compressed_and_stamped(broker, codec):
    topic = broker.create_topic(compression_type=codec, message_timestamp_type="LogAppendTime")
    send(broker.url(topic), {}, events(5000))
    assert delivered(read_all(broker.url(topic))) == polled(broker, topic)


def test_position_passes_trailing_aborted_records_and_markers(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(3))
    with transactional_producer(broker) as producer:
        begin(producer, topic, [b"aborted"] * 4)
        producer.abort_transaction()
    with Follower(broker.url(topic)) as follower:
        follower.until(lambda: follower.positions.get(f"{topic}[0]", {}).get("offset") == 3 + 4 + 1)
    assert follower.values == events(3)


def test_until_end_stops_before_an_open_transaction(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(3))
    with transactional_producer(broker) as producer:
        begin(producer, topic, events(4, 3))
        assert read_all(broker.url(topic)).values == events(3)
        producer.abort_transaction()


def test_until_end_delivers_nothing_sent_after_the_start(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(500), batch_size=200)
    with Follower(broker.url(topic), until_end=True, options={"max_partition_fetch_bytes": 700}) as follower:
        follower.until_count(1)
        assert 0 < follower.source.status.lag[topic, 0] <= 500
        produce(broker, topic, events(50, 500), batch_size=200)
        follower.to_end()
    assert follower.values == events(500)
    assert read_all(broker.url(topic), positions=follower.positions).values == events(50, 500)


def test_resumes_from_any_record_of_a_batch(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(6), linger_ms=200, compression_type="lz4")
    chunk = read_all(broker.url(topic)).chunks[-1]
    assert (chunk.unit, len(chunk)) == (f"{topic}[0] offset", 6)
    for count in range(7):
        stored = json.dumps({chunk.origin: chunk.position_after(count), "a.csv": {"offset": 9}})
        assert read_all(broker.url(topic), positions=json.loads(stored)).values == events(6)[count:]


def test_reads_several_topics_and_gives_empty_partitions_a_position(broker):
    first, second = broker.create_topic(3), broker.create_topic()
    produce(broker, first, events(5), partition=1)
    produce(broker, second, events(4, 5))
    follower = read_all(broker.url(first), broker.url(second))
    assert sorted(follower.values) == events(9)
    offsets = {origin: position["offset"] for origin, position in follower.positions.items()}
    assert offsets == {f"{first}[0]": 0, f"{first}[1]": 5, f"{first}[2]": 0, f"{second}[0]": 4}
    assert set(follower.source.status.lag.values()) == {0}


def test_small_fetches_take_turns_among_partitions_and_topics(broker):
    first, second = broker.create_topic(3), broker.create_topic(2)
    for topic in (first, second):
        for partition in (0, 1):
            produce(broker, topic, events(100), partition, batch_size=300)
    with Follower(broker.url(first), broker.url(second), options={"fetch_max_bytes": 1}) as follower:
        follower.until_count(400)
    origins = [chunk.origin for chunk in follower.chunks if len(chunk)]
    assert len(set(origins[:4])) == 4
    assert sorted(follower.values) == sorted(events(100) * 4)


def test_latest_applies_only_to_a_topic_without_positions(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(5))
    first = read_all(broker.url(topic), start="latest")
    assert (first.values, first.positions[f"{topic}[0]"]["offset"]) == ([], 5)
    with broker.admin() as admin:
        admin.create_partitions({topic: 2})
    produce(broker, topic, events(2, 5))
    produce(broker, topic, events(2, 7), partition=1)
    assert sorted(read_all(broker.url(topic), start="latest", positions=first.positions).values) == events(4, 5)


def test_notices_an_added_partition_while_running(broker):
    topic = broker.create_topic()
    with Follower(broker.url(topic), start="latest") as follower:
        follower.until(lambda: follower.positions)
        with broker.admin() as admin:
            admin.create_partitions({topic: 2})
        produce(broker, topic, events(3), partition=1)
        follower.until_count(3)
    assert follower.values == events(3)


def test_flags_tombstones_and_oversized_values(broker):
    topic = broker.create_topic(max_message_bytes=8 << 20)
    values = [b"x" * MAX_RECORD_BYTES, None, b"x" * (MAX_RECORD_BYTES + 1), b"{}"]
    produce(broker, topic, values, max_request_size=8 << 20)
    flaws = np.concatenate([chunk.flaws for chunk in read_all(broker.url(topic)).chunks])
    assert flaws.tolist() == [0, Reason.TOMBSTONE, Reason.TOO_LARGE, 0]
    with pytest.raises(StreamfmError, match="receive_message_max_bytes"):
        read_all(broker.url(topic), options={"receive_message_max_bytes": 100_000})


def test_a_corrupt_batch_stops_reading_after_the_good_ones(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(4))
    produce(broker, topic, [b"to be damaged"])
    with broker.segment(topic).open("r+b") as segment:
        segment.seek(segment.read().index(b"damaged"))
        segment.write(b"D")
    with (
        Follower(broker.url(topic), until_end=True) as follower,
        pytest.raises(StreamfmError, match=rf"{topic}\[0\] offset 4 is corrupt"),
    ):
        follower.to_end()
    assert follower.values == events(4)


@pytest.mark.parametrize("version", ["2.3", "3.0"])
def test_speaks_the_protocol_of_older_brokers(broker, version):
    topic = broker.create_topic()
    produce(broker, topic, events(3))
    first = read_all(broker.url(topic), options={"api_version": version})
    produce(broker, topic, events(2, 3))
    second = read_all(broker.url(topic), options={"api_version": version}, positions=first.positions)
    assert first.values + second.values == events(5)


def committed(broker, group):
    with broker.admin() as admin:
        offsets = admin.list_group_offsets({group: None})[group]
    return {partition.partition: entry.offset for partition, entry in offsets.items()}


def test_commits_while_reading_and_on_close_but_never_resumes_from_them(broker):
    topic, group = broker.create_topic(), uuid.uuid4().hex
    produce(broker, topic, events(3))
    with Follower(broker.url(topic), group="overridden", options={"group_id": group}) as follower:
        follower.until_count(3)
        follower.source.commit(follower.positions)
        follower.idle(10)
        follower.until(lambda: committed(broker, group) == {0: 3})
        produce(broker, topic, events(2, 3))
        follower.until_count(5)
        assert committed(broker, group) == {0: 3}
        follower.source.commit(follower.positions)
    assert committed(broker, group) == {0: 5}
    assert committed(broker, "overridden") == {}
    assert read_all(broker.url(topic), group=group).values == events(5)
