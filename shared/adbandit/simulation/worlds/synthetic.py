"""An invented market, which needs no download. Requests are drawn in blocks, for speed."""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
from scipy.special import expit

from adbandit.core.arrays import Floats, Ints
from adbandit.simulation.world import START, Labelled, Visit, World
from adbandit.simulation.worlds.slates import level, offer, yardsticks
from adbandit.simulation.worlds.synthetic_spec import SyntheticKeys
from adbandit.simulation.worlds.traits import MAIN, TASTE, TWIST, WIDTH, Group, Population

BLOCK = 100  # ads launch, end and drift between blocks


class SyntheticSpec(SyntheticKeys):
    def build(self, seed: int) -> World:
        return SyntheticWorld(self, seed)


class Market:
    """The live ads. A new ad takes the place of one that ends."""

    def __init__(
        self, spec: SyntheticKeys, makers: Population, size: int, rng: np.random.Generator
    ) -> None:
        self._spec, self._makers, self._rng = spec, makers, rng
        self._serial = count()
        self.candidates = np.empty(size, object)
        self.ids = np.empty(size, object)
        self.traits = np.zeros((size, WIDTH))
        self.bids, self.born, self.wander, self.phase = np.zeros((4, size))
        self._launch(np.arange(size), -np.inf)

    def advance(self, now: float, elapsed: float) -> None:
        spec, size = self._spec, len(self.ids)
        if spec.drift:  # an Ornstein-Uhlenbeck step, so the spread of quality stays the same
            kept = np.exp(-elapsed / spec.drift_time)
            noise = self._rng.standard_normal(size)
            self.wander = kept * self.wander + np.sqrt(1 - kept**2) * noise
        if spec.ad_lifetime:
            ended = np.flatnonzero(self._rng.exponential(spec.ad_lifetime, size) < elapsed)
            if len(ended):
                self._launch(ended, now)

    def _launch(self, places: Ints, now: float) -> None:
        spec, rng, size = self._spec, self._rng, len(places)
        group = self._makers.draw(size, rng)
        told = spec.explained if spec.ad.relevant else 0.0
        own = rng.standard_normal((size, WIDTH))
        self.traits[places] = np.sqrt(told) * group.traits + np.sqrt(1 - told) * own
        self.bids[places] = np.maximum(rng.lognormal(0, spec.bid_spread, size).round(2), 0.01)
        self.wander[places] = rng.standard_normal(size)
        self.phase[places] = rng.uniform(0, 2 * np.pi, size)
        self.born[places] = now
        for place, features in zip(places.tolist(), group.features, strict=True):
            self.ids[place] = name = f"ad-{next(self._serial)}"
            self.candidates[place] = {
                "id": name,
                "bid": float(self.bids[place]),
                "features": features,
            }


class SyntheticWorld(World):
    def __init__(self, spec: SyntheticKeys, seed: int) -> None:
        super().__init__(spec, seed)
        self.spec = spec
        self.requests = spec.requests or 50_000
        self.visibility = spec.slots
        self.click_window = max(3600.0, 6 * spec.click_delay if spec.late_share else 0)
        rng = np.random.default_rng([seed, 0])
        self._people = Population(spec.context, "user", rng)
        self._makers = Population(spec.ad, "ad", rng)
        self._users = self._draw_users(spec.users, rng)
        # Levels are set on ads like those that will be played: the very same, if none ever ends.
        size = 1000 if spec.ad_lifetime else spec.ads
        market = self._market(size, np.random.default_rng([seed, 1]))
        times = rng.uniform(0, spec.season_period, 2000)
        users = self._draw_users(2000, rng)
        sample = self._logits(users, market, rng.integers(size, size=(2000, 10)), times)
        self._level = level(sample, spec.ctr)
        self._dismiss_level = level(-sample, spec.dismiss_rate) if spec.dismiss_rate else None

    def visits(self) -> Iterator[Visit]:
        rng = np.random.default_rng([self.seed, 1])
        market = self._market(self.spec.ads, rng)
        for first in count(0, BLOCK):
            yield from self._block(first, market, rng)
            market.advance(START + (first + BLOCK) / self.rate, BLOCK / self.rate)

    def holdout(self) -> list[Labelled]:
        later = islice(self.visits(), self.requests, self.requests + self.spec.holdout)
        visits = later if self.spec.holdout else ()
        return [Labelled(visit.request, (visit.coins < visit.truth).tolist()) for visit in visits]

    def _market(self, size: int, rng: np.random.Generator) -> Market:
        return Market(self.spec, self._makers, size, rng)

    def _draw_users(self, size: int, rng: np.random.Generator) -> Group:
        group = self._people.draw(size, rng)
        group.traits[:, MAIN] *= self.spec.context_effect
        group.traits[:, MAIN] += self.spec.user_effect * rng.standard_normal(size)
        return group

    def _visitors(self, rng: np.random.Generator) -> tuple[Group, list[str] | None]:
        if not self.spec.users:
            return self._draw_users(BLOCK, rng), None
        who = (self.spec.users * rng.random(BLOCK) ** 1.5).astype(int).tolist()  # some come often
        users = self._users
        group = Group([users.features[i] for i in who], users.traits[who], users.joint[who])
        return group, [f"user-{i}" for i in who]

    def _logits(self, users: Group, market: Market, offered: Ints, times: Floats) -> Floats:
        """(visitors, their offered ads), about zero."""
        spec, ads = self.spec, market.traits[offered]
        logits = users.traits[:, MAIN, None] + spec.quality * ads[..., MAIN]
        logits += spec.interaction * np.vecdot(users.traits[:, None, TASTE], ads[..., TASTE]) / 2
        logits += spec.nonlinear * np.vecdot(users.joint[:, None], ads[..., TWIST]) / np.sqrt(2)
        logits += spec.drift * market.wander[offered]
        if spec.season:
            angle = 2 * np.pi * times[:, None] / spec.season_period
            logits += spec.season * (np.sin(angle) + np.sin(angle + market.phase[offered]))
        return np.asarray(logits)

    def _block(self, first: int, market: Market, rng: np.random.Generator) -> Iterator[Visit]:
        spec = self.spec
        times = START + np.arange(first, first + BLOCK) / self.rate
        users, names = self._visitors(rng)
        offered = offer(rng, BLOCK, spec.ads, spec.candidates, spec.long_tail)
        logits = self._logits(users, market, offered, times)
        truth, coins = expit(self._level + logits), rng.random(offered.shape)
        delays = rng.exponential(spec.click_delay, BLOCK) * (rng.random(BLOCK) < spec.late_share)
        ages = times[:, None] - market.born[offered]
        dismissals: Any = [None] * BLOCK
        if self._dismiss_level is not None:
            dismissals = expit(self._dismiss_level - logits)
        candidates, ids = market.candidates[offered].tolist(), market.ids[offered].tolist()
        marks = yardsticks(truth, market.bids[offered], spec.slots)
        for i, (time, delay) in enumerate(zip(times.tolist(), delays.tolist(), strict=True)):
            request = {
                "k": len(spec.slots),
                "context": users.features[i],
                "candidates": candidates[i],
            }
            if names:
                request["user_id"] = names[i]
            yield Visit(
                time,
                request,
                ids[i],
                truth[i],
                coins[i],
                *next(marks),
                ages[i] if spec.ad_lifetime else None,
                dismissals[i],
                delay,
            )
