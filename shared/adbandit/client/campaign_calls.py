"""The requests for campaigns and statements, which `Client` and `AsyncClient` both send."""

from collections.abc import Mapping
from datetime import date
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote, urlencode

from adbandit.core.errors import InvalidRequest

Moment: TypeAlias = str | float | date | None
"""ISO 8601, seconds since 1970, a date or a datetime."""


class Call(NamedTuple):
    method: str
    path: str
    body: object = None


def put_campaign(id: str | int, fields: Mapping[str, Any]) -> Call:
    return Call("PUT", _path(id), dict(fields))


def campaign(id: str | int) -> Call:
    return Call("GET", _path(id))


def statement(advertiser: str | None, since: Moment, until: Moment) -> Call:
    given = {"advertiser": advertiser, "since": since, "until": until}
    query = {
        name: value.isoformat() if isinstance(value, date) else value
        for name, value in given.items()
        if value is not None
    }
    return Call("GET", f"/statement?{urlencode(query)}")


def _path(id: str | int) -> str:
    if id == "":
        raise InvalidRequest([{"loc": ["path", "id"], "msg": "The id is empty", "type": "missing"}])
    return "/campaigns/" + quote(str(id), safe="").replace(".", "%2E")  # or ".." would go up
