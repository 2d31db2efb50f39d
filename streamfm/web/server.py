"""The socket, and the server that runs a service on it."""

import ipaddress
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

from streamfm.errors import StreamfmError
from streamfm.settings import HttpSettings

_SHUTDOWN_SECONDS = 10


def listen(settings: HttpSettings, port: int | None, preferred: int = 0) -> socket.socket:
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
