"""A marketplace whose sellers have campaigns with daily budgets, and whose traffic has a week."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field, PositiveInt
from scipy.special import expit, logit

from adbandit.campaigns.days import DAY, HOUR
from adbandit.core.arrays import Floats
from adbandit.core.config.base import Duration, Share
from adbandit.core.errors import ConfigError
from adbandit.simulation.data.tables import read_table
from adbandit.simulation.world import START, Sales, Visit, World
from adbandit.simulation.worlds.slates import yardsticks
from adbandit.simulation.worlds.synthetic import SyntheticWorld
from adbandit.simulation.worlds.synthetic_spec import Effect, SyntheticKeys

MONDAY = 1_700_438_400.0
"""The midnight, in UTC, at which a run begins."""
_WEEK = 168
_CURVES = dict.fromkeys(("region_id", "dow", "hour"), pa.int64()) | {"traffic_share": pa.float64()}
_SAMPLE, _FEWEST_CLICKS = 3000, 25
_OWN = 0.4  # of the variance of a product's conversion rate; the rest is its seller's


class BudgetsSpec(SyntheticKeys):
    data: Path | None = Field(default=None, description="Real weekly curves, or their folder.")
    flat: bool = Field(default=False, description="The same traffic at all hours.")
    sellers: PositiveInt = Field(default=40, description="Each has one campaign.")
    budget: float = Field(default=0.5, gt=0, description="Over a seller's spend with no budgets.")
    budget_spread: Effect = Field(default=0.8, description="Of the log of that.")
    target_sellers: Share = Field(default=0.0, description="They have a target return, no budget.")
    target_roas: float = Field(default=4.0, gt=0, description="Their target.")
    cvr: float = Field(default=0.15, gt=0, lt=1, description="Of a typical product.")
    cvr_spread: Effect = Field(default=0.7, description="How much products differ in that.")
    sale_delay: Duration = Field(default=10_800.0, description="The mean; exponential.")

    def build(self, seed: int) -> World:
        if self.ad_lifetime:
            raise ConfigError("the products of a world with budgets have no ad_lifetime")
        return BudgetsWorld(self, seed)


class BudgetsWorld(SyntheticWorld):
    def __init__(self, spec: BudgetsSpec, seed: int) -> None:
        super().__init__(spec, seed)
        self._keys, rng = spec, np.random.default_rng([seed, 3])
        self.curve = np.ones(_WEEK) if spec.flat else _week(spec.data, rng)
        """Each hour's traffic over the mean, from Monday on."""
        sizes = 1 / np.arange(1, spec.sellers + 1) ** 0.5
        self.owners = rng.choice(spec.sellers, spec.ads, p=sizes / sizes.sum())
        self.names = [f"simulated-{seller}" for seller in range(spec.sellers)]
        self.bids = rng.lognormal(0, spec.bid_spread, spec.sellers).round(2).clip(min=0.01)
        shared, own = rng.standard_normal(spec.sellers), rng.standard_normal(spec.ads)
        spread = np.sqrt(1 - _OWN) * shared[self.owners] + np.sqrt(_OWN) * own
        self._cvr = expit(logit(spec.cvr) + spec.cvr_spread * spread)
        self._prices = (rng.lognormal(0, 0.4, spec.ads) * spec.target_roas / spec.cvr).round(2)
        self._targeted = rng.random(spec.sellers) < spec.target_sellers
        sales = self._cvr * self._prices / spec.target_roas
        self._click_values = np.where(self._targeted[self.owners], sales, self.bids[self.owners])
        self.budgets = self._draw_budgets(rng)

    def campaigns(self) -> dict[str, dict[str, Any]]:
        terms = zip(self.bids.tolist(), self.budgets.tolist(), self._targeted, strict=True)
        target = {"target_roas": self._keys.target_roas}
        return {
            name: {"advertiser": name} | (target if aims else {"bid": bid, "daily_budget": budget})
            for name, (bid, budget, aims) in zip(self.names, terms, strict=True)
        }

    def visits(self) -> Iterator[Visit]:
        spec, rng, ads = self._keys, np.random.default_rng([self.seed, 4]), dict[str, Any]()
        hours, traffic = np.arange(_WEEK + 1), np.append(0, self.curve.cumsum())
        for visit in super().visits():
            weeks, within = divmod((visit.time - START) / HOUR, _WEEK)
            visit.time = MONDAY + HOUR * float(weeks * _WEEK + np.interp(within, traffic, hours))
            products, given = self.products(visit), visit.request["candidates"]
            for product, ad in zip(products, given, strict=True):
                if ad["id"] not in ads:
                    ads[ad["id"]] = self._ad(ad, product)
            visit.request["candidates"] = [ads[name] for name in visit.ids]
            values, coins = self._click_values[products], rng.random(len(products))
            delay = rng.exponential(spec.sale_delay)
            visit.sales = Sales(self._cvr[products], coins, self._prices[products], values, delay)
            marks = yardsticks(visit.truth[None], values[None], spec.slots)
            visit.best, visit.oracle, visit.random = next(marks)
            yield visit

    def products(self, visit: Visit) -> list[int]:
        return [int(name.removeprefix("ad-")) for name in visit.ids]

    def _ad(self, ad: dict[str, Any], product: int) -> dict[str, Any]:
        seller = self.names[self.owners[product]]
        own = {"campaign": seller, "value": float(self._prices[product])}
        return {"id": ad["id"], "features": ad["features"] | {"seller": seller}} | own

    def _draw_budgets(self, rng: np.random.Generator) -> Floats:
        """Around a share of what each seller would pay in a day, if none had a budget."""
        spec, (spend, clicks) = self._keys, np.zeros((2, self._keys.sellers))
        for _, visit in zip(range(_SAMPLE), super().visits(), strict=False):
            products = self.products(visit)
            values = visit.truth * self._click_values[products]
            order = np.argsort(-values)
            for ad, rival, seen in zip(order, order[1:], spec.slots, strict=False):
                spend[self.owners[products[ad]]] += values[rival] * seen
                clicks[self.owners[products[ad]]] += visit.truth[ad] * seen
        shares = spec.budget * rng.lognormal(0, spec.budget_spread, spec.sellers)
        prices = np.where(clicks > 0, spend / clicks.clip(min=1e-9), np.inf).clip(max=self.bids)
        budgets = np.maximum(shares * spend * self.rate * DAY / _SAMPLE, _FEWEST_CLICKS * prices)
        return np.asarray(budgets.round(2))


def _week(data: Path | None, rng: np.random.Generator) -> Floats:
    """One region's of the real curves. Without those: quiet nights, and a peak in the evening."""
    if data is None:
        hours = np.arange(_WEEK) % 24 + 0.5
        peaks = 0.8 * np.exp(-(((hours - 12) / 4) ** 2)) + np.exp(-(((hours - 19.5) / 3) ** 2))
        curve = (0.07 + peaks) * np.repeat([1.05, 1.05, 1, 1, 0.95, 0.85, 1.1], 24)
    else:
        table = read_table(data, "traffic_share.csv*", _CURVES)
        regions, days, hours, shares = (table[name].to_numpy() for name in _CURVES)
        own = regions == rng.choice(np.unique(regions))
        curve = np.bincount(((days - 1) * 24 + hours)[own] % _WEEK, shares[own], _WEEK) + 1e-9
    return np.asarray(curve / curve.mean())
