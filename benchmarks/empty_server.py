"""Reads each POST's body and answers with fixed bytes, under the scorer's own uvicorn settings.

`starlette` does so in a Starlette route, and `bare` in an ASGI function with no framework at all.
"""

import sys

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from benchmarks.report import print_progress
from streamfm.settings import Settings
from streamfm.web.server import listen, server_for, url_of

_REPLY = b'{"scores":[0.12345678901234567],"snapshot":"0000000001-abcdef"}'
_HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(_REPLY))]


async def _route(request: Request) -> Response:
    await request.body()
    return Response(_REPLY, media_type="application/json")


async def _bare(_: Scope, receive: Receive, send: Send) -> None:
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
    await send({"type": "http.response.body", "body": _REPLY})


if __name__ == "__main__":
    apps = {"starlette": Starlette(routes=[Route("/v1/score", _route, methods=["POST"])]), "bare": _bare}
    listener = listen(Settings.of({}).http, 0)
    print_progress(url_of(listener))
    server_for(apps[sys.argv[1]]).run([listener])
