"""The ad server's side of the loop: ask an agent, flip the coins, send the feedback."""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import count, islice
from time import process_time
from typing import Any, NamedTuple, Protocol, get_args

from adbandit.core.config.arm import ModelName
from adbandit.core.errors import ConfigError
from adbandit.core.wire.schema import RankResponse
from adbandit.simulation.discovery import Discovery
from adbandit.simulation.trace import Impression, Recorder, Trace
from adbandit.simulation.world import Labelled, Visit, World


class Agent(Protocol):
    """`Bandit` is one. It learns of a non-click by hearing nothing."""

    def rank(self, body: dict[str, Any], /) -> RankResponse: ...
    def feedback(self, body: list[dict[str, Any]], /) -> object: ...
    def update(self) -> object: ...


class Turn(NamedTuple):
    visit: Visit
    response: RankResponse
    shown: list[Impression]


class Game:
    """One agent in one world. It keeps nothing but the clicks still on their way."""

    def __init__(self, world: World, agent: Agent) -> None:
        self.world, self.agent = world, agent
        self.rank_seconds = self.learn_seconds = 0.0
        self._pending: list[tuple[float, int, list[dict[str, Any]]]] = []
        self._serial = count()
        for name, fields in world.campaigns().items():
            if not hasattr(agent, "put_campaign"):
                models = ", ".join(get_args(ModelName))
                raise ConfigError(f"only the served models can keep budgets: {models}")
            agent.put_campaign(name, fields)

    def turns(self) -> Iterator[Turn]:
        counted = 0
        for number, visit in enumerate(self.world.visits()):
            self.deliver(visit.time)
            self.world.now = visit.time
            if counted == self.world.update_every:
                self.update()
                counted = 0
            response = self._rank(visit, f"r{number}")
            shown = self._show(visit, response, number)
            counted += bool(shown)
            yield Turn(visit, response, shown)

    def deliver(self, until: float = math.inf) -> None:
        while self._pending and self._pending[0][0] <= until:
            self.world.now, _, events = heapq.heappop(self._pending)
            self.agent.feedback(events)

    def update(self) -> None:
        start = process_time()
        self.agent.update()
        self.learn_seconds += process_time() - start

    def _rank(self, visit: Visit, request_id: str) -> RankResponse:
        request = {"request_id": request_id, **visit.request}
        if visit.logged is not None:
            request["shadow"] = True
        start = process_time()
        response = self.agent.rank(request)
        self.rank_seconds += process_time() - start
        if visit.logged is None:
            return response
        # Replay (Li et al. 2011): the event happens only if the agent picks the logged ad.
        if not response.ads or response.ads[0].id != visit.logged:
            return response.model_copy(update={"ads": []})
        only = [request["candidates"][visit.ids.index(visit.logged)]]
        return self.agent.rank(request | {"shadow": False, "candidates": only})

    def _show(self, visit: Visit, response: RankResponse, number: int) -> list[Impression]:
        shown, events = [], []
        for position, ad in enumerate(response.ads):
            i, seen = visit.ids.index(ad.id), self.world.visibility[position]
            truth, coin = float(visit.truth[i]), float(visit.coins[i])
            click = coin < truth * seen
            # Dismissals take the other end of the same coin, so no ad gets both.
            risk = 0.0 if visit.dismissal is None else visit.dismissal[i] * seen
            dismissed = not click and bool(1 - coin < risk)
            bid = visit.request["candidates"][i].get("bid", 1.0)
            age = math.inf if visit.ages is None else visit.ages[i]
            expected_value = bid if visit.sales is None else visit.sales.expected_values[i]
            real = visit.exposed_after is None
            price = (
                ad.price if visit.sales is None or ad.campaign else ad.price * expected_value / bid
            )
            outcome = truth, truth * seen * real, click and real, dismissed, expected_value, price
            shown.append(Impression(number, ad.id, position, age, *outcome, ad.ctr, ad.uncertainty))
            ids = {"request_id": response.request_id, "ad_id": ad.id}
            ids |= {"token": ad.token} if ad.token else {}
            if click or dismissed:
                events.append(ids | {"event": "click" if click else "dismiss"})
            if click and (later := _after_the_click(visit, i)):
                due = visit.time + visit.delay + later[0]
                heapq.heappush(self._pending, (due, next(self._serial), [ids | later[1]]))
        if events:
            heapq.heappush(self._pending, (visit.time + visit.delay, next(self._serial), events))
        return shown


def _after_the_click(visit: Visit, ad: int) -> tuple[float, dict[str, Any]] | None:
    if visit.exposed_after is not None:
        return visit.exposed_after, {"event": "retract"}
    if (sales := visit.sales) and sales.coins[ad] < sales.rates[ad]:
        return sales.delay, {"event": "conversion", "value": float(sales.values[ad])}
    return None


def play(world: World, agent: Agent) -> Trace:
    """Play `world.requests` requests, and record all that was shown."""
    game, recorder, discovery = Game(world, agent), Recorder(), Discovery(world.rate)
    history = predict(agent, world.history)
    for visit, _, shown in islice(game.turns(), world.requests):
        recorder.add(visit, shown)
        discovery.add(visit, [impression.ad for impression in shown])
    if cases := world.holdout():
        game.deliver()
        game.update()
    seconds = game.rank_seconds, game.learn_seconds
    return Trace(*recorder.finish(), *seconds, history, predict(agent, cases), discovery.good_ads())


def predict(agent: Agent, cases: Sequence[Labelled]) -> list[tuple[bool, float]]:
    """(click, predicted ctr) for every candidate, through shadow calls, which teach nothing."""
    pairs: list[tuple[bool, float]] = []
    for case in cases:
        response = agent.rank(
            case.request | {"request_id": "test", "shadow": True, "k": len(case.clicks)}
        )
        ctr = {ad.id: ad.ctr for ad in response.ads}
        predicted = [ctr[candidate["id"]] for candidate in case.request["candidates"]]
        pairs += zip(case.clicks, predicted, strict=True)
    return pairs
