"""One Apache Kafka process on the loopback interface."""

import socket
import subprocess
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

from kafka import KafkaAdminClient

from tests.broker.jars import KafkaUnavailableError

HOST = "127.0.0.1"
CLUSTER_ID = "c3RyZWFtZm0tdGVzdGluZw"
USER, PASSWORD, MECHANISM = "learner", "correct-horse-battery", "SCRAM-SHA-256"
JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
READY_LINE = b"Kafka Server started"
WAIT_SECONDS = 120


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [f"{HOST}:{listener.getsockname()[1]}" for listener in listeners]


class Broker:
    """A cluster of its own, or a further broker in the cluster of `joins`. `with` starts and ends it."""

    def __init__(self, jars: Path, folder: Path, joins: "Broker | None" = None) -> None:
        self.jars, self.folder = jars, folder
        self.node_id = 1 if joins is None else joins.node_id + 1
        self.rack = f"rack-{self.node_id}"
        self.address, self.secure_address, controller = free_addresses(3)
        self._controller = controller if joins is None else joins._controller
        self._is_controller = joins is None
        self._process = None
        self.secure_options = {
            "security_protocol": "SASL_SSL",
            "ssl_cafile": str(folder / "certificate.pem"),
            "sasl_mechanism": MECHANISM,
            "sasl_plain_username": USER,
            "sasl_plain_password": PASSWORD,
        }

    def __enter__(self) -> "Broker":
        self._make_certificate()
        self._format_storage()
        self.start()
        return self

    def __exit__(self, *_error) -> None:
        self.stop(kill=True)

    def start(self) -> None:
        """Return once clients are served. Does nothing if they already are."""
        if self._process is not None:
            return
        log = self.folder / "server.log"
        with log.open("wb") as output:
            command = self._java("kafka.Kafka", "server.properties")
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        deadline = time.monotonic() + WAIT_SECONDS
        while READY_LINE not in log.read_bytes():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop(kill=True)
                raise RuntimeError(f"Kafka did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)

    def stop(self, kill: bool = False) -> None:
        if self._process is not None:
            (self._process.kill if kill else self._process.terminate)()
            self._process.wait(WAIT_SECONDS)
            self._process = None

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def url(self, topic: str) -> str:
        return f"kafka://{self.address}/{topic}"

    def secure_url(self, topic: str) -> str:
        return f"kafka://{self.secure_address}/{topic}"

    def admin(self) -> KafkaAdminClient:
        return KafkaAdminClient(bootstrap_servers=self.address)

    def create_topic(self, partitions: int = 1, *, name: str | None = None, **configs: object) -> str:
        """Settings are spelled with underscores: `retention_ms=1000`."""
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        settings = {key.replace("_", "."): str(value) for key, value in configs.items()}
        with self.admin() as admin:
            admin.create_topics({name: {"num_partitions": partitions, "configs": settings}}, wait_for_metadata=True)
        return name

    def segment(self, topic: str, partition: int = 0) -> Path:
        """The file that holds the partition's first records."""
        return min((self.folder / "data" / f"{topic}-{partition}").glob("*.log"))

    def _java(self, *arguments: str) -> list[str]:
        return [*JAVA, "-cp", f"{self.jars}/*", *arguments]

    def _make_certificate(self) -> None:
        command = (
            "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out certificate.pem "
            f"-subj /CN=broker -addext subjectAltName=IP:{HOST}"
        )
        self._prepare(command.split())
        parts = [(self.folder / name).read_text() for name in ("key.pem", "certificate.pem")]
        (self.folder / "keystore.pem").write_text("".join(parts))

    def _format_storage(self) -> None:
        lines = [f"{key}={value}\n" for key, value in self._properties().items()]
        (self.folder / "server.properties").write_text("".join(lines))
        arguments = f"format -t {CLUSTER_ID} -c server.properties"
        account = f"{MECHANISM}=[name={USER},password={PASSWORD}]"
        self._prepare(self._java("kafka.tools.StorageTool", *arguments.split(), "--add-scram", account))

    def _prepare(self, command: list[str]) -> None:
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:  # as with a Java older than 17
            raise KafkaUnavailableError(f"`{command[0]}` could not set up a broker: {done.stderr[:500]}")

    def _properties(self) -> dict[str, object]:
        listeners = f"PLAINTEXT://{self.address},SECURE://{self.secure_address}"
        return {
            "node.id": self.node_id,
            "process.roles": "broker,controller" if self._is_controller else "broker",
            "controller.quorum.voters": f"1@{self._controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": listeners + (f",CONTROLLER://{self._controller}" if self._is_controller else ""),
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
            "sasl.enabled.mechanisms": MECHANISM,
            f"listener.name.secure.{MECHANISM.lower()}.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "keystore.pem",
            "log.dirs": "data",
            "broker.rack": self.rack,
            "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.retention.ms": -1,  # tests send records with old timestamps
            "broker.heartbeat.interval.ms": 500,
        }
