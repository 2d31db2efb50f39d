import pytest

from streamfm.errors import StreamfmError
from streamfm.sources.kafka import KafkaSource
from tests.sources.kafka.support import Follower, delete_before, events, produce, read_all, recreate

ONE_BATCH_AT_A_TIME = {"max_partition_fetch_bytes": 1}


def assert_refused(url, positions, message):
    with pytest.raises(StreamfmError, match=f"{message}.*--accept-gap"):
        KafkaSource([url], {}).check(positions)
    with pytest.raises(StreamfmError, match=f"{message}.*--accept-gap"):
        read_all(url, positions=positions)


def test_a_position_lost_to_retention(broker, caplog):
    topic = broker.create_topic()
    url = broker.url(topic)
    produce(broker, topic, events(3))
    positions = read_all(url).positions
    produce(broker, topic, events(7, 3))
    delete_before(broker, topic, 3)
    KafkaSource([url], {}).check(positions)
    delete_before(broker, topic, 8)

    assert_refused(url, positions, r"lost 5 offsets \(3 to 7\)")
    assert read_all(url, positions=positions, accept_gap=True).values == events(2, 8)
    assert "lost 5 offsets" in caplog.text
    assert read_all(url).values == events(2, 8)  # a new reader has lost nothing


def test_retention_in_a_partition_that_was_added_while_nobody_read(broker):
    topic = broker.create_topic(2)
    positions = read_all(broker.url(topic)).positions
    del positions[f"{topic}[0]"]
    produce(broker, topic, events(5))
    delete_before(broker, topic, 2)
    assert_refused(broker.url(topic), positions, "lost 2 offsets")


@pytest.mark.parametrize("accept_gap", [False, True])
def test_retention_overtakes_a_running_reader(broker, caplog, accept_gap):
    topic = broker.create_topic()
    produce(broker, topic, events(50), batch_size=1)
    with Follower(broker.url(topic), options=ONE_BATCH_AT_A_TIME, accept_gap=accept_gap) as follower:
        follower.until_count(1)
        delete_before(broker, topic, 48)
        if accept_gap:
            follower.until(lambda: follower.values[-2:] == events(2, 48))
            assert f"lost {50 - len(follower.values)} offsets" in caplog.text
        else:
            with pytest.raises(StreamfmError, match=r"to 47\) to retention.*--accept-gap"):
                follower.until_count(50)


def test_a_recreated_topic(broker, caplog):
    topic = broker.create_topic(2)
    url = broker.url(topic)
    produce(broker, topic, events(3))
    produce(broker, topic, events(1), partition=1)
    positions = read_all(url).positions
    recreate(broker, topic, partitions=1)
    produce(broker, topic, events(9, 100))

    assert_refused(url, positions, "created again.* 4 offsets")
    accepted = read_all(url, positions=positions, accept_gap=True, start="latest")
    assert accepted.values == events(9, 100)
    assert "created again" in caplog.text
    assert read_all(url, positions=accepted.positions).values == []  # once is enough


@pytest.mark.parametrize("accept_gap", [False, True])
def test_a_topic_recreated_under_a_running_reader(broker, accept_gap):
    topic = broker.create_topic()
    produce(broker, topic, events(3))
    with Follower(broker.url(topic), options={"metadata_max_age_ms": 600_000}, accept_gap=accept_gap) as follower:
        follower.until_count(3)
        recreate(broker, topic)
        produce(broker, topic, events(9, 100))
        if accept_gap:
            follower.until_count(12)
        else:
            with pytest.raises(StreamfmError, match=r"created again.*--accept-gap"):
                follower.until_count(4)
    assert follower.values == events(3) + (events(9, 100) if accept_gap else [])


def test_a_position_past_the_end(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(3))
    positions = read_all(broker.url(topic)).positions
    positions[f"{topic}[0]"] |= {"offset": 10, "epoch": -1}
    assert_refused(broker.url(topic), positions, "truncated at offset 3, 7 offsets")
