"""A synthetic world with money in it: advertisers, mixed bids, late sales, clickbait and bots."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field, PositiveInt
from scipy.special import expit, logit

from adbandit.core.arrays import Floats, Ints
from adbandit.core.config.base import Duration, Share
from adbandit.simulation.world import Sales, Visit, World
from adbandit.simulation.worlds.slates import yardsticks
from adbandit.simulation.worlds.synthetic import BLOCK, Market, SyntheticWorld
from adbandit.simulation.worlds.synthetic_spec import Effect, SyntheticKeys
from adbandit.simulation.worlds.traits import MAIN, Population

_BAIT_CLICKS, _BAIT_SALES = 1.0, -2.5  # in log odds
_OWN = 0.4  # of the variance of an ad's conversion rate; the rest is its advertiser's
_BOTS, _FARM_BLOCKS = 20, 100  # users of a farm, and how long it stays with one ad


class MarketplaceSpec(SyntheticKeys):
    advertisers: PositiveInt = Field(default=200, description="A few have most of the ads.")
    long_tail: float = Field(default=1.0, ge=0, le=3, description="The exponent of ads' offers.")
    conversion_bids: Share = Field(default=0.5, description="Of the advertisers.")
    impression_bids: Share = Field(default=0.2, description="Of the other advertisers.")
    cvr: float = Field(default=0.1, gt=0, lt=1, description="Of a typical ad.")
    cvr_spread: Effect = Field(default=0.9, description="How much ads differ in that.")
    sale_delay: Duration = Field(default=86_400.0, description="The mean; exponential.")
    clickbait: Share = Field(default=0.1, description="Advertisers with more clicks, few sales.")
    bots: Share = Field(default=0.01, description="Requests of a farm that clicks one ad.")
    retract_after: Duration = Field(default=21_600.0, description="Until its clicks are retracted.")

    def build(self, seed: int) -> World:
        return MarketplaceWorld(self, seed)


class _Market(Market):
    """Advertisers bid what a typical ad's click is worth, and know their own rates no better."""

    def __init__(
        self, spec: MarketplaceSpec, makers: Population, size: int, rng: np.random.Generator
    ) -> None:
        self._keys, count = spec, spec.advertisers
        self._sizes = (weights := 1 / np.arange(1, count + 1) ** 0.7) / weights.sum()
        self._bait, self._sells = rng.random(count) < spec.clickbait, rng.standard_normal(count)
        others = np.where(rng.random(count) < spec.impression_bids, "impression", "click")
        self._units = np.where(rng.random(count) < spec.conversion_bids, "conversion", others)
        self.cvr, self.values = np.zeros((2, size))
        self.places: dict[str, int] = {}
        super().__init__(spec, makers, size, rng)

    def _launch(self, places: Ints, now: float) -> None:
        for name in self.ids[places].tolist():
            self.places.pop(name, None)
        super()._launch(places, now)
        spec, rng = self._keys, self._rng
        owners = rng.choice(len(self._sizes), len(places), p=self._sizes)
        own = np.sqrt(1 - _OWN) * self._sells[owners] + np.sqrt(_OWN) * rng.standard_normal(
            len(owners)
        )
        bait = self._bait[owners]
        self.cvr[places] = expit(logit(spec.cvr) + spec.cvr_spread * own + _BAIT_SALES * bait)
        self.traits[places, MAIN] += _BAIT_CLICKS / max(spec.quality, 0.1) * bait
        self.values[places] = (self.bids[places] / spec.cvr).round(2)
        sizes = {"click": 1.0, "conversion": 1 / spec.cvr, "impression": spec.ctr}
        for place, owner in zip(places.tolist(), owners.tolist(), strict=True):
            ad, unit, name = self.candidates[place], str(self._units[owner]), f"seller-{owner}"
            ad |= {"bid": ad["bid"] * sizes[unit], "bid_per": unit, "group": name}
            ad["features"]["advertiser"], self.places[ad["id"]] = name, place


class MarketplaceWorld(SyntheticWorld):
    def __init__(self, spec: MarketplaceSpec, seed: int) -> None:
        self._keys = spec
        super().__init__(spec, seed)

    def _market(self, size: int, rng: np.random.Generator) -> Market:
        return _Market(self._keys, self._makers, size, rng)

    def _block(self, first: int, market: Market, rng: np.random.Generator) -> Iterator[Visit]:
        assert isinstance(market, _Market)
        spec = self._keys
        farm = first // (BLOCK * _FARM_BLOCKS)
        target = np.random.default_rng([self.seed, 2, farm]).integers(min(spec.ads, 100))
        for visit in super()._block(first, market, rng):
            if rng.random() < spec.bots:
                yield self._bot(visit, market, int(target), f"bot-{farm}-{rng.integers(_BOTS)}")
                continue
            places = [market.places[name] for name in visit.ids]
            rates, ads = market.cvr[places], visit.request["candidates"]
            units = np.array([ad["bid_per"] for ad in ads])
            per_click = np.select(
                [units == "impression", units == "conversion"], [1 / visit.truth, rates], 1
            )
            expected_values: Floats = np.array([ad["bid"] for ad in ads]) * per_click
            coins, delay = rng.random(len(ads)), rng.exponential(spec.sale_delay)
            visit.sales = Sales(rates, coins, market.values[places], expected_values, delay)
            marks = yardsticks(visit.truth[None], expected_values[None], spec.slots)
            visit.best, visit.oracle, visit.random = next(marks)
            yield visit

    def _bot(self, visit: Visit, market: Market, target: int, user: str) -> Visit:
        """It searches for its ad by name, and always clicks."""
        request = visit.request | {"user_id": user, "candidates": [market.candidates[target]]}
        truth, nothing = np.array([self._keys.ctr]), (0.0, 0.0)
        made = Visit(
            visit.time, request, [market.ids[target]], truth, 0 * truth, 0, nothing, nothing
        )
        made.exposed_after = self._keys.retract_after
        return made
