"""Kafka topics as a source of records, and `send` to fill one.

kafka-python carries the requests (`client`). `partitions` knows where each partition is read from and
finds gaps, `fetching` asks for record batches, and `batches` turns them into chunks without an object
per message.
"""

from streamfm.sources.kafka.producer import send
from streamfm.sources.kafka.source import KafkaSource

__all__ = ["KafkaSource", "send"]
