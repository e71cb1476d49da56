"""The live page, `/status`, `/healthz`, `/readyz` and `/metrics`."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from pydantic import BaseModel

from adbandit.report import Report, page
from adbandit.schema import ArmStatus
from adbandit_services.access import ApiKey
from adbandit_services.metrics import CONTENT_TYPE, exposition, recorded
from adbandit_services.ranker.arm_metrics import ArmMetrics
from adbandit_services.ranker.service import Service
from adbandit_services.ranker.summary import summarise


class Status(BaseModel):
    """What each arm is serving, and how the arms compare."""

    arms: dict[str, ArmStatus]
    experiment: Report


class Health(BaseModel):
    status: Literal["ok"] = "ok"


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["operations"])
    key = ApiKey(service.settings.api_key)

    @routes.get("/", operation_id="dashboard", response_class=HTMLResponse)
    def dashboard(request: Request) -> HTMLResponse:
        """The live page. Where an API key is set and was not sent, the page asks for it."""
        sent = (request.headers.get(name, "") for name in ("authorization", "x-api-key"))
        if key.admits(*(value.encode("latin-1") for value in sent)):
            html = page.render(service.report(), summarise(recorded().collect()))
        else:
            html = page.render(None, {})
        return HTMLResponse(html, headers={"Cache-Control": "no-store"})

    @routes.get("/status", operation_id="status")
    async def status() -> Status:
        """Each arm's model version and what it has learnt from the event log; the A/B report."""
        return Status(arms=service.ranker.status(), experiment=service.report())

    @routes.get("/healthz", operation_id="healthz", summary="Liveness")
    async def healthz() -> Health:
        """The process answers."""
        return Health()

    @routes.get("/readyz", operation_id="readyz", summary="Readiness")
    async def readyz() -> Health:
        """The models at hand are loaded. A ranker stays ready while Kafka or Redis is down."""
        return Health()

    @routes.get("/metrics", operation_id="metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Prometheus metrics, added up over the workers."""
        return Response(exposition(ArmMetrics(service.report())), media_type=CONTENT_TYPE)

    return routes
