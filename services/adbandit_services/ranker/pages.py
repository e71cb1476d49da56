"""The live pages. Where an API key is set and was not sent, each asks for it."""

import threading
import time
from collections.abc import Callable

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from adbandit.errors import AdbanditError
from adbandit.evaluation.ad_book import AdBook
from adbandit.evaluation.inspection import ad_report, ad_table
from adbandit.report import page
from adbandit_services.access import Access
from adbandit_services.metrics import recorded
from adbandit_services.ranker.service import Service
from adbandit_services.ranker.summary import summarise

_FRESH_SECONDS = 1.5
_KEPT_PER_READING = 50  # so that a large book is read less often


class _Books:
    """The one that was last asked for, so that a ranker holds no more."""

    def __init__(self, service: Service) -> None:
        self._service, self._lock = service, threading.Lock()
        self._arm, self._book, self._until = "", AdBook(), 0.0

    def get(self, arm: str) -> AdBook:
        with self._lock:
            if arm != self._arm or (time.monotonic() > self._until):
                began = time.monotonic()
                self._book, self._arm = (
                    AdBook.from_bytes(self._service.models.registry.ads(arm)),
                    arm,
                )
                self._until = began + max(
                    _FRESH_SECONDS, _KEPT_PER_READING * (time.monotonic() - began)
                )
            return self._book


def router(service: Service) -> APIRouter:
    routes, books = APIRouter(tags=["operations"]), _Books(service)
    access, arms = Access(service.settings), list(service.settings.arms)
    settings = service.settings
    usual = [name for name in arms if settings.arms[name].share][-1]

    def answer(request: Request, render: Callable[[bool], str], arm: str = usual) -> HTMLResponse:
        admitted, status = access.admits(dict(request.headers.raw)), 200
        try:
            if admitted and arm not in arms:
                html, status = page.render_problem(f"There is no arm {arm!r}."), 404
            else:
                html = render(admitted)
        except AdbanditError as error:
            html, status = page.render_problem(f"The figures cannot be read: {error}"), 503
        return HTMLResponse(html, status, {"Cache-Control": "no-store"})

    @routes.get("/", operation_id="dashboard", response_class=HTMLResponse)
    def dashboard(request: Request) -> HTMLResponse:
        """The live page. Where an API key is set and was not sent, the page asks for it."""

        def render(admitted: bool) -> str:
            figures = summarise(recorded().collect()) if admitted else {}
            return page.render(service.report() if admitted else None, figures)

        return answer(request, render)

    @routes.get("/ads", include_in_schema=False)
    def ads(request: Request, arm: str = "", q: str = "") -> HTMLResponse:
        number, name = request.query_params.get("page", ""), arm or usual
        wanted = int(number) if number.isdecimal() and len(number) < 9 else 0

        def render(admitted: bool) -> str:
            table = ad_table(books.get(name), name, settings, q, wanted) if admitted else None
            return page.render_ads(table, q, arm)

        return answer(request, render, name)

    @routes.get("/ad", include_in_schema=False)
    def ad(request: Request, arm: str = "", id: str = "") -> HTMLResponse:
        name = arm or usual

        def render(admitted: bool) -> str:
            return page.render_ad(
                ad_report(books.get(name), name, settings, id) if admitted else None, arms
            )

        return answer(request, render, name)

    return routes
