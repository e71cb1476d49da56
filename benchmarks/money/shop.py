"""Set pieces: a `Bandit` is shown one ad at a time, so that only what it learns is measured."""

import heapq
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from adbandit import Bandit
from adbandit.core.wire.schema import RankedAd

DAY = 86400.0
_DEVICES = ("ios", "android", "web")


class Shop:
    def __init__(self, seed: int = 0, **settings: Any) -> None:
        self.now, self.rng = 1_700_000_000.0, np.random.default_rng(seed)
        self.bandit = Bandit(seed=seed, clock=lambda: self.now, random_share=0, **settings)
        self._numbers, self._pending = count(), list[tuple[float, int, dict[str, Any]]]()

    def show(
        self, ad: str, user: str | None = None, device: str = "", **terms: Any
    ) -> dict[str, Any]:
        """Returns the impression's ids."""
        number = next(self._numbers)
        body = self._request(ad, device or _DEVICES[number % 7 % 3], terms)
        self.bandit.rank(body | {"request_id": f"r{number}", "user_id": user})
        return {"request_id": f"r{number}", "ad_id": ad}

    def send(self, ids: dict[str, Any], event: str, after: float = 0, **more: Any) -> None:
        if after:
            due = self.now + after, next(self._numbers), ids | {"event": event} | more
            heapq.heappush(self._pending, due)
        else:
            self.bandit.feedback(ids | {"event": event} | more)

    def wait(self, seconds: float, lose: bool = False) -> None:
        until = self.now + seconds
        while self._pending and self._pending[0][0] <= until:
            self.now, _, event = heapq.heappop(self._pending)
            if not lose:
                self.bandit.feedback(event)
        self.now = until

    def honest(self, rates: dict[str, float], rounds: int, step: float = 1.0) -> None:
        """Each ad gets its share of clicks, to the nearest one, from users who come once."""
        phases = dict(zip(rates, self.rng.random(len(rates)), strict=True))
        for turn in range(rounds):
            for ad, rate in rates.items():
                ids = self.show(ad, f"u{self.rng.integers(10**9)}")
                if (phases[ad] + turn * rate) % 1 < rate:
                    self.send(ids, "click")
                self.wait(step)
            if (turn + 1) % max(2000 // len(rates), 1) == 0:
                self.bandit.update()
        self.bandit.update()

    def look(self, ad: str, **terms: Any) -> RankedAd:
        """With its rates averaged over the devices."""
        asked = (self._request(ad, device, terms) | {"shadow": True} for device in _DEVICES)
        seen = [self.bandit.rank(body).ads[0] for body in asked]
        rates = {name: np.mean([vars(one)[name] or 0 for one in seen]) for name in ("ctr", "cvr")}
        return seen[0].model_copy(update=rates)

    def _request(self, ad: str, device: str, terms: dict[str, Any]) -> dict[str, Any]:
        features = {"shelf": f"s{sum(ad.encode()) % 3}"}
        return {
            "context": {"device": device},
            "candidates": [{"id": ad, "features": features} | terms],
        }


def late_sales(
    shop: Shop, days: int, clicks_a_day: int, delay: Callable[[], float] | None = None
) -> tuple[float, float]:
    """Two ads launch every other day. Predicted over true cvr: of all, and of the young ones."""
    rates, born = dict[str, float](), dict[str, int]()
    for day in range(days):
        for name in (f"ad-{day}-{i}" for i in range(2 if day % 2 == 0 else 0)):
            rates[name], born[name] = shop.rng.uniform(0.1, 0.3), day
        for number, ad in enumerate(shop.rng.choice(list(rates), clicks_a_day).tolist(), 1):
            shop.send(ids := shop.show(ad, bid_per="conversion"), "click")
            if shop.rng.random() < rates[ad]:
                shop.send(ids, "conversion", delay() if delay else shop.rng.exponential(DAY))
            shop.wait(DAY / clicks_a_day)
            if number % (clicks_a_day // 4) == 0:
                shop.bandit.update()

    def ratio(ads: list[str]) -> float:
        predicted = sum(shop.look(ad, bid_per="conversion").cvr or 0 for ad in ads)
        return predicted / sum(rates[ad] for ad in ads)

    return ratio(list(rates)), ratio([ad for ad in rates if days - born[ad] < 7])


def one_user(shop: Shop, rate: float, clicks: bool, requests: int) -> float:
    """The ctr of an ad with 20 clicks after one user's requests, over that before."""
    shop.honest({"target": rate, "b": 2 * rate, "c": rate / 2}, round(20 / rate))
    before = shop.look("target").ctr
    for number in range(requests):
        ids = shop.show("target", "bot")
        if clicks:
            shop.send(ids, "click")
        other = shop.show("b")  # or the silence alone would be taken for an outage
        if number * 2 * rate % 1 < 2 * rate:
            shop.send(other, "click")
        if number % 100 == 99:
            shop.bandit.update()
        shop.wait(1)
    shop.bandit.update()
    return shop.look("target").ctr / before


def farm(make: Callable[[], Shop], later: int, age: float = 0) -> tuple[float, float]:
    """The target's ctr over that of a run with no farm: under it, and once it is retracted.

    `later` rounds of honest traffic, and `age` seconds, come between the two.
    """
    rates, found = {"target": 0.02, "b": 0.04, "c": 0.03, "d": 0.05}, []
    for size in (0, 300):
        shop = make()
        shop.honest(rates, 1500)
        clicked = [shop.show("target", f"bot-{n}", "ios") for n in range(size)]
        for ids in clicked:
            shop.send(ids, "click")
        shop.bandit.update()
        under = shop.look("target").ctr
        shop.wait(age)
        shop.honest(rates, later)
        for ids in clicked:
            shop.send(ids, "retract")
        shop.bandit.update()
        found.append((under, shop.look("target").ctr))
    return found[1][0] / found[0][0], found[1][1] / found[0][1]
