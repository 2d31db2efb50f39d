"""The scoring service's OpenAPI 3.1 description. msgspec derives its schemas from the types here."""

from importlib.metadata import version
from typing import Annotated, Any, Literal

from msgspec import Meta, defstruct
from msgspec.json import schema_components

from streamfm.errors import Reason
from streamfm.limits import MAX_REQUEST_BYTES, MAX_REQUEST_EVENTS

Json = dict[str, Any]


def _object(name: str, /, **members: Any) -> Any:
    """The type of a JSON object with exactly these members."""
    return defstruct(name, members.items(), forbid_unknown_fields=True)


def _list(item: Any, **rules: Any) -> Any:
    return Annotated[list[item], Meta(**rules)]


_Count = Annotated[int, Meta(ge=0)]
_Probability = Annotated[float, Meta(ge=0, le=1)]
_Snapshot = Annotated[str, Meta(description="The name of the snapshot that answered.")]
_Event = Annotated[Json, Meta(description="A raw event, as the learner reads it. Other fields are ignored.")]
_Events = Annotated[list[_Event], Meta(max_length=MAX_REQUEST_EVENTS)]
_Index = Annotated[_Count, Meta(description="In the request's list, however many events each record makes.")]
_Reason = Annotated[str, Meta(extra_json_schema={"enum": [reason.label for reason in Reason if reason]})]
_Rejection = _object("Rejection", index=_Index, reason=_Reason)
_SomeScores = list[_Probability | None]
_Unseen = _object("Unseen", field=str, count=_Count, of=_Count)

_BODIES = [
    _object("ScoreRequest", events=_Events),
    _object("RankRequest", context=_Event, candidates=_Events),
    _object("ExplainRequest", event=_Event),
    _object("Scores", scores=list[_Probability], snapshot=_Snapshot),
    _object(
        "Explanation",
        score=_Probability,
        logit=float,
        bias=float,
        fields=_list(_object("FieldShare", field=str, share=float)),
        pairs=_list(_object("PairShare", fields=_list(str, min_length=2, max_length=2), share=float)),
        unseen=_list(_Unseen, description="Values that the model has not seen."),
        missing=_list(str, description="Fields that the event lacks."),
        snapshot=_Snapshot,
    ),
    _object("PartialScores", error=str, rejected=_list(_Rejection), scores=_SomeScores, snapshot=_Snapshot),
    _object("Error", error=str),
    _object("Health", status=Literal["ok"]),
]
_REFERENCE = "#/components/schemas/{name}"


def _body(name: str, description: str) -> Json:
    schema = {"$ref": _REFERENCE.format(name=name)}
    return {"description": description, "content": {"application/json": {"schema": schema}}}


_SCORES = _body("Scores", "Click probabilities, in input order. If the model explodes a list, one for each element.")
_EXPLANATION = _body("Explanation", "The bias and the shares, largest first, add up to the logit.")
_OK = {"200": _body("Health", "It is.")}
_UNAUTHORIZED = {"401": _body("Error", "The server has a token, and the request lacks it.")}
_UNREADY = {"503": _body("Error", "No snapshot is loaded yet.")}


def _post(name: str, summary: str, answer: Json) -> Json:
    responses = {
        "200": answer,
        "400": _body("Error", "The body is malformed or makes too many events, or the context is not one sound event."),
        **_UNAUTHORIZED,
        "413": _body("Error", f"The body is larger than {MAX_REQUEST_BYTES >> 20} MiB."),
        "422": _body("PartialScores", "Some events cannot be read. Their scores are null."),
        **_UNREADY,
    }
    request = _body(f"{name.title()}Request", "UTF-8 JSON, whatever the Content-Type says.") | {"required": True}
    return {"post": {"operationId": name, "summary": summary, "requestBody": request, "responses": responses}}


def _get(name: str, summary: str, responses: Json, **more: Any) -> Json:
    return {"get": {"operationId": name, "summary": summary, "responses": responses, **more}}


def describe_api() -> Json:
    prometheus = {"description": "Prometheus text.", "content": {"text/plain": {"schema": {"type": "string"}}}}
    this = {"description": "OpenAPI 3.1.", "content": {"application/json": {"schema": {"type": "object"}}}}
    _, schemas = schema_components(_BODIES, ref_template=_REFERENCE)
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamfm scorer", "version": version("streamfm")},
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"token": []}],
        "paths": {
            "/v1/score": _post("score", "Score events", _SCORES),
            "/v1/rank": _post("rank", "Score candidates that share a context", _SCORES),
            "/v1/explain": _post("explain", "Split one event's score into terms", _EXPLANATION),
            "/healthz": _get("live", "Whether the server is alive", _OK, security=[]),
            "/readyz": _get("ready", "Whether a model is loaded and warm", _OK | _UNREADY, security=[]),
            "/metrics": _get("metrics", "Metrics, over all workers", {"200": prometheus, **_UNAUTHORIZED}),
            "/openapi.json": _get("openapi", "This description", {"200": this, **_UNAUTHORIZED}),
        },
    }
