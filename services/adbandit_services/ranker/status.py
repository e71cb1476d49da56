"""`/status`, `/healthz`, `/readyz` and `/metrics`."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from adbandit.core.errors import Unavailable
from adbandit.core.wire.schema import ArmStatus
from adbandit.evaluation.report import Report
from adbandit_services.metrics import CONTENT_TYPE, exposition
from adbandit_services.ranker import answers
from adbandit_services.ranker.arm_metrics import ArmMetrics
from adbandit_services.ranker.service import Service


class Status(BaseModel):
    """What each arm is serving, and how the arms compare."""

    arms: dict[str, ArmStatus]
    experiment: Report


class Health(BaseModel):
    status: Literal["ok"] = "ok"


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["operations"])

    @routes.get("/status", operation_id="status")
    async def status() -> Status:
        """Each arm's model version and what it has learnt from the event log; the A/B report."""
        return Status(arms=service.ranker.status(), experiment=service.report())

    @routes.get("/healthz", operation_id="healthz", summary="Liveness")
    async def healthz() -> Health:
        """The process answers."""
        return Health()

    @routes.get("/readyz", operation_id="readyz", summary="Readiness", response_model=Health)
    async def readyz() -> Health | Response:
        """The models at hand and any catalogue are loaded. It stays ready while a store is down."""
        try:
            if service.storefront:
                service.storefront.check_ready()
        except Unavailable as error:
            return answers.unavailable(error).response()
        return Health()

    @routes.get("/metrics", operation_id="metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Prometheus metrics, added up over the workers."""
        return Response(exposition(ArmMetrics(service.report())), media_type=CONTENT_TYPE)

    return routes
