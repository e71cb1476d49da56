"""`/campaigns` and `/statement`, as JSON."""

from collections.abc import Callable
from typing import Annotated, Any

import pydantic_core
from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from adbandit.campaigns.schema import CampaignReport, StatementRow
from adbandit.core.config.service import NO_DATABASE
from adbandit.core.errors import AdbanditError, ConfigError, InvalidRequest, NotFound, Unavailable
from adbandit_services.ranker import answers
from adbandit_services.ranker.campaigns import Campaigns
from adbandit_services.ranker.service import Service

_LARGEST_BODY = 2**16


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["campaigns"])

    def answer(work: Callable[[Campaigns], object]) -> Response:
        try:
            if service.campaigns is None:
                raise ConfigError(NO_DATABASE)
            made = answers.Answer(200, pydantic_core.to_json(work(service.campaigns)))
        except InvalidRequest as error:
            made = answers.invalid(error)
        except Unavailable as error:
            made = answers.unavailable(error)
        except NotFound as error:
            made = answers.error(404, ["path", "id"], "not_found", str(error))
        except AdbanditError as error:
            made = answers.error(409, [], "no_database", str(error))
        headers = {name.decode(): value.decode() for name, value in made.headers}
        return Response(made.body, made.status, headers, "application/json")

    @routes.put("/campaigns/{id:path}", operation_id="put_campaign", response_model=CampaignReport)
    async def put_campaign(id: str, request: Request) -> Any:
        """Create or replace a campaign. The change reaches all rankers within five seconds."""
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _LARGEST_BODY:
                break

        def put(campaigns: Campaigns) -> CampaignReport:
            report = campaigns.accounts().put(id, body)
            campaigns.poll()
            return report

        return await run_in_threadpool(answer, put)

    @routes.get("/campaigns/{id:path}", operation_id="campaign", response_model=CampaignReport)
    def campaign(id: str) -> Any:
        """A campaign's fields, its spend and results, and why it loses auctions."""
        return answer(lambda campaigns: campaigns.accounts().get(id))

    @routes.get("/campaigns", operation_id="campaigns", response_model=list[CampaignReport])
    def campaigns(
        limit: int = 100, after: Annotated[str | None, Query(description="An id.")] = None
    ) -> Any:
        """In the order of their ids."""
        return answer(lambda campaigns: campaigns.accounts().page(limit, after))

    @routes.get("/statement", operation_id="statement", response_model=list[StatementRow])
    def statement(
        advertiser: str | None = None, since: str | None = None, until: str | None = None
    ) -> Any:
        """The charges and credits posted in a period: a row for each campaign and day."""
        return answer(lambda campaigns: campaigns.accounts().statement(advertiser, since, until))

    return routes
