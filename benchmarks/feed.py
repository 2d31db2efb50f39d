"""Sends record batches built beforehand to a topic: building them live would take most of a core."""

from kafka.protocol.producer import ProduceRequest

from streamfm.sources.kafka.client import Client, Task, raise_for_code, retry
from streamfm.sources.kafka.options import client_config
from tests.broker.server import Broker


class Feed:
    """A new topic with one partition."""

    def __init__(self, broker: Broker) -> None:
        self.topic, self._node = broker.create_topic(), broker.node_id
        self._client = Client(client_config([broker.address], {}))
        self._client.finish(self._client.metadata([self.topic]))

    def send(self, batch: bytes) -> None:
        """Returns once the broker has it."""
        self._client.finish(retry(lambda: self._produce(batch), self._client.patience))

    def close(self) -> None:
        self._client.close()

    def _produce(self, batch: bytes) -> Task[None]:
        topic = ProduceRequest.TopicProduceData
        data = topic(name=self.topic, partition_data=[topic.PartitionProduceData(index=0, records=batch)])
        request = ProduceRequest(acks=1, timeout_ms=30_000, topic_data=[data], max_version=9)
        response = yield from self._client.ask(self._node, request)
        raise_for_code(response.responses[0].partition_responses[0].error_code, self.topic)
