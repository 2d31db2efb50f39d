import logging
import socket
import threading

import pytest

from streamfm.errors import StreamfmError
from streamfm.sources.kafka import KafkaSource, send
from streamfm.sources.kafka.options import client_config
from streamfm.sources.kafka.urls import parse_urls
from tests.broker.server import HOST, free_addresses
from tests.sources.kafka.support import Follower, events, produce, read_all

IMPATIENT = {"bootstrap_timeout_ms": "1500"}
SECRET = "hunter2"
SCRAM = {"security_protocol": "SASL_SSL", "sasl_mechanism": "SCRAM-SHA-256", "sasl_plain_username": "me"}


def refusal(action, *arguments, **keywords):
    with pytest.raises(StreamfmError) as caught:
        action(*arguments, **keywords)
    message = str(caught.value)
    assert "\n" not in message
    assert SECRET not in message
    return message


def test_urls_name_servers_and_topics():
    urls = ["kafka://A,b:9093,[::1]:1/clicks.v2", "kafka://a:9092/views", "kafka://b:9093/views"]
    assert parse_urls(urls) == (["a:9092", "b:9093", "[::1]:1"], ["clicks.v2", "views"])


@pytest.mark.parametrize(
    ("urls", "expected"),
    [
        ([f"kafka://me:{SECRET}@a/t"], "no user, password or query"),
        ([f"kafka://me:{SECRET}/x@a/t"], "no user, password or query"),
        ([f"kafka://a/t?password={SECRET}"], "no user, password or query"),
        ([f"kafka://me:{SECRET}/t"], "looks like"),
        (["kafka://a:9092"], "looks like"),
        (["kafka://a:99999/t"], "looks like"),
        (["kafka://a,/t"], "looks like"),
        (["kafka://a/t/u"], "looks like"),
        ([], "looks like"),
        (["kafka://a/t", "kafka://b/u"], "one cluster"),
    ],
)
def test_bad_urls(urls, expected):
    assert expected in refusal(KafkaSource, urls, {})


def test_options_take_their_types():
    given = {
        "fetch_max_bytes": ("1000", 1000),
        "ssl_check_hostname": ("False", False),
        "sasl_plain_password": (1234, "1234"),
        "security_protocol": ("plaintext", "PLAINTEXT"),
        "api_version": ("3.6", (3, 6)),
        "retries": ("3", 3),
        "acks": ("1", 1),
    }
    config = client_config(["a:1"], {name: value for name, (value, _) in given.items()})
    assert {name: config[name] for name in given} == {name: typed for name, (_, typed) in given.items()}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sasl.plain.pasword": SECRET}, "did you mean sasl_plain_password?"),
        ({"enable_auto_commit": "true"}, "cannot be set"),
        ({"auto_offset_reset": "latest"}, "--accept-gap"),
        ({"value_deserializer": bytes}, "cannot be set"),
        ({"isolation_level": "read_uncommitted"}, "cannot be set"),
        ({"acks": 0}, "one of all"),
        ({"fetch_max_bytes": SECRET}, "whole number"),
        ({"fetch_max_bytes": -1}, "whole number"),
        ({"ssl_check_hostname": SECRET}, "true or false"),
        ({"security_protocol": SECRET}, "one of PLAINTEXT"),
        ({"api_version": SECRET}, "Kafka version"),
        ({"ssl_context": SECRET}, "Python object"),
        (SCRAM, "needs the Kafka option sasl_plain_password"),
        ({"security_protocol": "SSL", "ssl_cafile": "absent.pem"}, "ssl_cafile"),
        ({"security_protocol": "SSL", "ssl_certfile": __file__, "ssl_password": SECRET}, "ssl_certfile"),
    ],
)
def test_bad_options(options, expected):
    assert expected in refusal(KafkaSource, ["kafka://a/t"], options)


@pytest.mark.slow
def test_an_unreachable_broker(caplog):
    caplog.set_level(logging.DEBUG)
    (address,) = free_addresses(1)
    url, threads = f"kafka://{address}/t", set(threading.enumerate())
    assert f"cannot reach Kafka at {address}: " in refusal(read_all, url, options=IMPATIENT)
    assert "ECONNREFUSED" in refusal(send, url, IMPATIENT, events(1))
    assert not [record for record in caplog.records if record.name.startswith("kafka")]
    assert set(threading.enumerate()) <= threads


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SSL"])
def test_a_server_that_never_answers_does_not_block_the_reader(protocol):
    with socket.create_server((HOST, 0)) as silent:
        url = f"kafka://{HOST}:{silent.getsockname()[1]}/t"
        with Follower(url, options={**IMPATIENT, "security_protocol": protocol}) as follower:
            follower.idle(2)
            assert not follower.source.status.connected
            assert "cannot reach" in refusal(follower.to_end)


def test_one_good_server_among_dead_ones_is_enough(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(3))
    with socket.create_server((HOST, 0)) as silent:
        servers = [f"{HOST}:{silent.getsockname()[1]}", *free_addresses(1), broker.address]
        assert read_all(f"kafka://{','.join(servers)}/{topic}").values == events(3)


def test_a_missing_topic_is_not_created(broker):
    assert "the topic absent does not exist" in refusal(read_all, broker.url("absent"), options=IMPATIENT)
    with broker.admin() as admin:
        assert "absent" not in admin.list_topics()


def test_one_table_of_options_sends_and_reads_over_scram_and_tls(broker):
    options = {
        **broker.secure_options,
        "compression_type": "zstd",
        "fetch_max_wait_ms": "50",
        "group_id": "g",
    }
    url = broker.secure_url("secured")
    assert send(url, options, events(20_000)) == 20_000
    assert read_all(url, options=options).values == events(20_000)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"sasl_plain_password": SECRET}, "authentication with Kafka at"),
        ({"sasl_plain_password": SECRET, "sasl_mechanism": "PLAIN"}, "authentication with Kafka at"),
        ({"ssl_cafile": None}, "CERTIFICATE_VERIFY_FAILED"),
        ({"security_protocol": "PLAINTEXT", **IMPATIENT}, "security_protocol"),
        ({"security_protocol": "SSL", **IMPATIENT}, "security_protocol"),
    ],
)
def test_wrong_security_settings(broker, caplog, change, expected):
    caplog.set_level(logging.DEBUG)
    url, options = broker.secure_url("any"), broker.secure_options | change
    assert expected in refusal(read_all, url, options=options)
    assert expected in refusal(send, url, options, events(1))
    assert SECRET not in caplog.text


def test_tls_to_a_plain_listener(broker):
    assert "TLS with Kafka at" in refusal(read_all, broker.url("any"), options=broker.secure_options | IMPATIENT)
