"""`/campaigns` and `/statement`, as JSON."""

from typing import Annotated
from urllib.parse import unquote_to_bytes

import pydantic_core
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field
from starlette.convertors import PathConvertor, register_url_convertor

from adbandit.campaigns.schema import LARGEST_PAGE, CampaignReport, StatementRow
from adbandit.campaigns.statement import as_json
from adbandit.core.errors import InvalidRequest, Problem
from adbandit.core.wire.problems import MOST_PROBLEMS
from adbandit.core.wire.schema import MAX_ID_LENGTH
from adbandit_services.ranker import answers
from adbandit_services.ranker.campaign_calls import CampaignCalls
from adbandit_services.ranker.service import Service

_ONE = "/campaigns/{id:anything}"
_METHODS = {"GET", "HEAD", "PUT", "POST", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY"}
_WHEN = "ISO 8601, or seconds since 1970. A date alone is its whole day in `timezone`."
_Id = Annotated[str, Path(min_length=1, max_length=MAX_ID_LENGTH)]


class _Anything(PathConvertor):
    regex = "(?s:.*)"  # `path` drops a last line break, and so would name another campaign


register_url_convertor("anything", _Anything())


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not show everyone's bill


class _Page(_Query):
    limit: int = Field(default=100, ge=1, le=LARGEST_PAGE)
    after: str = Field(default="", description="The last id of the page before.")


class _Filters(_Query):
    advertiser: str | None = None
    since: str | None = Field(default=None, description=_WHEN)
    until: str | None = Field(default=None, description=_WHEN)


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["campaigns"], dependencies=[Depends(_unambiguous)])
    calls = CampaignCalls(service)

    @routes.put(_ONE, operation_id="put_campaign", response_model=CampaignReport)
    async def put_campaign(id: _Id, request: Request) -> Response:
        """Create or replace a campaign. The change reaches all rankers within five seconds."""
        return await calls.write(request, lambda accounts, body: accounts.put(id, body))

    @routes.get(_ONE, operation_id="campaign", response_model=CampaignReport)
    def campaign(id: _Id) -> Response:
        """A campaign's fields, its spend and results, and why it loses auctions."""
        return calls.read(lambda accounts: accounts.get(id).model_dump_json())

    @routes.get("/campaigns", operation_id="campaigns", response_model=list[CampaignReport])
    def campaigns(page: Annotated[_Page, Query()]) -> Response:
        """In the order of their ids."""
        return calls.read(lambda accounts: pydantic_core.to_json(accounts.page(**dict(page))))

    @routes.get("/statement", operation_id="statement", response_model=list[StatementRow])
    def statement(filters: Annotated[_Filters, Query()]) -> Response:
        """The charges and credits posted in a period: a row for each campaign and day."""
        return calls.read(lambda accounts: as_json(accounts.exact_statement(**dict(filters))))

    for path, methods in {
        _ONE: ["GET", "PUT"],
        "/campaigns": ["GET"],
        "/statement": ["GET"],
    }.items():
        _refuse_other_methods(routes, path, methods)
    return routes


async def refuse_query(_: Request, error: RequestValidationError) -> Response:
    """In the one shape of all errors, which echoes no values."""
    problems = [
        Problem(loc=[str(x)[:MAX_ID_LENGTH] for x in one["loc"]], msg=one["msg"], type=one["type"])
        for one in error.errors()[:MOST_PROBLEMS]
    ]
    return answers.invalid(InvalidRequest(problems)).response()


async def _unambiguous(request: Request) -> None:
    """The framework would keep the last of two values, and replace bytes that are not UTF-8."""
    problems = [
        Problem(loc=["query", name], msg="The parameter is repeated", type="repeated")
        for name in _Page.model_fields | _Filters.model_fields
        if len(request.query_params.getlist(name)) > 1
    ]
    for part, key in (("path", "raw_path"), ("query", "query_string")):
        try:
            unquote_to_bytes(request.scope[key]).decode()
        except UnicodeDecodeError:
            problems.append(Problem(loc=[part], msg="The URL should be UTF-8", type="encoding"))
    if problems:
        raise RequestValidationError(problems)


def _refuse_other_methods(routes: APIRouter, path: str, methods: list[str]) -> None:
    allow = (b"allow", ", ".join(methods).encode())
    answer = answers.error(
        405, ["method"], "method_not_allowed", f"Use {' or '.join(methods)}", allow
    )
    others = sorted(_METHODS.difference(methods))
    routes.add_route(path, lambda _: answer.response(), others, include_in_schema=False)
