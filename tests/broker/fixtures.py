"""A real Apache Kafka broker for tests."""

import os
from contextlib import ExitStack

import pytest

from tests.broker.jars import KafkaUnavailableError, kafka_jars
from tests.broker.server import Broker


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """Shared by all tests: one that stops it must start it again."""
    with ExitStack() as stack:
        try:
            running = stack.enter_context(Broker(kafka_jars(), tmp_path_factory.mktemp("kafka")))
        except KafkaUnavailableError as error:
            give_up = pytest.fail if os.environ.get("STREAMFM_REQUIRE_KAFKA") == "1" else pytest.skip
            give_up(str(error))
        yield running
