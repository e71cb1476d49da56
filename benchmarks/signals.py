"""How much of a match, a dot product or a word the default finds: `python -m benchmarks.signals`.

Every request has a new ad, so only its features can tell. The figure is the share of the true
rates' AUC above chance that the model reaches, on further new ads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

from adbandit import Bandit
from adbandit.evaluation.quality import quality
from benchmarks.table import HEADER, Line

_Drawn = tuple[dict[str, Any], dict[str, Any], float]
_WORDS = np.random.default_rng(0).normal(0, 0.6, 60)


def _match(rng: np.random.Generator) -> _Drawn:
    brands = [f"b{number}" for number in rng.integers(10**6, size=6).tolist()]
    liked = rng.random() < 0.3
    return {"history": brands[:5]}, {"brand": brands[0 if liked else 5]}, 1.5 * liked


def _product(rng: np.random.Generator) -> _Drawn:
    taste, look = rng.normal(0, 30, (2, 16)).round(1)
    return {"taste": taste.tolist()}, {"look": look.tolist()}, taste @ look / 3600


def _word(rng: np.random.Generator) -> _Drawn:
    picks = rng.choice(len(_WORDS), 5, replace=False)
    return {}, {"headline": ", ".join(f"Word{n}" for n in picks) + "!"}, _WORDS[picks].sum()


SIGNALS: dict[str, Callable[[np.random.Generator], _Drawn]] = {
    "a match": _match,
    "a dot product": _product,
    "words": _word,
}


def share_of_auc(signal: str, requests: int, **settings: Any) -> float:
    rng, scored = np.random.default_rng(1), []
    bandit = Bandit(random_share=0, features={"text": ["headline"]}, **settings)
    for number in range(requests + requests // 5):
        context, features, effect = SIGNALS[signal](rng)
        ad, rate = {"id": number, "features": features}, float(expit(effect - 2))
        slate = bandit.rank({"context": context, "candidates": [ad], "shadow": number >= requests})
        if number >= requests:
            scored.append((rate, slate.ads[0].ctr))
        elif rng.random() < rate:
            bandit.feedback({"request_id": slate.request_id, "ad_id": number, "event": "click"})
        if number < requests and (number + 1) % (requests // 4) == 0:
            bandit.update()
    truth, predicted = np.array(scored).T
    labels, weights = np.repeat([1, 0], len(truth)), np.append(truth, 1 - truth)
    best, own = (quality(labels, np.tile(p, 2), weights).auc or 0.5 for p in (truth, predicted))
    return (own - 0.5) / (best - 0.5)


if __name__ == "__main__":
    print(
        HEADER, *(Line(name, share_of_auc(name, 20_000), least=0.9) for name in SIGNALS), sep="\n"
    )
