"""100 of 3,000 ads a request, 12 context and 8 ad features, changing bids, three slots."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from adbandit.core.config import Settings, make_settings
from adbandit.model.features import Example

HIDDEN = [400, 300, 200, 100]
_CONTEXT_VALUES = [2, 3, 5, 7, 12, 24, 40, 100, 300]
_AD_VALUES = [3, 6, 20, 50, 200, 600]


def settings(policy: str = "ucb", **top: object) -> Settings:
    return make_settings({"arms": {"default": {"hidden": HIDDEN, "policy": policy}}, **top})


class Workload:
    def __init__(self, seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)
        catalogue = np.random.default_rng(0)
        self._ads = [self._features("a", _AD_VALUES, 2, catalogue) for _ in range(3000)]
        self._serial = seed * 10**9

    def request(self, size: int = 100, unseen: bool = False) -> dict[str, Any]:
        rng = self.rng
        picks = rng.permutation(max(size, len(self._ads)))[:size].tolist()
        candidates = [
            {"id": f"ad-{pick}", "bid": bid, "features": self._ads[pick % len(self._ads)]}
            for pick, bid in zip(picks, rng.uniform(0.2, 2, size).round(3), strict=True)
        ]
        self._serial += 1
        for candidate in candidates if unseen else ():
            candidate["id"] += f"-{self._serial}"
            candidate["features"] = self._features("a", _AD_VALUES, 2, rng)
        return {
            "request_id": f"r{self._serial}",
            "user_id": f"u{rng.integers(10**6)}",
            "k": 3,
            "context": self._features("c", _CONTEXT_VALUES, 3, rng),
            "candidates": candidates,
        }

    def bodies(self, count: int, size: int = 100, unseen: bool = False) -> list[bytes]:
        return [json.dumps(self.request(size, unseen)).encode() for _ in range(count)]

    def clicked(self, context: dict[str, Any], ad: dict[str, Any]) -> bool:
        return bool(self.rng.random() < self.rate(context, ad))

    @staticmethod
    def rate(context: dict[str, Any], ad: dict[str, Any]) -> float:
        """One product of two context features, for which a few of the network's units suffice."""
        match = (context["c0"] == "v0") == (context["c1"] == "v0")
        return (0.08 if match else 0.02) * (1 + (ad["a0"] == "v1"))

    def examples(self, count: int) -> Iterator[Example]:
        for pick in self.rng.integers(len(self._ads), size=count).tolist():
            context, ad = self._features("c", _CONTEXT_VALUES, 3, self.rng), self._ads[pick]
            yield Example(context, f"ad-{pick}", ad, self.clicked(context, ad))

    @staticmethod
    def _features(
        prefix: str, sizes: list[int], numbers: int, rng: np.random.Generator
    ) -> dict[str, Any]:
        values: list[Any] = [f"v{value}" for value in rng.integers(sizes).tolist()]
        values += rng.lognormal(2, 1, numbers).round(2).tolist()
        return {f"{prefix}{i}": value for i, value in enumerate(values)}


class HardWorkload(Workload):
    """The same requests, under a truth that no wide weight can learn."""

    @staticmethod
    def rate(context: dict[str, Any], ad: dict[str, Any]) -> float:
        """Each term is a product of two context features, which counts for only some ads."""
        c, a = ([_sign(value) for value in side.values()] for side in (context, ad))
        terms = c[0] * c[1] * (1 + a[0]) + c[2] * c[9] * (1 + a[1]) + c[10] * c[11] * (1 + a[6])
        return 1 / (1 + math.exp(2.2 - 0.6 * terms))


def _sign(value: str | float) -> float:
    return (-1) ** int(value[1:]) if isinstance(value, str) else math.tanh(math.log1p(value) - 2.2)
