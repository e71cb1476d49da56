"""Following each click after it is counted: its purchases, when it is learnt, and a retraction."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from adbandit.attribution.contribution_cap import ContributionCap
from adbandit.attribution.conversions.delay import SAMPLED
from adbandit.attribution.conversions.sales import ConversionFlow, sample_of
from adbandit.attribution.conversions.trials import Gap, Trials
from adbandit.attribution.outages.guard import NEVER
from adbandit.attribution.packing import pack, unpack
from adbandit.attribution.store import CLICK, PARTITIONS, OutcomeStore, partitions
from adbandit.attribution.watermark import Watermark
from adbandit.attribution.window.facts import FeedbackSummary
from adbandit.attribution.window.parsing import LEAST_SKEW, shopper_key
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.config.service import TrainerSettings
from adbandit.core.outcomes import PER_CONVERSION, UNLIMITED, Outcomes
from adbandit.core.stored.checkpoint import State
from adbandit.core.users import SPARE_BITS

SPARE = 1 / 16  # of the window, for conversions that are on their way
_REVIEWS = 2048  # in a window, at least
_COMPARED, _UNEQUAL = 100_000, 0.001  # clicks; and the share of those that one store may lack
_OF_THE_WINDOW = ("charged", "dismissals", "priced", "revenue")
_OF_PURCHASES = ("sold", "value", "price", "more_priced", "more_revenue")


class Conversions:
    def __init__(
        self, settings: TrainerSettings, store: OutcomeStore, cap: ContributionCap
    ) -> None:
        self._length, self._store, self._cap = settings.conversion_window, store, cap
        self.sales, self._trials = ConversionFlow(self._length, settings.click_window), Trials()
        self._reviewed, self._unreviewed = 0.0, False
        self._shoppers: set[int] = set()
        """Those with a new click, retraction or order, until their orders are attributed again."""

    def note(self, rows: Outcomes, facts: FeedbackSummary, horizon: float) -> Iterator[Outcomes]:
        """Follow the clicked impressions in the window."""
        changed = (
            (rows.clicks != 0) | (rows.dismissals != 0) | (rows.priced != 0) | (rows.revenue != 0)
        )
        changed |= facts.click_heard != 0
        if not (own := changed & (facts.clicks > 0)).any():
            return
        rows, facts = rows.take(own), facts.take(own)
        clicks = np.zeros(len(rows), CLICK)
        clicks["key"], clicks["part"], clicks["sold"] = rows.key, partitions(rows.request), np.nan
        clicks["clicked"], clicks["impression"] = np.minimum(facts.clicked_at, horizon), pack(rows)
        for name in _OF_THE_WINDOW:
            clicks[name] = getattr(facts, name)
        clicks["shopper"], clicks["happened"] = _shoppers(rows, facts), facts.click_time
        self._shoppers.update(clicks["shopper"].tolist())
        if (own := ~np.isnan(facts.clicker) & (rows.user_id.sizes == 0)).any():
            users = facts.clicker[own].astype(np.uint64) << np.uint64(SPARE_BITS)
            self._store.add_clickers(users, clicks["clicked"][own], rows.request_id[own])
        known = self._store.knows(rows.key)
        changing = (*_OF_THE_WINDOW, "shopper", "happened", "impression")
        if known.any():
            self._store.update_clicks(clicks[known], changing)
        self._store.add_clicks(clicks := clicks[~known], rows.user[~known])
        rows, self._unreviewed = rows.take(~known), True
        real = rows.limited == UNLIMITED
        self.sales.add_clicks(clicks["clicked"][real], rows.unit[real] == PER_CONVERSION)
        if (late := self._trials.counts(clicks, rows.unit)[0] > 0).any():  # their turn has passed
            yield from self._taught(clicks[late], Trials(), self._trials)

    def add_items(self, items: Array) -> int:
        """Of orders, as `ITEM`. Returns how many were new. `convert` then attributes them."""
        self._shoppers.update(items["shopper"].tolist())
        return self._store.add_items(items) if len(items) else 0

    def reattribute(self, watermark: Watermark) -> Iterator[Outcomes]:
        """After `retract`: the orders of those clicks go to the clicks before them."""
        if len(keys := self._attribute()):
            yield from self.convert(keys, watermark)

    def convert(self, keys: Ints, watermark: Watermark, idle: bool = False) -> Iterator[Outcomes]:
        """These impressions have a new purchase, click or price. It also gives the trials due."""
        keys = np.union1d(keys, self._attribute())
        found = [self._with_purchases(clicks, watermark) for clicks in self._store.clicks(keys)]
        new = np.concatenate([np.zeros(0, SAMPLED), *(sample for *_, sample in found)])
        due = abs(watermark.now - self._reviewed) >= self._length / _REVIEWS
        if due or len(new) or (idle and self._unreviewed):
            self._reviewed, self._unreviewed = watermark.now, False
            yield from self._review(new, watermark)
        for rows, before, after, _ in found:
            self._store.update_clicks(after, _OF_PURCHASES)
            counts = self._trials.counts(after, rows.unit) - self._trials.counts(before, rows.unit)
            yield _changes(rows, counts, _money(after) - _money(before))

    def retract(self, keys: Ints, whole: bool = False) -> Iterator[Outcomes]:
        """Unless it is `whole`, the caller takes back the impression and its click."""
        for clicks in self._store.clicks(keys):
            clicks["retracted"], rows = True, self._recall(clicks)
            self._store.update_clicks(clicks, ["retracted"])
            self._shoppers.update(clicks["shopper"].tolist())
            sold = replace(rows, heard=np.fmax(clicks["clicked"], clicks["sold"]))
            yield _changes(sold, -self._trials.counts(clicks, rows.unit), -_money(clicks))
            if whole:
                back = {name: -1.0 * clicks[name] for name in ("dismissals", "priced", "revenue")}
                back |= dict.fromkeys(("ranked", "shown", "clicks"), -np.ones(len(rows)))
                yield replace(
                    rows, exposure=-1.0 * rows.learnt, retracted=np.ones(len(rows)), **back
                )

    def try_as(self, other: "Conversions") -> Iterator[Outcomes]:
        """Changes the trials to those of another join at the same offsets."""
        before, after, parts = self._trials, other._trials, np.arange(PARTITIONS)
        gaps, self._trials = (*before.gaps, *after.gaps), after
        # Between two of these times, each of the two treats all clicks alike.
        turns = [Trials().turns, before.turns, after.turns]
        turns += [one for gap in gaps for one in (gap.firsts, gap.lasts)]
        for firsts, lasts in pairwise(np.sort(turns, axis=0)):
            lasts = np.where(before.differ(after, lasts, parts, np.nan), lasts, firsts)
            for clicks in self._store.clicked_between(firsts, lasts):
                yield from self._taught(clicks, before, after)
        for start, end in pairwise(sorted({time for gap in gaps for time in gap[1:3]})):
            if before.differ(after, np.inf, parts, end).any():
                for clicks in self._store.sold_between(start, end):
                    done = before.differ(after, clicks["clicked"], clicks["part"], np.nan)
                    if not done.all():
                        yield from self._taught(clicks[~done], before, after)

    def has_clicks_of(self, other: "Conversions", now: float) -> bool:
        """Whether the two stores have about as many that may yet convert."""
        counts = np.zeros(2)
        for part in range(PARTITIONS):
            if counts.max() < _COMPARED:
                counts += [
                    one._store.count_clicks(part, now - self._length) for one in (self, other)
                ]
        return bool(np.ptp(counts) <= _UNEQUAL * counts.max())

    def is_late(self, purchases: Array) -> Array:
        """Which of these came after their clicks' window."""
        clicked = {
            k: t
            for one in self._store.clicks(purchases["key"])
            for k, t in one[["key", "clicked"]].tolist()
        }
        since = np.array([clicked.get(key, NEVER) for key in purchases["key"].tolist()])
        return np.asarray(purchases["happened"] - since > self._length)

    def forget(self, before: float) -> None:
        self.sales.forget(before)
        gaps = tuple(gap for gap in self._trials.gaps if gap.end >= before)
        self._trials = self._trials._replace(gaps=gaps)

    def state(self) -> State:
        own = [self._reviewed, self._unreviewed]
        return {"sales": self.sales.state(), "trials": self._trials.state(), "own": own}

    def restore(self, state: State) -> None:
        self.sales.restore(state["sales"])
        self._trials = Trials.from_state(state["trials"])
        self._reviewed, self._unreviewed = state["own"]

    def _attribute(self) -> Ints:
        shoppers, self._shoppers = np.fromiter(self._shoppers - {0}, np.int64), set()
        return self._store.attribute(shoppers, self._length) if len(shoppers) else shoppers

    def _recall(self, clicks: Array) -> Outcomes:
        rows = unpack(clicks["impression"].tolist())
        # Other arms may share the store by now than when it took them.
        rows = replace(rows, learnt=~rows.randomized)
        return replace(rows, heard=clicks["clicked"], limited=self._cap.recall(rows.key))

    def _with_purchases(
        self, before: Array, watermark: Watermark
    ) -> tuple[Outcomes, Array, Array, Array]:
        """Their impressions, these clicks as they were and as they are, and the newly sold."""
        rows, after, order = self._recall(before), before.copy(), before["key"].argsort()
        told = self._store.purchases(before["key"])
        owners = order[before["key"].searchsorted(told["key"], sorter=order)]
        timely = told["happened"] - before["clicked"][owners] <= self._length
        told, owners = told[timely], owners[timely]
        after["value"] = np.bincount(owners, told["value"], len(after))
        # Its only order may have gone to a later click.
        after["sold"][np.bincount(owners, minlength=len(after)) == 0] = np.nan
        # For the conversion rate and the price, the first purchase stands for all.
        places, firsts = np.unique(owners, return_index=True)
        fresh = np.isnan(before["sold"][places])
        places, told = places[fresh], told[firsts[fresh]]
        clicked = before["clicked"][places]
        received = np.minimum(told["received"], watermark.horizon)
        # A time before its own click is a wrong one.
        believed = told["happened"] >= np.minimum(clicked, rows.time[places]) - LEAST_SKEW
        happened = np.where(believed, np.minimum(told["happened"], received), received)
        after["sold"][places] = self.sales.arrivals(np.maximum(happened, clicked), received)
        after["price"][places] = told["price"]

        sold = ~np.isnan(after["sold"])
        given = sold & ~np.isnan(after["price"])
        ours = sold & (rows.unit == PER_CONVERSION) & ~after["charged"] & ~given
        replaced = given & ~after["charged"]  # the caller's first price replaces ours
        price = np.where(given, after["price"], ours * rows.price)
        after["more_revenue"] = price - replaced * after["revenue"]
        after["more_priced"] = replaced * (1 - after["priced"]) - ours
        places = places[rows.limited[places] == UNLIMITED]
        own = rows.unit[places] == PER_CONVERSION
        return rows, before, after, sample_of(after["clicked"][places], after["sold"][places], own)

    def _review(self, new: Array, watermark: Watermark) -> Iterator[Outcomes]:
        self.sales.review(self._trials, new, watermark.now, watermark.horizon)
        for after, firsts, lasts, ended in self.sales.steps(self._trials, watermark.now):
            before, self._trials = self._trials, after
            for clicks in self._store.clicked_between(firsts, lasts):
                yield from self._taught(clicks, before, after)
            if ended:
                yield from self._sold_in(ended, before, after)

    def _sold_in(self, gap: Gap, before: Trials, after: Trials) -> Iterator[Outcomes]:
        """Those whose turn did not also come in it."""
        for clicks in self._store.sold_between(gap.start, gap.end):
            times, parts = clicks["clicked"], clicks["part"]
            if (others := (times <= gap.firsts[parts]) | (times > gap.lasts[parts])).any():
                yield from self._taught(clicks[others], before, after)

    def _taught(self, clicks: Array, before: Trials, after: Trials) -> Iterator[Outcomes]:
        rows = self._recall(clicks)
        counts = (after.counts(clicks, rows.unit) - before.counts(clicks, rows.unit)) * rows.learnt
        if counts.any():
            yield _changes(rows, counts, np.zeros((4, len(rows))))


def _shoppers(rows: Outcomes, facts: FeedbackSummary) -> Ints:
    """The user is the click's own, or else its request's."""
    keys, named = np.zeros(len(rows), np.int64), ~np.isnan(facts.clicker)
    users = rows.user >> np.uint64(SPARE_BITS)
    users[named] = facts.clicker[named]
    known = (named | (rows.user_id.sizes > 0)) & ~np.isnan(facts.click_time)
    keys[known] = list(map(shopper_key, users[known].tolist(), rows.ad_id[known]))
    return keys


def _money(clicks: Array) -> Floats:
    """(4, clicks): what their purchases add to the reports."""
    sold = ~np.isnan(clicks["sold"])
    return np.array([sold, clicks["value"], clicks["more_priced"], clicks["more_revenue"]], float)


def _changes(rows: Outcomes, counts: Floats, money: Floats) -> Outcomes:
    """A tracked row for what the conversion model is to learn, and another for the rest."""
    taught = replace(
        rows, tracked=np.ones(len(rows), bool), trials=counts[0], conversions=counts[1]
    )
    money[0] -= counts[1]
    rest = replace(rows, conversions=money[0], value=money[1], priced=money[2], revenue=money[3])
    return Outcomes.join([taught.take(np.any(counts, 0)), rest.take(np.any(money, 0))])
