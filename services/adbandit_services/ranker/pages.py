"""The live pages, and their figures as JSON. A page asks for the API key if it lacks it."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel

from adbandit.core.errors import AdbanditError, Problem
from adbandit.evaluation.ads.inspection import ad_report, ad_table, arm_with, knows, matching
from adbandit.evaluation.ads.stats import AdStats
from adbandit.evaluation.experiment.verdict import stale
from adbandit.evaluation.report import Report, page
from adbandit.evaluation.report.ads import AdReport, AdTable
from adbandit_services.access import Access
from adbandit_services.metrics import recorded
from adbandit_services.ranker.service import Service
from adbandit_services.ranker.summary import summarise

F = TypeVar("F", bound=BaseModel)
UNKEPT = {"Cache-Control": "no-store"}
_FRESH_SECONDS = 1.5
_KEPT_PER_READING = 50  # so that a large book is read less often


class _Books:
    """Each arm's, as it was when last asked for."""

    def __init__(self, service: Service) -> None:
        self._registry, self._lock = service.models.registry, threading.Lock()
        self._books: dict[str, tuple[AdStats, float]] = {}

    def __call__(self, arm: str) -> AdStats:
        with self._lock:
            if arm not in self._books or time.monotonic() > self._books[arm][1]:
                began, book = time.monotonic(), AdStats.from_bytes(self._registry.ads(arm))
                kept = max(_FRESH_SECONDS, _KEPT_PER_READING * (time.monotonic() - began))
                self._books[arm] = book, began + kept
            return self._books[arm][0]


def router(service: Service) -> APIRouter:
    routes, books, settings = APIRouter(tags=["operations"]), _Books(service), service.settings
    access, arms = Access(settings), list(settings.arms)

    def answer(
        request: Request, arm: str, figures: Callable[[], F], render: Callable[[F | None], str]
    ) -> Response:
        as_json = request.headers.get("accept", "").startswith("application/json")

        def problem(status: int, kind: str, text: str) -> Response:
            if as_json:
                return JSONResponse({"detail": [Problem(loc=[], msg=text, type=kind)]}, status)
            return HTMLResponse(page.render_problem(text), status, UNKEPT)

        if not access.admits(dict(request.headers.raw)):
            if as_json:
                return problem(401, "unauthorized", "Send `Authorization: Bearer KEY`")
            return HTMLResponse(render(None), headers=UNKEPT)
        if arm and arm not in arms:
            return problem(404, "unknown_arm", f"There is no arm {arm!r}.")
        try:
            found = figures()
        except AdbanditError as error:
            return problem(503, "unavailable", f"The figures cannot be read: {error}")
        if as_json:
            return Response(found.model_dump_json(), 200, UNKEPT, "application/json")
        return HTMLResponse(render(found), headers=UNKEPT)

    def warnings(arm: str) -> list[str]:
        return stale(arm, service.models.figures[arm].get("time"), time.time())

    @routes.get("/", operation_id="dashboard", response_class=HTMLResponse)
    def dashboard(request: Request) -> Response:
        """The live page. Where an API key is set and was not sent, the page asks for it."""

        def render(report: Report | None) -> str:
            return page.render(report, summarise(recorded().collect()) if report else {})

        return answer(request, "", service.report, render)

    @routes.get("/ads", include_in_schema=False)
    def ads(request: Request, arm: str = "", q: str = "") -> Response:
        def figures() -> AdTable:
            name = arm or arm_with(settings, books, lambda book: _likeness(book, q))
            table = ad_table(books(name), name, settings, q, page_number(request))
            if arm and not table.matching:
                table.elsewhere = [other for other in arms if matching(books(other), q)]
            table.warnings = warnings(name)
            return table

        return answer(request, arm, figures, lambda table: page.render_ads(table, q, arm))

    @routes.get("/ad", include_in_schema=False)
    def ad(request: Request, arm: str = "", id: str = "") -> Response:
        def figures() -> AdReport:
            name = arm or arm_with(settings, books, lambda book: knows(book, id))
            report = ad_report(books(name), name, id)
            report.warnings += warnings(name)
            return report

        return answer(request, arm, figures, lambda report: page.render_ad(report, id, arms))

    return routes


def page_number(request: Request) -> int:
    number = request.query_params.get("page", "")
    return int(number) if number.isdecimal() and len(number) < 9 else 0


def _likeness(book: AdStats, query: str) -> int:
    """An ad of that very id comes before those that contain it."""
    return 2 * knows(book, query.strip()) or bool(matching(book, query))
