"""`DELETE /users/{id}`."""

import threading
import time

from fastapi import APIRouter, Depends, Response
from pydantic import BaseModel, Field

from adbandit.core.errors import AdbanditError, Unavailable
from adbandit_services.ranker import answers
from adbandit_services.ranker.routing import PathId, refuse_other_methods, unambiguous
from adbandit_services.ranker.service import Service

_ONE = "/users/{id:anything}"


class Erasure(BaseModel):
    until: float = Field(description="The user's events up to this time are erased.")


def router(service: Service) -> APIRouter:
    routes, turn = APIRouter(tags=["users"], dependencies=[Depends(unambiguous)]), threading.Lock()

    @routes.delete(_ONE, operation_id="forget", status_code=202, response_model=Erasure)
    def forget(id: PathId) -> Response:
        """Forget a user: within a minute their id and contexts are erased. Charges stay.

        The answer is the same whether or not the user is known.
        """
        try:
            billing = service.campaigns.forget(id) if service.campaigns else []
            with turn:
                service.erasures.add([id], now := time.time(), billing)
        except AdbanditError as error:
            return answers.unavailable(Unavailable(str(error))).response()
        return answers.Answer(202, Erasure(until=now).model_dump_json().encode()).response()

    refuse_other_methods(routes, _ONE, ["DELETE"])
    return routes
