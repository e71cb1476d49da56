"""Off-policy evaluation on the event log's decisions that were logged with all their candidates."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from tempfile import gettempdir
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import ValidationError

from adbandit.attribution import Join
from adbandit.attribution.window.columns import read_decision
from adbandit.attribution.window.parsing import subject
from adbandit.core import events
from adbandit.core.arrays import Floats
from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, FormatError
from adbandit.core.events import Batch, DecisionEvent, FeedbackEvent
from adbandit.core.outcomes import PER_CONVERSION, Outcomes
from adbandit.core.second_price import group_numbers
from adbandit.core.users import is_stand_in
from adbandit.core.wire.features import read_features
from adbandit.evaluation.experiment.sequential import BUCKETS
from adbandit.evaluation.off_policy.estimators import Estimators, Evaluation, Observation
from adbandit.evaluation.off_policy.target import Target
from adbandit.evaluation.scoring import logged_ads
from adbandit.ranking.groups import GroupLimit

Reward: TypeAlias = Literal["ctr", "revenue", "conversions", "value"]


class _Census(NamedTuple):
    """What must be known of the whole log before any impression can be weighed."""

    decisions: int
    random_share: float
    candidate_sample: float
    until: float
    """Later impressions are left out, as their clicks may still come."""
    warnings: list[str]
    retracted: set[int]
    """The keys of impressions, and of requests, that are taken back at any later time."""


_SUMS = ("ranked", "shown", "clicks", "conversions", "value", "revenue")
_BILLED = ("clicks", "shown", "conversions")  # by unit
_COMPLETE = 0.95


@dataclass(slots=True)
class _Open:
    """An impression of which more may become known."""

    time: float
    unit: int
    sample: Observation
    """As if it had brought its reward once."""
    sums: Floats = field(default_factory=lambda: np.zeros(len(_SUMS) + 1))
    """The last is how much of it is held back."""


def evaluate_log(
    read: Callable[[], Iterable[Batch]],
    settings: Settings,
    target: Target,
    reward: Reward,
    now: float,
) -> Evaluation:
    """The log is read twice. Memory follows the two windows, and not the log's length."""
    census = _count(read(), settings, now)
    reader = _Reader(settings, target, reward, census)
    # The estimates are for each ad that was ranked, whether or not it was confirmed.
    with closing(Join(settings, None, Path(gettempdir()), all_shown=True)) as join:
        for batch in read():
            reader.add(join.consume(batch, now))
            reader.close_until(join.watermark.dropped_until, join)
        reader.add(join.pause(math.inf))
    reader.close_until(math.inf, join)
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
    if (share := reader.arrived[0] / max(reader.arrived[1], 1)) < _COMPLETE and reader.arrived[1]:
        result.warnings.append(
            f"many clicks are young, and about {1 - share:.0%} of their conversions are yet to come"
        )
    return result


def _count(batches: Iterable[Batch], settings: Settings, now: float) -> _Census:
    kinds, warnings, retracted = Counter[str](), [], set[int]()
    until, young = now - settings.trainer.click_window, 0
    for record in (record for batch in batches for record in batch.records):
        with suppress(FormatError):
            if isinstance(event := events.decode(record), DecisionEvent):
                if is_stand_in(event.user_id):  # it has lost its context and its candidates
                    continue
                kinds["random" if event.randomized else "sampled" if event.candidates else ""] += 1
                young += bool(event.candidates) and event.time > until
            elif isinstance(event, FeedbackEvent) and event.event == "retract":
                retracted.add(subject(event))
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
    return _Census(total, r, c, until, warnings, retracted)


class _Reader:
    def __init__(self, settings: Settings, target: Target, reward: Reward, census: _Census) -> None:
        self._settings, self._target, self._reward, self._census = settings, target, reward, census
        self._open: dict[tuple[int, float], _Open] = {}
        self._clicked: dict[tuple[int, float], _Open] = {}
        """By key and time, as the answers to a retried request share their keys."""
        self.estimators, self.held, self.arrived = Estimators(), 0, np.zeros(2)
        """`arrived`: for clicks whose conversions count, their shares so far, and their number."""

    def add(self, batches: Iterable[Outcomes]) -> None:
        for rows in map(Outcomes.capped, batches):
            offered = rows.offers.present & (rows.ranked > 0)
            for i in np.flatnonzero(offered & (rows.time <= self._census.until)).tolist():
                with suppress(ValidationError, ValueError):  # not written by a ranker
                    real = self._census.retracted.isdisjoint(
                        (rows.key.item(i), rows.request.item(i))
                    )
                    if real and (sample := self._weighed(rows, i)):
                        opened = _Open(rows.time.item(i), rows.unit.item(i), sample)
                        self._open[rows.key.item(i), opened.time] = opened
            columns = [*(getattr(rows, name) for name in _SUMS), rows.shown * ~rows.trusted]
            keys = zip(rows.key.tolist(), rows.time.tolist(), strict=True)
            for key, counts in zip(keys, np.column_stack(columns), strict=True):
                if one := self._open.get(key) or self._clicked.get(key):
                    one.sums += counts

    def close_until(self, until: float, join: Join) -> None:
        """The impressions from before this time have left the click window."""
        done, later = [], until - 2 * self._settings.trainer.conversion_window
        for key in list(takewhile(lambda key: self._open[key].time < until, self._open)):
            if (one := self._open.pop(key)).sums[_SUMS.index("clicks")]:
                self._clicked[key] = one
            else:
                done.append(one)
        keys = list(takewhile(lambda key: self._clicked[key].time < later, self._clicked))
        self.estimators.add(list(self._final([*done, *map(self._clicked.pop, keys)], join)))

    def _final(self, impressions: Iterable[_Open], join: Join) -> Iterator[Observation]:
        for one in impressions:
            sums = dict(zip(_SUMS, one.sums.tolist(), strict=False))
            self.held += bool(one.sums[-1])
            if one.sums[-1] or not sums["ranked"]:  # or a retry has replaced it
                continue
            logged = sums["clicks" if self._reward == "ctr" else self._reward]
            times = sums[_BILLED[one.unit]] if self._reward == "revenue" else logged
            by_sale = self._reward == "revenue" and one.unit == PER_CONVERSION
            if sums["clicks"] and (by_sale or self._reward in ("conversions", "value")):
                age = np.array([max(join.watermark.now - one.time, 0)])
                self.arrived += join.conversions.sales.delay.arrived(age).item(), 1
            yield one.sample._replace(logged=logged, reward=one.sample.reward * times)

    def _weighed(self, rows: Outcomes, i: int) -> Observation | None:
        """With its chance of being both chosen and logged with its candidates."""
        r = self._census.random_share
        c = self._census.candidate_sample
        snapshot = self._target.snapshot
        uniform = _uniform(rows, i)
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

    def _sample(self, rows: Outcomes, i: int) -> Observation:
        slot, propensity = rows.slot.item(i), rows.propensity.item(i)
        candidates = (decision := read_decision(rows.offers[i])).candidates or []
        shown = [candidate.id for candidate in candidates].index(rows.ad_id[i])
        if not 0 < propensity <= 1:
            raise ValueError("no propensity")

        context, ads = read_features(rows.context[i]), logged_ads(candidates)
        chances, auction, there = self._target.choose(
            context, ads, candidates, slot, decision.max_per_group, len(decision.ads)
        )
        values: Floats = np.ones(len(chances))
        if self._reward == "revenue":
            values = auction.bids.copy()
            for ad in np.flatnonzero(chances * (self._settings.auction == "second")).tolist():
                values[ad] = auction.price_in(slot, ad, self._settings.reserve_price)
        unit, uniform = rows.user.item(i) % BUCKETS, rows.randomized.item(i) / _uniform(rows, i)
        sample = Observation(unit, propensity, chances[shown], uniform, 1.0, values[shown])
        if there is None or self._reward in ("conversions", "value"):
            return sample
        if self._reward == "revenue":
            per_impression = auction.rates.ctr == 1
            there = np.where(per_impression, 1, there * auction.rates.ctr / auction.clicks.ctr)
        return sample._replace(
            modelled=there[shown] * values[shown], expected=float(chances @ (there * values))
        )


def _uniform(rows: Outcomes, i: int) -> float:
    """The chance that a random slate has this ad here."""
    candidates = (decision := read_decision(rows.offers[i])).candidates or []
    if not decision.max_per_group:
        return 1 / len(candidates)
    groups = np.array(group_numbers([one.group for one in candidates]))
    shown = [one.id for one in candidates].index(rows.ad_id[i])
    return float(GroupLimit(groups, decision.max_per_group).uniform[shown])


def _plausible(count: int, total: int, share: float) -> bool:
    return abs(count - total * share) <= 4 * math.sqrt(total * share * (1 - share))
