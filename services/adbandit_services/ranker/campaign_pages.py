"""The pages on campaigns. They have paths of their own, so the JSON routes never give HTML."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from adbandit.campaigns.schema import CampaignReport
from adbandit.campaigns.statement import as_csv
from adbandit.core.errors import AdbanditError, InvalidRequest
from adbandit.evaluation.report import page
from adbandit_services.access import Access
from adbandit_services.ranker.campaign_calls import CampaignCalls, refusal
from adbandit_services.ranker.pages import UNKEPT, page_number
from adbandit_services.ranker.service import Service

if TYPE_CHECKING:
    from adbandit.campaigns.accounts import Accounts


def router(service: Service) -> APIRouter:
    routes, calls = APIRouter(include_in_schema=False), CampaignCalls(service)
    access = Access(service.settings)

    def show(request: Request, title: str, render: Callable[["Accounts"], str]) -> Response:
        if not access.admits(dict(request.headers.raw)):
            return HTMLResponse(page.frame(None, title=title), headers=UNKEPT)
        try:
            return HTMLResponse(render(calls.accounts()), headers=UNKEPT)
        except AdbanditError as error:
            text = f"{str(error)[0].upper()}{str(error)[1:]}."
            if isinstance(error, InvalidRequest):
                text = f"That is not a campaign's id. {error.problems[0]['msg']}."
            return HTMLResponse(page.render_problem(text), refusal(error).status, UNKEPT)

    # The pages' modules need SQLAlchemy, which a ranker with no campaigns never imports.

    @routes.get("/campaign-list")
    def campaign_list(request: Request, after: str = "", before: str = "") -> Response:
        from adbandit.campaigns.report import pages

        return show(request, "Campaigns", lambda own: pages.campaign_list(own, after, before))

    @routes.get("/campaign")
    def campaign(request: Request, id: str = "") -> Response:
        from adbandit.campaigns.report import pages

        return show(request, f"Campaign {id}", lambda own: pages.campaign(own, id, time.time()))

    @routes.get("/campaign-new")
    def new_campaign(request: Request) -> Response:
        from adbandit.campaigns.report import pages

        return show(request, "New campaign", pages.new_campaign)

    @routes.post("/campaign")
    async def change(request: Request, id: str = "") -> Response:
        def save(accounts: "Accounts", body: bytes) -> CampaignReport:
            from adbandit.campaigns.report import form

            return form.change(accounts, id, body)

        return await calls.write(request, save)

    @routes.post("/campaign-new")
    async def create(request: Request) -> Response:
        def save(accounts: "Accounts", body: bytes) -> CampaignReport:
            from adbandit.campaigns.report import form

            return form.create(accounts, body)

        return await calls.write(request, save)

    @routes.get("/bills")
    def bills(request: Request) -> Response:
        from adbandit.campaigns.report import pages

        filters, number = _filters(request), page_number(request)
        return show(request, "Statement", lambda own: pages.bills(own, filters, number))

    @routes.get("/bills.csv")
    def download(request: Request) -> Response:
        try:
            rows = calls.accounts().exact_statement(**_filters(request))
        except AdbanditError as error:
            return refusal(error).response()
        # Without the mark, Excel does not read it as UTF-8.
        return Response(as_csv(rows).encode("utf-8-sig"), 200, UNKEPT, "text/csv")

    return routes


def _filters(request: Request) -> dict[str, str]:
    """A form sends its empty inputs too."""
    query = request.query_params
    return {name: query[name] for name in ("advertiser", "since", "until") if query.get(name)}
