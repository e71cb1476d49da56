"""Off-policy evaluation on the event log's decisions that were logged with all their candidates."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from pydantic import ValidationError

from adbandit.arrays import Floats
from adbandit.config import Settings
from adbandit.errors import AdbanditError
from adbandit.evaluation.estimators import Estimators, Evaluation, Sample
from adbandit.evaluation.scoring import score_logged
from adbandit.evaluation.sequential import BUCKETS, user_hash
from adbandit.evaluation.target import Target
from adbandit.events import DecisionEvent, Event, FeedbackEvent, ServedAd
from adbandit.ranking.scorer import Scorer, Scores

Reward: TypeAlias = Literal["ctr", "revenue"]
_Key: TypeAlias = tuple[str, str]


@dataclass(slots=True)
class _Row:
    time: float
    candidates: int
    unlearnt: bool
    """The target's model cannot have learnt it, had it not been random traffic."""
    sample: Sample
    """As if it was clicked."""
    clicked: bool = False
    prices: dict[str, float | None] = field(default_factory=dict)
    """What the caller charged, by the first feedback of each kind."""


def evaluate_log(
    events: Callable[[], Iterable[Event]],
    settings: Settings,
    target: Target,
    reward: Reward,
    now: float,
) -> Evaluation:
    """`events` is read twice, since a click may lie before its decision."""
    reader = _Reader(settings, target, reward)
    for event in events():
        if isinstance(event, DecisionEvent):
            reader.take_decision(event)
    for event in events():
        if isinstance(event, FeedbackEvent):
            reader.take_feedback(event)
    estimators = Estimators()
    estimators.add(list(reader.samples(now)))
    if not estimators.rows:
        raise AdbanditError(
            f"none of the log's {reader.kinds.total():,} decisions can be used. It takes random "
            "traffic (random_share), or sampled traffic (candidate_sample) that the model has not "
            "learnt; for the latter, try an older --version"
        )
    result = estimators.result(str(target), reward)
    result.warnings += reader.warnings
    return result


class _Reader:
    def __init__(self, settings: Settings, target: Target, reward: Reward) -> None:
        self._settings, self._target, self._reward = settings, target, reward
        self._rows: dict[_Key, _Row] = {}
        self.kinds: Counter[str] = Counter()
        self.warnings: list[str] = []

    def take_decision(self, event: DecisionEvent) -> None:
        kind = "random" if event.randomized else "sampled" if event.candidates else "other"
        self.kinds[kind] += 1
        snapshot = self._target.snapshot
        # Whose traffic a version has learnt is not recorded, so only its date can clear it.
        unlearnt = snapshot is None or event.time > snapshot.created
        usable = event.randomized or unlearnt or not self._target.needs_model
        if not event.candidates or not usable:
            return
        for ad in event.ads:
            try:
                row = _Row(event.time, len(event.candidates), unlearnt, self._sample(event, ad))
            except (ValidationError, ValueError):
                continue  # not written by a ranker
            self._rows.setdefault((event.request_id, ad.id), row)

    def take_feedback(self, event: FeedbackEvent) -> None:
        row = self._rows.get((event.request_id, event.ad_id))
        if row and event.happened - row.time <= self._settings.trainer.click_window:
            row.clicked |= event.event == "click"
            row.prices.setdefault(event.event, event.price)

    def samples(self, now: float) -> Iterator[Sample]:
        r, c = self._shares()
        for row in self._settled(now):
            sample, uniform = row.sample, 1 / row.candidates
            if c and (row.unlearnt or not self._target.needs_model):
                # Random requests are all kept, and the share c of the others.
                mixed = (c * sample.propensity + (1 - c) * r * uniform) / (c + (1 - c) * r)
                sample = sample._replace(propensity=mixed)
                if not row.unlearnt:
                    sample = sample._replace(modelled=math.nan)
            elif sample.uniform:
                sample = sample._replace(propensity=uniform)
            else:
                continue
            if not row.clicked:
                sample = sample._replace(logged=0.0, reward=0.0)
            charged = [price for price in row.prices.values() if price is not None]
            if charged and self._reward == "revenue":
                sample = sample._replace(logged=sum(charged))
            yield sample

    def _shares(self) -> tuple[float, float]:
        """`random_share` and `candidate_sample`, unless the log shows that they were others."""
        r, c = self._settings.random_share, self._settings.candidate_sample
        random, sampled, total = self.kinds["random"], self.kinds["sampled"], self.kinds.total()
        if not random:
            return 0.0, 1.0
        if _plausible(random, total, r) and _plausible(sampled, total - random, c):
            return r, c
        if sampled == total - random:
            return r, 1.0
        self.warnings.append(
            "the log was written with another random_share or candidate_sample than these "
            "settings have, so only its random traffic is used"
        )
        return r, 0.0

    def _settled(self, now: float) -> list[_Row]:
        rows = list(self._rows.values())
        final = [row for row in rows if row.time <= now - self._settings.trainer.click_window]
        if len(final) >= len(rows) / 2:
            return final
        self.warnings.append(
            "most impressions are still within their click window; clicks yet to come are missed"
        )
        return rows

    def _sample(self, event: DecisionEvent, ad: ServedAd) -> Sample:
        candidates = event.candidates or []
        shown = [candidate.id for candidate in candidates].index(ad.id)
        bids = np.array([candidate.bid for candidate in candidates])

        def score(scorer: Scorer, position: int, heads: bool) -> Scores:
            return score_logged(scorer, event.context, candidates, position, heads)

        chances, top, there = self._target.choose(score, bids, ad.position)
        worth, logged = np.ones_like(bids), 1.0
        if self._reward == "revenue":
            rates = worth if top is None else top
            worth = _prices(bids, rates, ad.position, self._settings.reserve_price)
            logged = ad.price
        unit = user_hash(event.user_id, event.request_id) % BUCKETS
        uniform = event.randomized * len(candidates)
        sample = Sample(unit, ad.propensity, chances[shown], uniform, logged, worth[shown])
        if not 0 < ad.propensity <= 1:
            raise ValueError("no propensity")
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
