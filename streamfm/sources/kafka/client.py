"""Requests to brokers, over kafka-python's connections.

Whatever waits for a broker is a `Task`: a generator that yields instead of blocking, so that one thread
can follow several brokers and still notice a request to stop.
"""

import logging
import threading
import time
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, TypeVar

from kafka import errors

from streamfm.errors import StreamfmError
from streamfm.sources.kafka.internals import (
    Connections,
    CoordinatorType,
    FindCoordinatorRequest,
    MetadataRequest,
    NetworkSelector,
)
from streamfm.sources.kafka.options import Config, describe
from streamfm.sources.stream import IDLE, Idle

Result = TypeVar("Result")
Task = Generator[None, None, Result]
Node = int | str

TICK_SECONDS = 0.1
RETRY_SECONDS = 0.2

_LOGIN_ERRORS = (
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)


class UnavailableError(StreamfmError):
    """A failure that may pass. `refused` marks one that is unlikely to, unless the client once worked."""

    def __init__(self, message: str, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused


def raise_for_code(code: int, subject: str) -> None:
    """Raise what a broker's error code stands for, if anything."""
    if code:
        error = errors.for_code(code)
        passing = issubclass(error, errors.RetriableError | errors.UnknownError)
        raise (UnavailableError if passing else StreamfmError)(f"{subject}: Kafka answered {error.__name__}")


def pause(seconds: float) -> Task[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield


def retry(attempt: Callable[[], Task[Result]], seconds: float) -> Task[Result]:
    """Repeat `attempt` while it fails for a reason that may pass."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return (yield from attempt())
        except UnavailableError as error:
            if error.refused or time.monotonic() + RETRY_SECONDS > deadline:
                raise
        yield from pause(RETRY_SECONDS)


class Client:
    """Connections to one cluster, served by the library's I/O thread."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.patience: float = config["bootstrap_timeout_ms"] / 1000
        library_log = logging.getLogger("kafka")
        if library_log.level == logging.NOTSET:  # it logs each failed attempt, and passwords when debugging
            library_log.setLevel(logging.CRITICAL)
        self._network = NetworkSelector(**config)
        self._connections = Connections(self._network, **config)
        self._cluster = self._connections.cluster
        self._answered = threading.Event()
        self._failures: dict[Node, UnavailableError] = {}
        self._contact: Node | None = None
        self._network.start()

    def close(self) -> None:
        self._network.run(self._connections.close)
        self._network.close()

    def wait(self) -> None:
        """Block until a task may be able to go on, for one tick at most."""
        self._answered.wait(TICK_SECONDS)
        self._answered.clear()

    def wake(self) -> None:
        self._answered.set()

    def drive(self, task: Task[Result]) -> Generator[Idle, None, Result]:
        """`task`, with the waiting between its steps."""
        while True:
            try:
                next(task)
            except StopIteration as stop:
                result: Result = stop.value
                return result
            self.wait()
            yield IDLE

    def finish(self, task: Task[object]) -> None:
        for _ in self.drive(task):
            pass

    def ask(self, node: Node, request: Any, seconds: float | None = None) -> Task[Any]:
        return (yield from self._answer(node, self._send(node, request, seconds or self.patience)))

    def metadata(self, topics: list[str]) -> Task[Any]:
        wanted = [MetadataRequest.MetadataRequestTopic(name=topic) for topic in topics]
        response = yield from self.ask_any(partial(MetadataRequest, topics=wanted, allow_auto_topic_creation=False))
        self._cluster.update_metadata(response)  # for the brokers' addresses
        return response

    def coordinator(self, group: str) -> Task[Node]:
        response = yield from self.ask_any(partial(FindCoordinatorRequest, key=group, max_version=3))
        raise_for_code(response.error_code, f"group {group}")
        node: Node = self._cluster.add_coordinator(response, CoordinatorType.GROUP, group)
        return node

    def ask_any(self, make_request: Callable[[], Any]) -> Task[Any]:
        """Ask the server that answered last time. When there is none, race them all: some may hang."""
        contact, self._contact = self._contact, None
        known = [broker.node_id for broker in self._cluster.bootstrap_brokers() + self._cluster.brokers()]
        nodes = known if contact is None else [contact]
        waiting = {node: self._send(node, make_request(), self.patience) for node in nodes}
        failures = []
        while waiting:
            yield
            for node in [node for node, future in waiting.items() if future.is_done]:
                try:
                    response = yield from self._answer(node, waiting.pop(node))
                except UnavailableError as error:
                    failures.append(error)
                else:
                    self._contact = node
                    return response
        raise max(failures, key=lambda error: error.refused)

    def _send(self, node: Node, request: Any, seconds: float) -> Any:
        future = self._connections.call_soon(self._exchange, node, request, seconds * 1000)
        return future.add_both(lambda _: self.wake())

    async def _exchange(self, node: Node, request: Any, timeout_ms: float) -> Any:
        # The library's own metadata refresh must never start: it asks brokers to create missing topics.
        connection = self._connections.get_connection(node, refresh_metadata_on_err=False)
        try:
            return await self._connections.wait_for(connection.send_request(request, timeout_ms), timeout_ms)
        except errors.KafkaTimeoutError as error:
            connection.close(error)  # a stalled TLS handshake has no timeout of its own
            raise

    def _answer(self, node: Node, future: Any) -> Task[Any]:
        while not future.is_done:
            yield
        error = future.exception
        if error is None:
            self._failures.pop(node, None)
            return future.value
        if isinstance(error, errors.InvalidReceiveError) and self._contact is not None:
            raise StreamfmError("a Kafka response is larger than the option receive_message_max_bytes allows")
        # While the library backs off it says only "not ready", and the earlier failure says why.
        if not isinstance(error, errors.NodeNotReadyError) or node not in self._failures:
            self._failures[node] = self._explain(node, error)
        raise self._failures[node].with_traceback(None)

    def _explain(self, node: Node, error: Exception) -> UnavailableError:
        broker = self._cluster.broker_metadata(node)
        place = f"Kafka at {broker.host}:{broker.port}" if broker else f"Kafka broker {node}"
        detail = describe(error, self.config)
        if isinstance(error, _LOGIN_ERRORS):
            return UnavailableError(f"authentication with {place} failed: {detail}", refused=True)
        if "[SSL" in detail or "Handshake failed" in detail:
            untrusted = "CERTIFICATE_VERIFY_FAILED" in detail
            return UnavailableError(f"TLS with {place} failed: {detail}", refused=untrusted)
        if self._cluster.brokers() or "ECONNREFUSED" in detail or "DNS" in detail:
            return UnavailableError(f"cannot reach {place}: {detail}")
        return UnavailableError(f"cannot reach {place}: {detail}; check the address and security_protocol")
