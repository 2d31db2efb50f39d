"""What every service has around its own routes: the token, health checks and metrics."""

import hmac
import ipaddress
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from streamfm.settings import HttpSettings
from streamfm.web.endpoint import Endpoint

_HEALTH_PATHS = {"/healthz", "/readyz"}
_NO_TOKEN = "this needs the header 'Authorization: Bearer TOKEN'"
_OTHER_HOST = "without a token, only localhost or an IP address may be the Host: set STREAMFM_TOKEN, or pass --no-token"


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, media_type="application/json")


def service(
    routes: Sequence[Route],
    registry: CollectorRegistry,
    why_unready: Callable[[], str | None],
    settings: HttpSettings,
    one_process: bool = True,
    open_paths: Sequence[str] = (),
) -> ASGIApp:
    if one_process:  # among several, each scrape would describe whichever answered it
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
        return json_response({"error": error.detail}, error.status_code, error.headers)

    common = [Route("/healthz", live), Route("/readyz", ready), Route("/metrics", metrics)]
    app = Starlette(routes=[*routes, *common], exception_handlers={HTTPException: refuse})
    endpoints = {route.path: route.endpoint for route in routes if isinstance(route.endpoint, Endpoint)}
    token = settings.token.get_secret_value().encode() if settings.token else b""
    refusal = json_response({"error": _NO_TOKEN}, 401, {"www-authenticate": "Bearer"})
    needs_no_token, checks_host = {*_HEALTH_PATHS, *open_paths}, not (token or settings.no_token)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if token and path not in needs_no_token and not _has_token(scope, token):
            await refusal(scope, receive, send)
        elif checks_host and path not in _HEALTH_PATHS and not _is_local(_header(scope, b"host"), settings.host):
            await json_response({"error": _OTHER_HOST}, 403)(scope, receive, send)
        elif scope["method"] == "POST" and (endpoint := endpoints.get(path)):
            await endpoint(scope, receive, send)  # past Starlette's middleware and router
        else:
            await app(scope, receive, send)

    return dispatch


def _header(scope: Scope, name: bytes) -> bytes:
    return bytes(dict(scope["headers"]).get(name, b""))


@lru_cache(maxsize=64)
def _is_local(host: bytes, listening_on: str) -> bool:
    """A web page can point its own name at 127.0.0.1 and so read a local server, but the Host then gives it away."""
    try:
        name = urlsplit(f"//{host.decode()}").hostname
        if name not in (None, "localhost", listening_on.lower()):
            ipaddress.ip_address(str(name))
    except ValueError:
        return False
    return True


def _has_token(scope: Scope, token: bytes) -> bool:
    scheme, _, given = _header(scope, b"authorization").partition(b" ")
    return bool(scheme.lower() == b"bearer") and hmac.compare_digest(given, token)
