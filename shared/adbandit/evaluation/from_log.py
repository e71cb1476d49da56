"""Off-policy evaluation on the event log's decisions that were logged with all their candidates."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from tempfile import gettempdir
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import ValidationError

from adbandit import events
from adbandit.arrays import Floats
from adbandit.config import Settings
from adbandit.errors import AdbanditError, FormatError
from adbandit.evaluation.estimators import Estimators, Evaluation, Sample
from adbandit.evaluation.scoring import score_logged
from adbandit.evaluation.sequential import BUCKETS
from adbandit.evaluation.target import Target
from adbandit.events import Batch, DecisionEvent
from adbandit.joining import Join
from adbandit.outcomes import Outcomes
from adbandit.ranking.scorer import Scorer, Scores

Reward: TypeAlias = Literal["ctr", "revenue"]


class _Census(NamedTuple):
    """What must be known of the whole log before any impression can be weighed."""

    decisions: int
    random_share: float
    candidate_sample: float
    until: float
    """Later impressions are left out, as their clicks may still come."""
    warnings: list[str]


@dataclass(slots=True)
class _Open:
    """An impression in the click window."""

    time: float
    sample: Sample
    """As if it was clicked."""
    clicks: float = 0
    revenue: float = 0
    held: float = 0


def evaluate_log(
    read: Callable[[], Iterable[Batch]],
    settings: Settings,
    target: Target,
    reward: Reward,
    now: float,
) -> Evaluation:
    """The log is read twice. Memory follows the click window, and not the log's length."""
    census = _count(read(), settings, now)
    reader = _Reader(settings, target, reward, census)
    # The estimates are for each ad that was ranked, whether or not it was confirmed.
    ranked = settings.model_copy(update={"impressions": "ranked"})
    with closing(Join(ranked, None, Path(gettempdir()))) as join:
        for batch in read():
            reader.add(join.consume(batch, now))
            reader.settle(join.clock.dropped_until)
        reader.add(join.pause(math.inf))
    reader.settle(math.inf)
    if not reader.estimators.rows:
        raise AdbanditError(
            f"none of the log's {census.decisions:,} decisions can be used. It takes random "
            "traffic (random_share), or sampled traffic (candidate_sample) that the model has not "
            "learnt; for the latter, try an older --version"
        )
    result = reader.estimators.result(str(target), reward)
    result.warnings += census.warnings
    if reader.held:
        result.warnings.append(f"{reader.held:,} impressions are left out, as feedback had stopped")
    return result


def _count(batches: Iterable[Batch], settings: Settings, now: float) -> _Census:
    kinds, warnings = Counter[str](), []
    until, young = now - settings.trainer.click_window, 0
    for record in (record for batch in batches for record in batch.records):
        with suppress(FormatError):
            if isinstance(event := events.decode(record), DecisionEvent):
                kinds["random" if event.randomized else "sampled" if event.candidates else ""] += 1
                young += bool(event.candidates) and event.time > until
    r, c = settings.random_share, settings.candidate_sample
    random, sampled, total = kinds["random"], kinds["sampled"], kinds.total()
    if not random:
        r, c = 0.0, 1.0
    elif _plausible(random, total, r) and _plausible(sampled, total - random, c):
        pass
    elif sampled == total - random:
        c = 1.0
    else:
        c = 0.0
        warnings.append(
            "the log was written with another random_share or candidate_sample than these "
            "settings have, so only its random traffic is used"
        )
    if young > (random + sampled) / 2:
        until = math.inf
        warnings.append(
            "most impressions are still within their click window; clicks yet to come are missed"
        )
    return _Census(total, r, c, until, warnings)


class _Reader:
    def __init__(self, settings: Settings, target: Target, reward: Reward, census: _Census) -> None:
        self._settings, self._target, self._reward, self._census = settings, target, reward, census
        self._open: dict[int, _Open] = {}
        self.estimators, self.held = Estimators(), 0

    def add(self, batches: Iterable[Outcomes]) -> None:
        for rows in batches:
            offered = np.fromiter(map(bool, rows.offers), bool) & (rows.ranked > 0)
            for i in np.flatnonzero(offered & (rows.time <= self._census.until)).tolist():
                with suppress(ValidationError, ValueError):  # not written by a ranker
                    if sample := self._weighed(rows, i):
                        self._open[rows.key.item(i)] = _Open(rows.time.item(i), sample)
            columns = rows.key, rows.clicks, rows.revenue, rows.shown * ~rows.trusted
            for key, clicks, revenue, held in zip(*(c.tolist() for c in columns), strict=True):
                if one := self._open.get(key):
                    one.clicks, one.revenue = one.clicks + clicks, one.revenue + revenue
                    one.held += held

    def settle(self, until: float) -> None:
        """Nothing more can become known of the impressions from before this time."""
        keys = list(takewhile(lambda key: self._open[key].time < until, self._open))
        self.estimators.add(list(self._final(map(self._open.pop, keys))))

    def _final(self, impressions: Iterable[_Open]) -> Iterator[Sample]:
        for one in impressions:
            if one.held:
                self.held += 1
                continue
            logged = one.revenue if self._reward == "revenue" else one.clicks
            yield one.sample._replace(logged=logged, reward=one.sample.reward * one.clicks)

    def _weighed(self, rows: Outcomes, i: int) -> Sample | None:
        """With its chance of being both chosen and logged with its candidates."""
        r, c, snapshot = (
            self._census.random_share,
            self._census.candidate_sample,
            self._target.snapshot,
        )
        uniform = 1 / len(rows.offers[i])
        # Whose traffic a version has learnt is not recorded, so only its date can clear it.
        unlearnt = snapshot is None or rows.time[i] > snapshot.created
        if c and (unlearnt or not self._target.needs_model):
            # Random requests are all kept, and the share c of the others.
            sample = self._sample(rows, i)
            mixed = (c * sample.propensity + (1 - c) * r * uniform) / (c + (1 - c) * r)
            return sample._replace(
                propensity=mixed, modelled=sample.modelled if unlearnt else math.nan
            )
        return self._sample(rows, i)._replace(propensity=uniform) if rows.randomized[i] else None

    def _sample(self, rows: Outcomes, i: int) -> Sample:
        candidates, slot, propensity = rows.offers[i], rows.slot.item(i), rows.propensity.item(i)
        shown = [candidate.id for candidate in candidates].index(rows.ad_id[i])
        bids = np.array([candidate.bid for candidate in candidates])
        if not 0 < propensity <= 1:
            raise ValueError("no propensity")

        def score(scorer: Scorer, position: int, heads: bool) -> Scores:
            return score_logged(scorer, rows.context[i], candidates, position, heads)

        chances, top, there = self._target.choose(score, bids, slot)
        worth = np.ones_like(bids)
        if self._reward == "revenue":
            worth = _prices(bids, worth if top is None else top, slot, self._settings.reserve_price)
        unit, uniform = rows.user.item(i) % BUCKETS, rows.randomized.item(i) * len(candidates)
        sample = Sample(unit, propensity, chances[shown], uniform, 1.0, worth[shown])
        if there is None:
            return sample
        return sample._replace(
            modelled=there[shown] * worth[shown], expected=chances @ (there * worth)
        )


def _prices(bids: Floats, ctr: Floats, position: int, reserve: float) -> Floats:
    """What each ad would pay in `position`, with the most valuable of the others above it."""
    values = bids * ctr
    best = np.append(np.sort(values)[::-1], 0.0)
    rivals = np.where(values >= best[position], best[position + 1], best[position])
    prices: Floats = np.minimum(np.maximum(rivals / ctr, reserve), bids)
    return prices


def _plausible(count: int, total: int, share: float) -> bool:
    return abs(count - total * share) <= 4 * math.sqrt(total * share * (1 - share))
