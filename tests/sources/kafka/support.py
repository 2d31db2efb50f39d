"""Ways to fill a topic and to follow a source."""

import time

from kafka import KafkaProducer, TopicPartition

from streamfm.sources.kafka import KafkaSource
from streamfm.sources.stream import IDLE, PositionUpdate

PATIENCE_SECONDS = 90


def events(count, first=0):
    return [b'{"n":%d}' % number for number in range(first, first + count)]


def produce(broker, topic, values, partition=0, **options):
    with KafkaProducer(bootstrap_servers=broker.address, **options) as producer:
        for sent in [producer.send(topic, value, key=b"key", partition=partition) for value in values]:
            sent.get(PATIENCE_SECONDS)


def delete_before(broker, topic, offset):
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): offset})


def recreate(broker, topic, partitions=1):
    with broker.admin() as admin:
        admin.delete_topics([topic])
    broker.create_topic(partitions, name=topic)


class Follower:
    """Takes in a source's chunks as a learner would. The source runs only inside `until` and `to_end`."""

    def __init__(self, *urls, positions=(), options=(), **settings):
        self.source = KafkaSource(urls, dict(options), **settings)
        self.positions = dict(positions)
        self.chunks, self.values = [], []
        self.idle_ticks = 0
        self._stream = self.source.read(dict(positions))

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        self._stream.close()
        self.source.close()

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"still waiting after {len(self.values)} records"
            self._take(next(self._stream))

    def until_count(self, count):
        self.until(lambda: len(self.values) >= count)

    def idle(self, ticks):
        goal = self.idle_ticks + ticks
        self.until(lambda: self.idle_ticks >= goal)

    def to_end(self):
        for chunk in self._stream:
            self._take(chunk)

    def _take(self, chunk):
        if chunk is IDLE:
            self.idle_ticks += 1
        elif isinstance(chunk, PositionUpdate):
            self.positions |= chunk.positions
        else:
            self.chunks.append(chunk)
            self.values += [chunk.raw.record(index) for index in range(len(chunk))]
            self.positions[chunk.origin] = chunk.position_after(len(chunk))


def read_all(*urls, **settings):
    with Follower(*urls, until_end=True, **settings) as follower:
        follower.to_end()
    return follower
