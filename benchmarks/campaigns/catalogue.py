"""A made-up shop of any size, with a long tail of words and of categories."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from adbandit.campaigns.accounts import Accounts
from adbandit.campaigns.days import Calendar
from adbandit.campaigns.schema import CampaignFields
from adbandit.campaigns.store.changes import write_campaign
from adbandit.campaigns.store.database import Database
from adbandit.campaigns.storefront.products import Product, stored
from adbandit.core.config import make_settings
from adbandit.model.features import Example
from benchmarks.speed.workload import Workload

_WORDS, _LEAVES, _DEPARTMENTS, _PRODUCTS_A_CAMPAIGN = 50_000, 2000, 30, 10
_FEATURE_VALUES = [3, 6, 20, 600]


class Catalogue:
    """Each product has a department and a category, five words and a code, and four features.

    All are promoted, ten by each campaign, and a fifth of the campaigns have three keywords.
    """

    def __init__(self, size: int) -> None:
        self.size, self.rng = size, (rng := np.random.default_rng(0))
        self._words, self._leaves = _zipf(rng, _WORDS, (size, 5)), _zipf(rng, _LEAVES, size)
        self._features = rng.integers(_FEATURE_VALUES, size=(size, len(_FEATURE_VALUES)))
        self._prices = rng.lognormal(3, 1, size).round(2)

    def product(self, i: int) -> dict[str, Any]:
        leaf, features = self._leaves.item(i), enumerate(self._features[i].tolist())
        return {
            "id": f"product-{i}",
            "title": " ".join(f"Word{word}" for word in self._words[i].tolist()) + f" X{i}",
            "price": self._prices.item(i),
            "categories": [f"department{leaf % _DEPARTMENTS}", f"category{leaf}"],
            "features": {f"a{name}": f"v{value}" for name, value in features},
        }

    def candidate(self, i: int) -> dict[str, Any]:
        """The same product, as a request to `/rank` would describe it."""
        ad = stored(Product(**self.product(i)), _LIMITS).ad
        return dict(msgspec.json.decode(ad + b"}"))

    def auction(self, kind: str) -> dict[str, Any]:
        """For a category of a random product, or for one to three words of its title."""
        rng, product = self.rng, self.product(int(self.rng.integers(self.size)))
        auction = {"type": "listings", "slots": 3, "opaqueUserId": f"u{rng.integers(10**6)}"}
        auction |= {"page": {"type": kind}, "geoTargeting": {"location": f"l{rng.integers(50)}"}}
        if kind == "category":
            return auction | {"category": {"id": product["categories"][rng.random() < 0.8]}}
        return auction | {"searchQuery": " ".join(product["title"].split()[: rng.integers(1, 4)])}

    def context(self) -> dict[str, Any]:
        """Like an auction's."""
        auction = self.auction(kind := ["category", "search"][self.rng.integers(2)])
        context = {"page": kind, "location": auction["geoTargeting"]["location"]}
        if kind == "category":
            return context | {"categories": [auction["category"]["id"]]}
        return context | {"query": auction["searchQuery"].lower().split()}

    def write(self, folder: Path) -> None:
        config, calendar, rng = make_settings({"data_dir": folder}), Calendar("UTC"), self.rng
        with closing(Database.open(config)) as database:
            products = (stored(Product(**self.product(i)), _LIMITS) for i in range(self.size))
            Accounts(database, config).store_products(products)
            with database.transaction(write=True) as db:
                for i, own in enumerate(
                    rng.permutation(self.size).reshape(-1, _PRODUCTS_A_CAMPAIGN)
                ):
                    keywords = [f"word{a} word{b}" for a, b in self._words[own[:3], :2].tolist()]
                    fields = CampaignFields(
                        advertiser=f"seller-{i // 2}",
                        bid=round(rng.uniform(0.2, 2), 3),
                        daily_budget=500,
                        products=[f"product-{number}" for number in own.tolist()],
                        keywords=None if i % 5 else keywords,
                    )
                    write_campaign(db, f"c-{i}", fields, calendar, time.time(), 0)


class Shoppers(Workload):
    """What the shop's model is trained on."""

    def examples(self, count: int) -> Iterator[Example]:
        catalogue = Catalogue(count)
        for i in range(count):
            ad = catalogue.candidate(i)
            clicked = self.rng.random() < 0.03 * (1 + (ad["features"]["a0"] == "v1"))
            yield Example(catalogue.context(), ad["id"], ad["features"], clicked)


_LIMITS = make_settings({}).limits


def _zipf(rng: np.random.Generator, count: int, shape: Any) -> Any:
    weights = 1 / np.arange(1, count + 1)
    return rng.choice(count, shape, p=weights / weights.sum())
