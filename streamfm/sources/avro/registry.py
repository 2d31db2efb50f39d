"""Fetches schemas from a Confluent-compatible registry, and waits for it while it is down."""

import logging
import ssl
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote, urlsplit

import msgspec
import urllib3

from streamfm.errors import StreamfmError
from streamfm.sources.stream import IDLE, Idle

log = logging.getLogger(__name__)

T = TypeVar("T")
# Yields `IDLE` several times a second until it has the result.
Waiting = Generator[Idle, None, T]

_TICK_SECONDS, _TIMEOUT_SECONDS = 0.1, 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_MOST_BYTES, _MOST_REFERENCES = 16 << 20, 200
_NOT_FOUND_CODES = (40401, 40402, 40403)  # of a subject, a version and a schema
_TRY_LATER = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class UnusableSchemaError(ValueError):
    """The registry has a schema with the id, but no record can be read with it."""


class _OutageError(Exception):
    """The registry cannot answer now, and should be asked again."""


class _Reference(msgspec.Struct):
    """Names a schema that another one uses."""

    subject: str
    version: int


class _SchemaReply(msgspec.Struct, rename="camel"):
    """The registry's reply with a schema."""

    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _ErrorReply(msgspec.Struct):
    """The registry's reply with an error."""

    error_code: int


class Registry:
    """A client of a Confluent-compatible schema registry."""

    def __init__(self, url: str, login: str | None = None, ca_file: Path | None = None) -> None:
        """Messages show only the URL's host and port."""
        self._url, address, login_in_url = _parse(url)
        self._name = f"the schema registry at {address}"
        headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if login := login or login_in_url:
            if ":" not in login:
                raise StreamfmError("the setting schema_registry_auth: should be user:password")
            headers |= urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8")
        try:
            context = ssl.create_default_context(cafile=ca_file and ca_file.expanduser())
        except OSError as error:
            raise StreamfmError(f"cannot read schema_registry_ca, {ca_file}: {error.strerror}") from None
        self._pool = urllib3.PoolManager(headers=headers, ssl_context=context, timeout=_TIMEOUT_SECONDS, retries=False)

    def schemas(self, schema_id: int) -> Waiting[list[str] | None]:
        """The schema with this id, after all that it refers to. None if there is none."""
        entry = yield from self._entry(f"/schemas/ids/{schema_id}")
        if entry is None:
            return None
        if entry.schema_type not in (None, "AVRO"):
            raise UnusableSchemaError(f"its type is {entry.schema_type}")
        return (yield from self._with_references(entry, set()))

    def _with_references(self, entry: _SchemaReply, seen: set[tuple[str, int]]) -> Waiting[list[str]]:
        schemas = []
        for subject, version in map(msgspec.structs.astuple, entry.references or ()):
            if (subject, version) in seen:
                continue
            seen.add((subject, version))
            if len(seen) > _MOST_REFERENCES:
                raise UnusableSchemaError(f"it has more than {_MOST_REFERENCES} references")
            path = f"/subjects/{quote(subject, safe='')}/versions/{version}?deleted=true"
            if (referred := (yield from self._entry(path))) is None:
                raise UnusableSchemaError(f"it refers to version {version} of {subject!r}, now gone")
            schemas += yield from self._with_references(referred, seen)
        return [*schemas, entry.schema]

    def _entry(self, path: str) -> Waiting[_SchemaReply | None]:
        pause = 0.0
        while True:
            try:
                entry = yield from _in_background(lambda: self._get(path))
            except _OutageError as outage:
                if not pause:
                    log.warning("%s is not available (%s); waiting for it", self._name, outage)
                pause = min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)
                yield from idle(pause)
            else:
                if pause:
                    log.info("%s is back", self._name)
                return entry

    def _get(self, path: str) -> _SchemaReply | None:
        try:
            with self._pool.request("GET", self._url + path, preload_content=False) as response:
                status, body = response.status, response.read(_MOST_BYTES)
                is_cut_short = len(body) < _MOST_BYTES and response.length_remaining
        except urllib3.exceptions.HTTPError as error:
            raise self._failure(error) from None
        if is_cut_short:
            raise _OutageError("its answer was cut short")
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRY_LATER:
            raise _OutageError(f"HTTP {status}")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise StreamfmError(f"{self._name} refused the login (HTTP {status}): check schema_registry_auth")
        with suppress(msgspec.DecodeError, UnicodeError):
            if status == HTTPStatus.OK:
                return msgspec.json.decode(body, type=_SchemaReply)
            if msgspec.json.decode(body, type=_ErrorReply).error_code in _NOT_FOUND_CODES:
                return None
        raise StreamfmError(f"{self._name} does not answer like one (HTTP {status} for {path}): check its URL")

    def _failure(self, error: urllib3.exceptions.HTTPError) -> Exception:
        cause = error.__cause__ or error.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            return StreamfmError(f"{self._name} is not trusted ({cause.verify_message}): check schema_registry_ca")
        if isinstance(cause, ssl.SSLError) and cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return StreamfmError(f"{self._name} does not speak TLS: check its URL")
        return _OutageError(getattr(cause, "strerror", None) or "no answer")


def idle(seconds: float) -> Waiting[None]:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, _TICK_SECONDS))
        yield IDLE


def _in_background(call: Callable[[], T]) -> Waiting[T]:
    """On a daemon thread, since an executor's would hold up the exit until the call timed out."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="schema registry", daemon=True).start()
    while not wait([future], _TICK_SECONDS).done:
        yield IDLE
    return future.result()


def _parse(url: str) -> tuple[str, str, str | None]:
    """The URL without its login, its host and port, and the login."""
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        login, _, address = parts.netloc.rpartition("@")
        plain = f"{parts.scheme}://{address}{parts.path.rstrip('/')}"
        is_simple = not (parts.query or parts.fragment or "@" in plain or "," in plain)
        if parts.scheme in ("http", "https") and is_simple and urllib3.util.parse_url(plain).host:
            user, _, password = login.partition(":")
            return plain, address, f"{unquote(user)}:{unquote(password)}" if login else None
    raise StreamfmError(
        "the setting schema_registry: should be one URL such as https://host:8081, with any password percent-encoded"
    )
