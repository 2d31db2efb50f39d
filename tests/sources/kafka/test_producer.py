import signal

import pytest

from streamfm.errors import StreamfmError
from streamfm.sources.kafka import send
from tests.sources.kafka.support import events, read_all


def offsets(follower):
    return [position["offset"] for _, position in sorted(follower.positions.items())]


def test_creates_a_missing_topic_and_spreads_values_evenly(broker):
    url = broker.url("created")
    assert send(url, {}, iter(events(40_000)), partitions=4) == 40_000
    assert send(url, {"acks": "1"}, events(2, 40_000), partitions=9) == 2
    follower = read_all(url)
    assert offsets(follower) == [10_001, 10_001, 10_000, 10_000]
    assert sorted(follower.values) == sorted(events(40_002))


def test_the_broker_chooses_the_default_partition_count(broker):
    assert send(broker.url("defaulted"), {}, []) == 0
    assert offsets(read_all(broker.url("defaulted"))) == [0]


@pytest.mark.parametrize("size", [5000, 2 << 20], ids=["for the topic", "for the client"])
def test_a_value_that_is_too_large_is_an_error(broker, size):
    topic = broker.create_topic(max_message_bytes=1000)
    with pytest.raises(StreamfmError, match=f"cannot send to the topic {topic}.*TooLarge"):
        send(broker.url(topic), {}, [b"x" * size])


def test_values_that_are_never_acknowledged_are_an_error(broker):
    def values():
        broker.signal(signal.SIGSTOP)
        yield b"{}"

    url = broker.url(broker.create_topic())
    try:
        with pytest.raises(StreamfmError, match="cannot send"):
            send(url, {"request_timeout_ms": 1000, "delivery_timeout_ms": 1500}, values())
    finally:
        broker.signal(signal.SIGCONT)
