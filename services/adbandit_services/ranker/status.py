"""`/status`, `/healthz`, `/readyz` and `/metrics`."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from adbandit.core.wire.schema import ArmStatus
from adbandit.evaluation.report import Report
from adbandit_services.metrics import CONTENT_TYPE, exposition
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

    @routes.get("/readyz", operation_id="readyz", summary="Readiness")
    async def readyz() -> Health:
        """The models at hand are loaded. A ranker stays ready while Kafka or Redis is down."""
        return Health()

    @routes.get("/metrics", operation_id="metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Prometheus metrics, added up over the workers."""
        return Response(exposition(ArmMetrics(service.report())), media_type=CONTENT_TYPE)

    return routes
