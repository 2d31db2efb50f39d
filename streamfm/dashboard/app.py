"""The learner's HTTP service."""

import threading

from prometheus_client import CollectorRegistry
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from streamfm.dashboard.metrics import LearnerMetrics
from streamfm.dashboard.page import live_page
from streamfm.dashboard.view import Viewer, as_json
from streamfm.pipeline.run import Run
from streamfm.web.service import service

DASHBOARD_PORT = 8401

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff", "referrer-policy": "no-referrer"}


def dashboard_app(run: Run) -> ASGIApp:
    registry, viewer, viewing = CollectorRegistry(), Viewer(run), threading.Lock()
    registry.register(LearnerMetrics(run))
    html, policy = live_page()

    async def page(_: Request) -> Response:
        return HTMLResponse(html, headers=_HEADERS | {"content-security-policy": f"{policy}; frame-ancestors 'none'"})

    def view(request: Request) -> Response:
        last = request.query_params.get("last", "0")
        if not last.isdecimal():
            raise HTTPException(400, "`last` should be a whole number of seconds")
        with viewing:
            return Response(as_json(viewer.view(float(last))), headers=_HEADERS, media_type="application/json")

    def why_unready() -> str | None:
        is_connected = run.monitor.sources and all(source.connected for source in run.monitor.sources)
        return None if is_connected else "the source does not answer"

    # A browser sends no token when it navigates, so the page, which holds no data, is open.
    routes = [Route("/", page), Route("/view.json", view)]
    return service(routes, registry, why_unready, run.settings.http, open_paths=["/"])
