"""`/rank` and `/feedback`: body bytes in, answer out."""

import asyncio

from adbandit.core.errors import Unavailable
from adbandit_services.ranker import metrics
from adbandit_services.ranker.answers import Answer
from adbandit_services.ranker.load_shedding import LoadShedder
from adbandit_services.ranker.service import Service

_STORE_SECONDS = 10


class Calls:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._shedder = LoadShedder(service.settings.limits.queue_time)
        self._slates = {arm: metrics.SLATES.labels(arm) for arm in service.settings.arms}

    async def rank(self, body: bytes) -> Answer:
        return Answer(200, await self._shedder.run(self._rank, body))

    async def feedback(self, body: bytes) -> Answer:
        messages = await self._shedder.run(self._service.ranker.feedback, body)
        try:
            stored = self._service.recorder.feedback(messages)
            await asyncio.wait_for(asyncio.wrap_future(stored), _STORE_SECONDS)
        except TimeoutError:
            raise Unavailable("the disk is too slow") from None
        return Answer(202, b'{"accepted":%d}' % len(messages))

    def _rank(self, body: bytes) -> bytes:
        response, message = self._service.ranker.rank(body)
        if message:
            self._service.recorder.decision(message)
            self._slates[response.arm].inc()
        # In a string the quotes would be escaped, so these match nothing but the fields.
        answer = response.model_dump_json().encode().replace(b',"explanation":null', b"")
        return answer.replace(b',"campaign":null,"token":null', b"")
