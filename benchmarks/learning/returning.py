"""An ad runs at 1%, is away for a month, and returns at 15%."""

from collections.abc import Iterator

import numpy as np

from adbandit import Bandit
from benchmarks.table import Line

_OTHERS = {f"ad-{i}": rate for i, rate in enumerate(np.linspace(0.02, 0.05, 10).tolist())}
_DAY, _STRETCH = 86400.0, 500


def requests_until_it_leads(seed: int, idle: bool = False, **settings: object) -> float:
    """Until it takes most of 500 in a row. If `idle`, the month passes with no traffic at all."""
    now, rng = [1_700_000_000.0], np.random.default_rng(seed)
    bandit = Bandit(seed=seed, clock=lambda: now[0], **settings)

    def play(rates: dict[str, float], step: float, only: str | None = None) -> list[str]:
        shown = []
        for _ in range(_STRETCH):
            now[0] += step
            names = [only] if only and rng.random() < 0.5 else rates
            response = bandit.rank({"candidates": [{"id": name} for name in names]})
            shown.append(name := response.ads[0].id)
            if rng.random() < rates[name]:
                ids = {"request_id": response.request_id, "ad_id": name}
                bandit.feedback(ids | {"event": "click"})
        bandit.update()
        return shown

    for _ in range(20):  # it has requests to itself, so its poor rate is well known
        play(_OTHERS | {"returning": 0.01}, 10, "returning")
    now[0] += 30 * _DAY * idle
    for _ in range(0 if idle else 20):
        play(_OTHERS, 30 * _DAY / 20 / _STRETCH)
    for stretch in range(1, 21):
        if play(_OTHERS | {"returning": 0.15}, 10).count("returning") > _STRETCH / 2:
            return stretch * _STRETCH
    return np.inf


def measure() -> Iterator[Line]:
    found = np.array([requests_until_it_leads(seed) for seed in range(10)])
    yield Line(
        "seeds of 10 in which it leads within 10,000 requests", np.isfinite(found).sum(), least=8
    )
    yield Line("requests until then, median", float(np.median(found)))
