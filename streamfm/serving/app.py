"""The scoring service."""

import time
from collections.abc import Iterator

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from streamfm.errors import RejectedEvents, StreamfmError
from streamfm.features.envelope import EnvelopeReader
from streamfm.limits import MAX_REQUEST_BYTES
from streamfm.serving.http import json_response, service
from streamfm.serving.scorer import Scorer
from streamfm.settings import Settings
from streamfm.sources.objects import chunk_in_memory

_NO_MODEL = "no snapshot is loaded yet"
_LATENCY_BUCKETS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5]


class _SnapshotMetrics(Collector):
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def collect(self) -> Iterator[Metric]:
        failures = self._scorer.load_failures
        yield CounterMetricFamily("streamfm_scorer_load_failures", "Failed attempts to load a snapshot.", failures)
        if version := self._scorer.version:
            created = version.manifest.created
            yield GaugeMetricFamily(
                "streamfm_scorer_snapshot_timestamp_seconds", "When the snapshot in use was written.", created
            )


async def _body(request: Request) -> bytes:
    too_large = HTTPException(413, f"the body is larger than {MAX_REQUEST_BYTES >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_REQUEST_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)


def scoring_app(scorer: Scorer, settings: Settings) -> ASGIApp:
    registry = CollectorRegistry()
    registry.register(_SnapshotMetrics(scorer))
    requests = Counter("streamfm_scorer_requests", "Scoring requests.", ["status"], registry=registry)
    scored = Counter("streamfm_scorer_events", "Events scored.", registry=registry)
    latency = Histogram(
        "streamfm_scorer_request_seconds", "Time to answer.", buckets=_LATENCY_BUCKETS, registry=registry
    )
    read_envelope = EnvelopeReader()
    read_envelope(b"{}")

    def answer(body: bytes) -> Response:
        if (version := scorer.version) is None:
            raise HTTPException(503, _NO_MODEL)
        try:
            members = read_envelope(body)
            if members.keys() != {"events"} or not members["events"].is_list:
                raise StreamfmError('the body must be {"events": [...]}')
            events = members["events"].items
            scores = version.score([chunk_in_memory(np.zeros(len(events.starts), np.uint8), events)])
        except RejectedEvents as error:
            rejected = [{"index": index, "reason": reason.label} for index, reason in error.reasons.items()]
            reply = {"error": str(error), "rejected": rejected, "scores": error.scores.tolist()}
            return json_response(reply | {"snapshot": version.manifest.name}, 422)
        except StreamfmError as error:
            raise HTTPException(400, str(error)) from None
        scored.inc(len(scores))
        return json_response({"scores": scores.tolist(), "snapshot": version.manifest.name})

    async def score(request: Request) -> Response:
        started = time.perf_counter()
        try:
            response = answer(await _body(request))
        except HTTPException as refusal:
            response = json_response({"error": refusal.detail}, refusal.status_code)
        requests.labels(response.status_code).inc()
        latency.observe(time.perf_counter() - started)
        return response

    routes = [Route("/v1/score", score, methods=["POST"])]
    return service(routes, registry, lambda: None if scorer.version else _NO_MODEL, settings)
