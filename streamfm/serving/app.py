"""The scoring service. `openapi` describes what it takes and answers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from prometheus_client import CollectorRegistry
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp

from streamfm.errors import RejectedEvents, StreamfmError
from streamfm.features.json.envelope import EnvelopeReader
from streamfm.serving.loaded import LoadedSnapshot, Observer
from streamfm.serving.metrics import ScorerMetrics
from streamfm.serving.openapi import describe_api
from streamfm.serving.scorer import Scorer
from streamfm.settings import HttpSettings
from streamfm.sources.chunk import Spans
from streamfm.web.endpoint import Endpoint
from streamfm.web.service import json_response, service

_NO_MODEL = "no snapshot is loaded yet"


class _OneEvent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A request to score exactly one event."""

    events: tuple[msgspec.Raw]


_read_one_event = msgspec.json.Decoder(_OneEvent).decode


def _score_one(loaded: LoadedSnapshot, observe: Observer, body: bytes) -> dict[str, Any] | None:
    """The reply, if the body is one sound record on one line. Making spans for it takes longer than scoring it."""
    try:
        event = bytes(_read_one_event(body).events[0])
        return None if b"\n" in event else {"scores": loaded.score(event, observe=observe).tolist()}
    except (msgspec.DecodeError, RecursionError, UnicodeError, StreamfmError):
        return None


class _Operation(NamedTuple):
    """One POST endpoint under /v1."""

    name: str
    is_list: dict[str, bool]
    """The body's members, in the order that `run` takes them after the snapshot and the observer."""
    run: Callable[..., dict[str, Any]]
    shortcut: Callable[[LoadedSnapshot, Observer, bytes], dict[str, Any] | None] | None = None

    @property
    def usage(self) -> str:
        members = (f'"{name}": {"[...]" if is_list else "{...}"}' for name, is_list in self.is_list.items())
        return f"the body must be {{{', '.join(members)}}}"


def _score(loaded: LoadedSnapshot, observe: Observer, events: Spans) -> dict[str, Any]:
    return {"scores": loaded.score(events, limited=True, observe=observe).tolist()}


def _rank(loaded: LoadedSnapshot, observe: Observer, context: Spans, candidates: Spans) -> dict[str, Any]:
    return {"scores": loaded.rank(context, candidates, limited=True, observe=observe).tolist()}


_OPERATIONS = (
    _Operation("score", {"events": True}, _score, shortcut=_score_one),
    _Operation("rank", {"context": False, "candidates": True}, _rank),
    _Operation("explain", {"event": False}, lambda loaded, _, event: loaded.explain(event)),
)


def scoring_app(scorer: Scorer, settings: HttpSettings, metrics: ScorerMetrics | None = None) -> ASGIApp:
    metrics = metrics or ScorerMetrics(scorer)
    registry = CollectorRegistry()
    registry.register(metrics)
    read_envelope = EnvelopeReader()
    read_envelope(b"{}")

    def why_unready() -> str | None:
        if scorer.loaded is None:
            return _NO_MODEL
        return "another worker has no snapshot loaded yet" if metrics.workers("loading") else None

    routes = [
        Route(f"/v1/{operation.name}", _endpoint(operation, scorer, read_envelope, metrics), methods=["POST"])
        for operation in _OPERATIONS
    ]
    routes.append(Route("/openapi.json", json_response(describe_api()), methods=["GET"]))
    return service(routes, registry, why_unready, settings, one_process=not metrics.is_shared)


def _endpoint(operation: _Operation, scorer: Scorer, read_envelope: EnvelopeReader, metrics: ScorerMetrics) -> Endpoint:
    count_events, observe = metrics.events.labels(operation.name).inc, metrics.fields.observe
    _, is_list, run, shortcut = operation

    def answer_in_full(loaded: LoadedSnapshot, body: bytes) -> tuple[int, dict[str, Any], int]:
        """The status, the reply, and how many of its scores are null."""
        members = read_envelope(body)
        if {name: member.is_list for name, member in members.items()} != is_list:
            raise StreamfmError(operation.usage)
        arguments = [members[name].items for name in is_list]
        try:
            return 200, run(loaded, observe, *arguments), 0
        except RejectedEvents as error:
            rejected = [{"index": index, "reason": reason.label} for index, reason in error.reasons.items()]
            reply = {"error": str(error), "rejected": rejected, "scores": error.scores.tolist()}
            return 422, reply, int(np.isnan(error.scores).sum())

    # It never awaits, so the shared reader's spans stay valid and no snapshot outlives its request.
    def answer(body: bytes) -> tuple[int, dict[str, Any]]:
        if (loaded := scorer.loaded) is None:
            raise HTTPException(503, _NO_MODEL)
        if shortcut and (reply := shortcut(loaded, observe, body)):
            status, unscored = 200, 0
        else:
            status, reply, unscored = answer_in_full(loaded, body)
        count_events(len(reply["scores"]) - unscored if "scores" in reply else 1)
        reply["snapshot"] = loaded.manifest.name
        return status, reply

    return Endpoint(answer, metrics.recorder(operation.name))
