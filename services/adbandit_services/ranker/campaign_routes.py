"""`/campaigns` and `/statement`, as JSON."""

from typing import Annotated

import pydantic_core
from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from adbandit.campaigns.schema import LARGEST_PAGE, CampaignReport, StatementRow
from adbandit.campaigns.statement import as_json
from adbandit_services.ranker.campaign_calls import CampaignCalls
from adbandit_services.ranker.routing import PathId, refuse_other_methods, unambiguous
from adbandit_services.ranker.service import Service

_ONE = "/campaigns/{id:anything}"
_WHEN = "ISO 8601, or seconds since 1970. A date alone is its whole day in `timezone`."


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
    routes = APIRouter(tags=["campaigns"], dependencies=[Depends(unambiguous)])
    calls = CampaignCalls(service)

    @routes.put(_ONE, operation_id="put_campaign", response_model=CampaignReport)
    async def put_campaign(id: PathId, request: Request) -> Response:
        """Create or replace a campaign. The change reaches all rankers within five seconds."""
        return await calls.write(request, lambda accounts, body: accounts.put(id, body))

    @routes.get(_ONE, operation_id="campaign", response_model=CampaignReport)
    def campaign(id: PathId) -> Response:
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
        refuse_other_methods(routes, path, methods)
    return routes
