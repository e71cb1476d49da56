"""The OpenAPI document. FastAPI describes its own routes; the middleware's are described here."""

from typing import Any, TypeAlias

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from adbandit.campaigns.schema import CampaignFields
from adbandit.campaigns.storefront import topsort
from adbandit.campaigns.storefront.products import Product
from adbandit.campaigns.storefront.reports import Beacon
from adbandit.core.config import Settings
from adbandit.core.wire.orders import Order
from adbandit.core.wire.schema import Feedback, RankRequest, RankResponse
from adbandit_services.ranker.middleware import OPEN_PATHS, TRACK


class Accepted(BaseModel):
    accepted: int = Field(description="How many events, orders or products were stored.")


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
    404: ("There is none with this id.", ["path", "id"], "", "not_found"),
    408: _ERRORS[408],
    409: ("The log is Kafka, and `database` is not set.", ["database"], "", "no_database"),
    413: ("The body is too large.", ["body"], "", "too_large"),
    422: ("A field or a parameter breaks a rule.", ["body", "bid"], "", "value"),
    503: ("The database cannot be used now.", [], "", "unavailable"),
}
_USER_ERRORS: _Errors = {
    422: ("The id is empty, too long, or not UTF-8.", ["path", "id"], "", "string_too_long"),
    503: ("The erasure cannot be stored now.", [], "", "unavailable"),
}
_KEYS = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}


def document(app: FastAPI, settings: Settings) -> dict[str, Any]:
    key_required = bool(settings.api_key or settings.rank_key)
    spec = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    own = {"/rank": _rank(), "/feedback": _feedback(), "/orders": _orders(), TRACK: _track()}
    own |= {"/v2/auctions": _auctions(), "/v2/events": _events()}
    spec["paths"] = {path: {"post": operation} for path, operation in own.items()} | spec["paths"]
    models = (
        *(RankRequest, RankResponse, Feedback, Accepted, Error, CampaignFields, Order, Product),
        *(Beacon, topsort.Auctions, topsort.Results, topsort.Events, topsort.Failure),
    )
    _, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    spec["components"]["schemas"] |= schemas["$defs"]
    arm = spec["components"]["schemas"]["RankRequest"]["properties"]["arm"]
    arm["anyOf"] = [{"type": "string", "enum": list(settings.arms)}, {"type": "null"}]
    _complete_campaigns(spec)
    spec["paths"]["/users/{id}"]["delete"]["responses"] |= _errors(422, 503, known=_USER_ERRORS)
    if key_required:
        spec["components"]["securitySchemes"] = _KEYS
    for path in spec["paths"].keys() - OPEN_PATHS - {TRACK}:
        for operation in spec["paths"][path].values():
            operation["responses"] = _errors(401, 403) | operation["responses"]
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
    return {
        "operationId": "feedback",
        "tags": ["ranking"],
        "summary": "Feedback",
        "description": "Report one event or an array of them: all are stored, or none. "
        "Sending an event twice does no harm.",
        "requestBody": {"required": True, "content": _json(one_or_many, _first(Feedback))},
        "responses": _stored(*_ERRORS),
    }


def _orders() -> dict[str, Any]:
    one_or_many = {"anyOf": [_ref(Order), {"type": "array", "items": _ref(Order)}]}
    summary = "Report one order or an array of them: all are stored, or none."
    return _of_storefronts("orders", summary, _json(one_or_many, _first(Order)), _stored(*_ERRORS))


def _track() -> dict[str, Any]:
    summary = "Report an impression or a click from a browser, with no key and from any origin."
    body = _json(_ref(Beacon), _first(Beacon))
    return _of_storefronts("track", summary, body, _stored(408, 413, 422, 503))


def _auctions() -> dict[str, Any]:
    summary = "Choose sponsored listings from the catalogue, in Topsort's protocol."
    results = {"application/json": {"schema": _ref(topsort.Results)}}
    responses = {"201": {"description": "The winners.", "content": results}} | _failures()
    body = _json(_ref(topsort.Auctions), _first(topsort.Auctions))
    return _of_storefronts("auctions", summary, body, responses)


def _events() -> dict[str, Any]:
    summary = "Report impressions, clicks and purchases in Topsort's protocol: all, or none."
    responses = {"204": {"description": "The events are on disk."}} | _failures()
    body = _json(_ref(topsort.Events), _first(topsort.Events))
    return _of_storefronts("events", summary, body, responses)


def _of_storefronts(name: str, description: str, body: object, responses: object) -> dict[str, Any]:
    return {
        "operationId": name,
        "tags": ["storefronts"],
        "summary": name.capitalize(),
        "description": description,
        "requestBody": {"required": True, "content": body},
        "responses": responses,
    }


def _stored(*errors: int) -> dict[str, Any]:
    stored = _json(_ref(Accepted), {"accepted": 1})
    return {"202": {"description": "The events are on disk.", "content": stored}} | _errors(*errors)


def _failures() -> dict[str, Any]:
    """The usual errors, in Topsort's shape."""
    usual = _errors(*_ERRORS) | _errors(409, known=_CAMPAIGN_ERRORS)
    usual["400"] = usual.pop("422")
    content = {"application/json": {"schema": _ref(topsort.Failure)}}
    return {status: response | {"content": content} for status, response in usual.items()}


def _complete_campaigns(spec: dict[str, Any]) -> None:
    """FastAPI sees neither their bodies nor their errors."""
    paths = spec["paths"]
    put, get = (paths["/campaigns/{id}"][method] for method in ("put", "get"))
    fields = _json(_ref(CampaignFields), _first(CampaignFields))
    put["requestBody"] = {"required": True, "content": fields}
    lists = paths["/campaigns"]["get"], paths["/statement"]["get"]
    load, delete = paths["/products"]["put"], paths["/products/{id}"]["delete"]
    products = _json({"type": "array", "items": _ref(Product)}, [_first(Product)])
    load["requestBody"] = {"required": True, "content": products}
    others = (put, [408, 413]), (get, [404]), (load, [408, 413]), (delete, [404])
    for operation, own in (*others, *((one, []) for one in lists)):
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
