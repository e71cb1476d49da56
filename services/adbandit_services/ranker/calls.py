"""The calls that traffic makes: body bytes in, answer out."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial

from adbandit.campaigns.storefront.reports import beacon_event, shop_events
from adbandit.core import events
from adbandit.core.config.service import NO_DATABASE
from adbandit.core.errors import ConfigError, Unavailable
from adbandit.core.events import FeedbackEvent, Message
from adbandit.ranking.ranker import Ranked
from adbandit_services.ranker import metrics
from adbandit_services.ranker.answers import Answer
from adbandit_services.ranker.load_shedding import LoadShedder
from adbandit_services.ranker.service import Service

_STORE_SECONDS = 10
_MOST_TRACKED = 100_000


class Calls:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._shedder = LoadShedder(service.settings.limits.queue_time)
        self._slates = {arm: metrics.SLATES.labels(arm) for arm in service.settings.arms}
        self._bidder = service.campaigns.bidder if service.campaigns else None
        self._tracked: set[int] = set()

    async def rank(self, body: bytes) -> Answer:
        return Answer(200, await self._shedder.run(self._rank, body))

    def rank_soon(self, body: bytes, finish: Callable[[bytes | Exception], None]) -> None:
        """For a small body."""
        self._shedder.small.put(self._rank, body, finish)

    async def feedback(self, body: bytes) -> Answer:
        return await self._store(await self._shedder.run(self._service.ranker.feedback, body))

    async def orders(self, body: bytes) -> Answer:
        return await self._store(await self._shedder.run(self._service.ranker.orders, body))

    async def auctions(self, body: bytes) -> Answer:
        if self._service.storefront is None:
            raise ConfigError(NO_DATABASE)
        run = partial(self._service.storefront.auctioneer().run, log=self._log_listings)
        return Answer(201, await self._shedder.run(run, body))

    async def shop_events(self, body: bytes) -> Answer:
        await self._store(await self._shedder.run(self._shop_events, body))
        return Answer(204, b"")

    async def track(self, body: bytes) -> Answer:
        event = await self._shedder.run(self._beacon, body)
        # A replay would count for nothing, but anyone could fill the disk with them.
        if (seen := hash((event.token, event.event))) not in self._tracked:
            await self._store([events.encode(event)])
            if len(self._tracked) >= _MOST_TRACKED:
                self._tracked.clear()
            self._tracked.add(seen)
        return Answer(202, b'{"accepted":1}')

    async def _store(self, messages: Sequence[Message]) -> Answer:
        try:
            stored = self._service.recorder.feedback(messages)
            await asyncio.wait_for(asyncio.wrap_future(stored), _STORE_SECONDS)
        except TimeoutError:
            raise Unavailable("the disk is too slow") from None
        return Answer(202, b'{"accepted":%d}' % len(messages))

    def _shop_events(self, body: bytes) -> list[Message]:
        return list(map(events.encode, shop_events(body, self._bidder, time.time())))

    def _beacon(self, body: bytes) -> FeedbackEvent:
        window = self._service.settings.trainer.click_window
        return beacon_event(body, self._bidder, time.time(), window)

    def _log(self, arm: str, message: Message | None) -> None:
        if message:
            self._service.recorder.decision(message)
            self._slates[arm].inc()

    def _log_listings(self, ranked: Ranked) -> None:
        self._log(ranked.response.arm, ranked.message)

    def _rank(self, body: bytes) -> bytes:
        decided = self._service.ranker.decide(body)
        self._log(decided.event.arm, decided.message)
        return decided.response_json()
