"""The OpenAPI document. FastAPI describes its own routes; the gate's two are described here."""

from typing import Any, TypeAlias

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from adbandit.campaigns.schema import LARGEST_BODY, CampaignFields
from adbandit.core.config import Settings
from adbandit.core.wire.schema import Feedback, RankRequest, RankResponse
from adbandit_services.ranker.middleware import OPEN_PATHS


class Accepted(BaseModel):
    accepted: int = Field(description="The number of events stored.")


class Problem(BaseModel):
    loc: list[str | int] = Field(description="The path to the field.")
    msg: str = Field(description="The cause, in words.")
    type: str = Field(description="The cause, for programs.")


class Error(BaseModel):
    detail: list[Problem]


_Errors: TypeAlias = dict[int, tuple[str, list[str | int], str, str]]
"""By status: the description, and an example's `loc`, `msg` and `type`."""

_SLATE = {
    "request_id": "r1",
    "arm": "default",
    "model_version": 12,
    "randomized": False,
    "ads": [
        {"id": "ad-1", "position": 0, "ctr": 0.031, "uncertainty": 0.012}
        | {"score": 0.052, "propensity": 0.99, "price": 0.42}
    ],
}
_ERRORS: _Errors = {
    401: ("An API key is set, and was not sent.", ["header", "authorization"], "", "unauthorized"),
    403: ("No key is set, and the Host or the Origin is foreign.", ["header"], "", "forbidden"),
    408: ("The body took too long to arrive.", ["body"], "", "timeout"),
    413: ("The body is over one of `[limits]`.", ["body", "candidates"], "", "too_large"),
    422: (
        "The body breaks a rule.",
        ["body", "candidates", 0, "bid"],
        "Input should be greater than or equal to 0",
        "greater_than_equal",
    ),
    503: ("The ranker is overloaded, or cannot store feedback now.", [], "", "unavailable"),
}
_CAMPAIGN_ERRORS: _Errors = {
    404: ("There is no such campaign.", ["path", "id"], "", "not_found"),
    408: _ERRORS[408],
    409: ("The log is Kafka, and `database` is not set.", ["database"], "", "no_database"),
    413: (f"The body is over {LARGEST_BODY} bytes.", ["body"], "", "too_large"),
    422: ("A field or a parameter breaks a rule.", ["body", "bid"], "", "value"),
    503: ("The database cannot be used now.", [], "", "unavailable"),
}
_KEYS = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}


def document(app: FastAPI, settings: Settings) -> dict[str, Any]:
    key_required = bool(settings.api_key or settings.rank_key)
    spec = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    spec["paths"] = {"/rank": {"post": _rank()}, "/feedback": {"post": _feedback()}} | spec["paths"]
    models = (RankRequest, RankResponse, Feedback, Accepted, Error, CampaignFields)
    _, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    spec["components"]["schemas"] |= schemas["$defs"]
    arm = spec["components"]["schemas"]["RankRequest"]["properties"]["arm"]
    arm["anyOf"] = [{"type": "string", "enum": list(settings.arms)}, {"type": "null"}]
    _complete_campaigns(spec)
    if key_required:
        spec["components"]["securitySchemes"] = _KEYS
    for path in spec["paths"].keys() - OPEN_PATHS:
        for operation in spec["paths"][path].values():
            operation["responses"] |= _errors(401, 403)
            if key_required:
                operation["security"] = [{name: []} for name in _KEYS]
    return spec


def _rank() -> dict[str, Any]:
    return {
        "operationId": "rank",
        "tags": ["ranking"],
        "summary": "Rank",
        "description": "Choose the ads for one page view. Only `candidates[].id` is required.",
        "requestBody": {"required": True, "content": _json(_ref(RankRequest), _first(RankRequest))},
        "responses": {
            "200": {"description": "The slate.", "content": _json(_ref(RankResponse), _SLATE)},
            **_errors(*_ERRORS),
        },
    }


def _feedback() -> dict[str, Any]:
    one_or_many = {"anyOf": [_ref(Feedback), {"type": "array", "items": _ref(Feedback)}]}
    stored = _json(_ref(Accepted), {"accepted": 1})
    return {
        "operationId": "feedback",
        "tags": ["ranking"],
        "summary": "Feedback",
        "description": "Report one event or an array of them: all are stored, or none. "
        "Sending an event twice does no harm.",
        "requestBody": {"required": True, "content": _json(one_or_many, _first(Feedback))},
        "responses": {
            "202": {"description": "The events are on disk.", "content": stored},
            **_errors(*_ERRORS),
        },
    }


def _complete_campaigns(spec: dict[str, Any]) -> None:
    """FastAPI sees neither their bodies nor their errors."""
    paths = spec["paths"]
    put, get = (paths["/campaigns/{id}"][method] for method in ("put", "get"))
    fields = _json(_ref(CampaignFields), _first(CampaignFields))
    put["requestBody"] = {"required": True, "content": fields}
    lists = paths["/campaigns"]["get"], paths["/statement"]["get"]
    for operation, own in ((put, [408, 413]), (get, [404]), *((one, []) for one in lists)):
        operation["responses"] |= _errors(*own, 409, 422, 503, known=_CAMPAIGN_ERRORS)
    for unused in ("HTTPValidationError", "ValidationError"):
        spec["components"]["schemas"].pop(unused, None)


def _errors(*statuses: int, known: _Errors = _ERRORS) -> dict[str, Any]:
    responses: dict[str, Any] = {}
    for status in statuses:
        description, loc, message, kind = known[status]
        example = {"detail": [{"loc": loc, "msg": message or description, "type": kind}]}
        responses[str(status)] = {
            "description": description,
            "content": _json(_ref(Error), example),
        }
    if "503" in responses:
        wait = {"description": "Seconds.", "required": True, "schema": {"type": "integer"}}
        responses["503"]["headers"] = {"Retry-After": wait}
    return responses


def _json(schema: dict[str, Any], example: object) -> dict[str, Any]:
    return {"application/json": {"schema": schema, "example": example}}


def _ref(model: type[BaseModel]) -> dict[str, Any]:
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def _first(model: type[BaseModel]) -> object:
    return model.model_json_schema()["examples"][0]
