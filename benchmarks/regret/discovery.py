"""The good new ads that an agent finds, beside those that its greedy twin does."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from adbandit.simulation.discovery import GoodAd

Runs = Mapping[str, Mapping[str, Sequence[Mapping[str, Any]]]]
"""By world, then agent, then seed."""


def _good_ads(runs: Runs, worlds: Sequence[str], twins: tuple[str, str]) -> list[list[GoodAd]]:
    """Of the seeds that both twins played, so that both are judged on the same ads."""
    pairs = [pair for w in worlds for pair in zip(*(runs[w][a] for a in twins), strict=False)]
    return [[GoodAd(*ad) for pair in pairs for ad in pair[i]["good_new_ads"]] for i in (0, 1)]


def never_found(runs: Runs, worlds: Sequence[str], twins: tuple[str, str]) -> list[int]:
    return [sum(not ad.found for ad in ads) for ads in _good_ads(runs, worlds, twins)]


def table(runs: Runs, twins: tuple[str, str]) -> Iterator[str]:
    """Counts are pooled over seeds, since one run may have only a few good new ads."""
    if not (worlds := [world for world in runs if _good_ads(runs, [world], twins)[0]]):
        return
    yield "| World | Good new ads | Never found | By greedy | Ratio | Found after | By greedy |"
    yield "|---" * 7 + "|"
    for name, pooled in {**{world: [world] for world in worlds}, "all": worlds}.items():
        good = _good_ads(runs, pooled, twins)
        count, (ours, twin) = len(good[0]), never_found(runs, pooled, twins)
        shares = [f"{missed} ({missed / count:.0%})" for missed in (ours, twin)]
        waits = [f"{np.median([ad.wait for ad in ads]):,.0f}" for ads in good]
        cells = [name, str(count), *shares, f"{ours / twin:.2f}" if twin else "-", *waits]
        yield f"| {' | '.join(cells)} |"
    yield ""
