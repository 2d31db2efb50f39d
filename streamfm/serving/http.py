"""What the scorer's and the learner's servers share: the socket, the token, health checks and metrics."""

import hmac
import ipaddress
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from streamfm.errors import StreamfmError
from streamfm.settings import Settings

_OPEN_PATHS = {"/healthz", "/readyz"}
_SHUTDOWN_SECONDS = 10


def json_response(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def service(
    routes: Sequence[Route],
    registry: CollectorRegistry,
    why_unready: Callable[[], str | None],
    settings: Settings,
) -> ASGIApp:
    ProcessCollector(registry=registry)

    async def live(_: Request) -> Response:
        return json_response({"status": "ok"})

    async def ready(_: Request) -> Response:
        reason = why_unready()
        return json_response({"error": reason}, 503) if reason else json_response({"status": "ok"})

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    async def refuse(_: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        return json_response({"error": error.detail}, error.status_code)

    common = [Route("/healthz", live), Route("/readyz", ready), Route("/metrics", metrics)]
    app = Starlette(routes=[*routes, *common], exception_handlers={HTTPException: refuse})
    token = settings.token and settings.token.get_secret_value()
    return _with_token(app, token) if token else app


def _with_token(app: ASGIApp, token: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        allowed = scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), token.encode())
        if allowed or scope["path"] in _OPEN_PATHS:
            await app(scope, receive, send)
        else:
            refusal = json_response({"error": "this needs the header 'Authorization: Bearer TOKEN'"}, 401)
            refusal.headers["www-authenticate"] = "Bearer"
            await refusal(scope, receive, send)

    return guarded


def listen(settings: Settings, port: int | None, preferred: int = 0) -> socket.socket:
    """Listen on `port`. If that is None, on the preferred one, or on any other if that is taken."""
    if port is None:
        with suppress(StreamfmError):
            return listen(settings, preferred)
        return listen(settings, 0)
    try:
        family, *_, address = socket.getaddrinfo(settings.host, port, type=socket.SOCK_STREAM)[0]
        if not (ipaddress.ip_address(address[0]).is_loopback or settings.token or settings.no_token):
            raise StreamfmError(f"listening on {settings.host} needs a token: set STREAMFM_TOKEN, or pass --no-token")
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise StreamfmError(f"cannot listen on {settings.host} port {port}: {error.strerror}") from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


@contextmanager
def serving_in_background(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    server = server_for(app)
    thread = threading.Thread(target=server.run, args=([listener],), name="streamfm-http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
