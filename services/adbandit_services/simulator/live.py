"""A running ranker as an agent, with the world's time kept to the wall clock."""

import logging
import math
import os
import time
from collections.abc import Callable
from typing import Any

import httpx

from adbandit.client.clients import FALLBACK_ARM, Client
from adbandit.core.errors import Unavailable
from adbandit.core.wire.schema import RankResponse
from adbandit.simulation.world import World
from adbandit_services.simulator.budgets import LiveCampaigns

logger = logging.getLogger(__name__)
_CATCH_UP = 0.5  # seconds of lag that are made up for; more would come as a burst
_STARTING = "it listens, but does not answer yet; its first start after an install compiles"


def wait_until_ready(client: Client, patience: float, check: Callable[[], None]) -> None:
    """`patience` is for a ranker that cannot be reached. One that holds its port is starting."""
    deadline, said = time.monotonic() + patience, set()
    while True:
        check()
        try:
            client.status()
            return
        except Unavailable as error:
            reason = str(error)
            if isinstance(error.__cause__, httpx.ReadTimeout):
                deadline, reason = time.monotonic() + patience, _STARTING
            elif time.monotonic() > deadline:
                raise Unavailable(f"gave up after {patience:.0f} seconds: {error}") from None
            if reason not in said:
                logger.warning("waiting for the ranker (%s)", reason)
                said.add(reason)
        time.sleep(0.25)


class LiveAgent:
    """At another `rate` than its own, the whole world runs faster or slower, delays included."""

    def __init__(
        self, client: Client, world: World, rate: float, seconds: float = math.inf
    ) -> None:
        """`seconds` is how long the run is meant to last."""
        self.campaigns = LiveCampaigns(client, rate / world.rate, seconds)
        self.put_campaign = self.campaigns.put
        self._client, self._world = client, world
        self._stretch = world.rate / rate
        self._origin: float | None = None
        self._run = os.urandom(6).hex()  # or a second run's requests would count as retries
        self.paced = True

    def rank(self, body: dict[str, Any]) -> RankResponse:
        self._wait()
        return self._client.rank(body | {"request_id": f"{self._run}-{body['request_id']}"})

    def feedback(self, body: list[dict[str, Any]]) -> None:
        self._wait()
        if body[0]["request_id"].startswith(FALLBACK_ARM):
            return
        try:
            self._client.feedback(body)
        except Unavailable as error:
            if not self.paced:
                raise
            logger.warning("%s", error)

    def update(self) -> None:
        """The trainer does that."""

    def _wait(self) -> None:
        now, offset = time.monotonic(), self._world.now * self._stretch
        earliest = now - offset - _CATCH_UP
        self._origin = now - offset if self._origin is None else max(self._origin, earliest)
        if self.paced and (early := self._origin + offset - now) > 0:
            time.sleep(early)
