"""A POST endpoint in bare ASGI, since request and response objects cost more than scoring an event does."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from streamfm.errors import StreamfmError
from streamfm.limits import MAX_REQUEST_BYTES

_JSON = (b"content-type", b"application/json")
_TOO_LARGE = f"the body is larger than {MAX_REQUEST_BYTES >> 20} MiB"
_encode = msgspec.json.Encoder().encode


class Endpoint:
    """A route: `answer` turns a body into a status and a reply, and `record` is told the status and seconds."""

    def __init__(self, answer: Callable[[bytes], tuple[int, Any]], record: Callable[[int, float], None]) -> None:
        self._answer, self._record = answer, record

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = perf_counter(), 500
        try:
            status, reply = self._answer(await _body(scope, receive))
        except HTTPException as refusal:
            status, reply = refusal.status_code, {"error": refusal.detail}
        except StreamfmError as error:
            status, reply = 400, {"error": str(error)}
        finally:
            self._record(status, perf_counter() - started)
        body = _encode(reply)
        headers = [_JSON, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


async def _body(scope: Scope, receive: Receive) -> bytes:
    for name, value in scope["headers"]:
        if name == b"content-length" and int(value) > MAX_REQUEST_BYTES:
            raise HTTPException(413, _TOO_LARGE)
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message["body"]
        if len(body) > MAX_REQUEST_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        if not message.get("more_body"):
            return bytes(body)
    raise HTTPException(400, "the body was cut short")
