"""Running a call on the campaigns' accounts, for their routes and pages, and the catalogue's."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from adbandit.campaigns.schema import LARGEST_BODY
from adbandit.core.config.service import NO_DATABASE
from adbandit.core.errors import AdbanditError, ConfigError, InvalidRequest, NotFound, Unavailable
from adbandit_services.ranker import answers
from adbandit_services.ranker.answers import Answer
from adbandit_services.ranker.bodies import Bodies
from adbandit_services.ranker.service import Service

if TYPE_CHECKING:
    from adbandit.campaigns.accounts import Accounts

logger = logging.getLogger(__name__)


class CampaignCalls:
    def __init__(
        self,
        service: Service,
        largest: int = LARGEST_BODY,
        source: str = "the limit for a campaign",
    ) -> None:
        self._campaigns, self._storefront = service.campaigns, service.storefront
        self._bodies = Bodies(largest, source)

    def accounts(self) -> "Accounts":
        if self._campaigns is None:
            raise ConfigError(NO_DATABASE)
        return self._campaigns.accounts()

    def read(self, work: Callable[["Accounts"], str | bytes]) -> Response:
        """`work` gives JSON."""
        try:
            made = work(self.accounts())
        except Exception as error:
            return refusal(error).response()
        return Response(made, media_type="application/json")

    async def write(
        self, request: Request, work: Callable[["Accounts", bytes], BaseModel]
    ) -> Response:
        """`work` gets the request's body."""
        try:
            length = dict(request.headers.raw).get(b"content-length")
            body = await self._bodies.read(request.receive, length)
        except (AdbanditError, TimeoutError, ClientDisconnect) as error:
            return refusal(error).response()

        def written(accounts: "Accounts") -> str:
            report = work(accounts, body)
            assert self._campaigns and self._storefront
            self._campaigns.poller.poll()
            self._storefront.poller.poll()
            return report.model_dump_json()

        try:
            return await run_in_threadpool(self.read, written)
        finally:
            self._bodies.release(body)


def refusal(error: Exception) -> Answer:
    match error:
        case InvalidRequest():
            return answers.invalid(error)
        case NotFound():
            return answers.error(404, ["path", "id"], "not_found", str(error))
        case ConfigError():
            return answers.no_database(error)
        case AdbanditError():  # also a database that a newer release has migrated
            return answers.unavailable(Unavailable(str(error)))
        case TimeoutError() | ClientDisconnect():
            return answers.TOO_SLOW
    logger.error("a request failed", exc_info=error)
    return answers.FAILED
