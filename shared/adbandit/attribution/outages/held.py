"""Holding impressions back from the models while a guard suspects that their feedback is lost.

They are learnt once the doubt ends. If they leave the click window first, they are dropped for
good, together with their clicks.
"""

from dataclasses import replace

import numpy as np
from scipy.special import rel_entr

from adbandit.attribution.click_delay import ClickDelay
from adbandit.attribution.outages.guard import NEVER, Fall, FeedbackKind, Guard
from adbandit.attribution.watermark import Watermark
from adbandit.attribution.window.facts import FeedbackSummary
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.hashing import among, distinct
from adbandit.core.outcomes import UNLIMITED, Outcomes
from adbandit.core.stored.checkpoint import State

MOVED = ("shown", "exposure", "clicks")
HELD = np.dtype(
    [("key", "<i8"), ("ad", "<i8"), ("time", "<f8"), ("since", "<f8"), ("ctr", "<f4")]
    + [("position", "<i4"), ("learnt", "?"), ("unconfirmed", "?")]
    + [(name, "i1") for name in (*MOVED, "click_heard")]
)

CLICKS = FeedbackKind(falls=(0.5, 0.1, 0.005), material=40)
# Where impressions must be confirmed, a click also proves its own. If that is the only proof,
# every ad that was shown seems to be clicked. So each click should come with its own confirmation
# as often as usual, and since the click before it there should have been some confirmation.
_OWN = FeedbackKind(falls=(0.8, 0.4, 0.005), material=10, may_last=False, binomial=True)
_ANY = FeedbackKind(falls=(0.005,), material=10, prior=(9, 12), may_last=False)

_MOST_HELD, _MOST_LOST = 1_000_000, 1000
_SLIGHT, _PAUSE_REQUESTS = 20, 20  # missing clicks; a pause, in the usual gaps between impressions
_LEADERS, _OTHERS_PROVE, _COMPARED = (1, 2, 4, 8), 5.0, 100_000  # ads; log likelihood; rows
_MISJUDGED = 2.0  # the model may be wrong by this factor about ads that it seldom shows


class Held:
    def __init__(self, window: float, confirming: bool) -> None:
        self.clicks = Guard(CLICKS, window)
        self._window, self._confirmations = window, list[Guard]()
        if confirming:
            self._watch_confirmations()
        self._asked = False
        """Some decision has asked for confirmations, though the setting does not."""
        self.rows: Array = np.zeros(0, HELD)
        self.lost: Floats = np.zeros(0)
        """The starts and ends, in turn, of the times whose impressions were set aside."""
        self._confirmed_at, self._clicked_at = -NEVER, -NEVER

    @property
    def unconfirmed(self) -> bool:
        return any(guard.alarm for guard in self._confirmations)

    @property
    def undecided_since(self) -> float:
        """The window must keep what may yet prove to be chance, however slow the traffic."""
        return self.clicks.open.start if self.clicks.open and not self.clicks.sure else NEVER

    def divert(
        self, rows: Outcomes, facts: FeedbackSummary, watermark: Watermark, delay: ClickDelay
    ) -> Outcomes:
        """These rows, with what must be held marked as not trusted."""
        counted = (rows.limited == UNLIMITED) & (rows.time <= watermark.horizon)
        alone = self._unconfirmed_clicks(rows, facts, watermark)
        own = counted & ~alone & ((rows.shown != 0) | (facts.click_heard != 0))
        shown = rows.shown[own]
        self.clicks.note(rows.time[own], shown, shown * rows.ctr[own], facts.click_heard[own])
        self.clicks.hear(facts.clicked_at[facts.click_heard > 0])
        self._review(watermark, delay)
        back, lost = (rows.shown < 0) | (rows.clicks < 0), is_within(self.lost, rows.time)
        # While clicks are lost, so are the late ones of older impressions.
        late = (rows.shown == 0) & bool(self.clicks.open)
        # A click must neither overtake its impression nor stay behind it.
        if (follows := rows.clicks > 0).any():
            waiting, clicked = self.rows["key"][self.rows["shown"] > 0], rows.key[follows]
            follows[follows] = among(clicked, waiting[among(waiting, clicked)])  # the first is long
        held = (alone | late | follows | self.clicks.doubts(rows.time)) & ~back & ~lost
        if held.any():
            since = np.where(follows | (rows.shown != 0), rows.time, watermark.now)
            new = _entries(rows, held, facts.click_heard, alone, since)
            self.rows = np.concatenate([self.rows, new])
        rows = replace(rows, trusted=~held & ~lost)
        return self._with_what_they_take_back(rows, back) if len(self.rows) and back.any() else rows

    def without_lost(self, rows: Outcomes) -> Outcomes:
        return replace(rows, trusted=~is_within(self.lost, rows.time))

    def redeem(
        self, confirmed: Ints, watermark: Watermark, delay: ClickDelay, idle: float = 0.0
    ) -> Array:
        """What is trusted again. `confirmed` has the keys of the newly confirmed impressions."""
        if not len(self.rows):
            return self.rows
        if (waiting := self.rows["unconfirmed"]).any():
            # Once traffic has stopped, a few first clicks need not wait for a first confirmation.
            few = idle and self._confirmed_at == -NEVER and waiting.sum() < _ANY.material / 2
            doubted = self._doubts_confirmations(self.rows["time"]) & (not few)
            found = waiting & (among(self.rows["key"], confirmed) | ~doubted)
            new, waiting[found] = self.rows[found], False
            self.clicks.note(
                new["time"], new["shown"], new["shown"] * new["ctr"], new["click_heard"]
            )
            self._review(watermark, delay, bool(idle))
        elif idle:
            self._review(watermark, delay, idle=True)
        if (fall := self.clicks.open) and self._spares_some_ads(fall):
            self.clicks.accept(fall.start)
        rows, fall = self.rows, self.clicks.open
        doubted = self.clicks.doubts(rows["time"]) | self.clicks.doubts(rows["since"])
        if fall and self._has_stopped(fall, idle):
            doubted &= rows["since"] <= fall.start
        doubted |= rows["unconfirmed"]
        self.rows = rows[doubted]
        return np.asarray(rows[~doubted])

    def expire(self, forgotten: float) -> None:
        """Sets aside what has left the window, and the oldest of what does not fit."""
        times = self.rows["time"]
        if len(times) > _MOST_HELD:
            forgotten = max(forgotten, float(np.quantile(times, 1 - 0.9 * _MOST_HELD / len(times))))
        if (gone := times < forgotten).any():
            self.drop(self.rows[gone])
            self.rows = self.rows[~gone]

    def drop(self, rows: Array) -> None:
        times, spans = rows["time"][(rows["shown"] > 0) & ~rows["unconfirmed"]], self.lost.tolist()
        for start, end, *_ in self.clicks.falls:
            if len(own := times[(start < times) & (times <= end)]):
                if spans and start < spans[-1]:
                    spans[-1] = max(spans[-1], own.max())
                else:
                    spans += [np.nextafter(own.min(), -NEVER), own.max()]
        self.lost = np.array(spans[-2 * _MOST_LOST :])

    def state(self) -> State:
        guards = {
            str(i): guard.state() for i, guard in enumerate([self.clicks, *self._confirmations])
        }
        arrays = {"rows": self.rows.view(np.uint8), "lost": self.lost}
        times = [self._confirmed_at, self._clicked_at]
        return arrays | {"guards": guards, "times": times, "asked": self._asked}

    def restore(self, state: State) -> None:
        self.rows = state["rows"].view(HELD)
        self.lost = state["lost"]
        self._confirmed_at, self._clicked_at = state["times"]
        if state["asked"]:
            self._asked = True
            self._watch_confirmations()
        for guard, saved in zip(
            [self.clicks, *self._confirmations], state["guards"].values(), strict=False
        ):
            guard.restore(saved)

    def _watch_confirmations(self) -> None:
        self._confirmations = [Guard(one, self._window) for one in (_OWN, _ANY)]

    def _review(self, watermark: Watermark, delay: ClickDelay, idle: bool = False) -> None:
        self.clicks.review(watermark.now, watermark.horizon, delay.surely_arrived, idle)

    def _unconfirmed_clicks(
        self, rows: Outcomes, facts: FeedbackSummary, watermark: Watermark
    ) -> Array:
        """The rows that must wait for their own confirmations."""
        if not self._confirmations:
            if not facts.confirming.any():
                return np.zeros(len(rows), bool)
            self._asked = True
            self._watch_confirmations()
        (own, some), new = self._confirmations, (rows.clicks > 0) & facts.confirming
        late = (facts.clicks > 0) & facts.confirming & ~new & ~np.isnan(facts.just_confirmed_at)
        ones = new[new | late] * 1.0
        own.note(rows.time[new | late], ones, ones, facts.confirmed[new | late] * 1.0)
        heard = np.sort(np.append(facts.just_confirmed_at, self._confirmed_at))
        heard = heard[heard <= max(watermark.horizon, self._confirmed_at)]
        order = np.flatnonzero(new)[facts.clicked_at[new].argsort()]
        clicked = np.append(self._clicked_at, facts.clicked_at[order])
        came = (np.diff(heard.searchsorted(clicked, "right")) > 0) | facts.confirmed[order]
        some.note(rows.time[order], np.ones(len(order)), np.ones(len(order)), came * 1.0)
        self._confirmed_at = heard.item(-1)
        self._clicked_at = min(clicked.item(-1), watermark.horizon)
        for guard in self._confirmations:
            guard.review(watermark.now, watermark.horizon)
        return np.asarray(new & ~facts.confirmed & self._doubts_confirmations(rows.time))

    def _doubts_confirmations(self, times: Floats) -> Array:
        never = np.full(len(times), bool(self._confirmations) and self._confirmed_at == -NEVER)
        return np.asarray(np.any([never, *(one.doubts(times) for one in self._confirmations)], 0))

    def _with_what_they_take_back(self, rows: Outcomes, back: Array) -> Outcomes:
        """What is held of an impression is let go before that is taken back."""
        own = among(self.rows["key"], rows.key[back])
        if not own.any():
            return rows
        # Another answer to the same request may have the same ad.
        undone = dict(
            zip(
                zip(rows.key[back].tolist(), rows.time[back].tolist(), strict=True),
                np.flatnonzero(back).tolist(),
                strict=True,
            )
        )
        places = np.array([undone.get(one, -1) for one in self.rows[["key", "time"]][own].tolist()])
        own[own] = places >= 0
        freed, self.rows = self.rows[own], self.rows[~own]
        moved = rows.take(places[places >= 0]).moved({name: freed[name] for name in MOVED})
        return Outcomes.join([rows, moved])

    def _spares_some_ads(self, fall: Fall) -> bool:
        """Lost clicks are lost for all ads. If only the busiest have fallen, that is real."""
        rows, cohorts = self.rows[-_COMPARED:], self.clicks.cohorts
        rows = rows[(rows["time"] > fall.start) & ~rows["unconfirmed"]]
        inside = cohorts[cohorts["end"] > fall.start]
        if not rows["click_heard"].any() or not inside["guess"].any():
            return False
        ads = distinct(rows["ad"])[1]
        # What the ranker predicted, in the measure of the fall's own expectation.
        scale = fall.missing / max(1 - fall.share, 1e-9) / inside["guess"].sum()
        expected = scale * np.bincount(ads, rows["shown"] * rows["ctr"])
        came, order = np.bincount(ads, rows["click_heard"]), expected.argsort()[::-1]
        share = float(np.clip(fall.share, CLICKS.falls[-1], 1))
        for others in (order[count:] for count in _LEADERS):
            got, due = came[others].sum(), expected[others].sum()
            usual = -np.log(share) * got - (1 - share) * due
            counts = np.array([got, came.sum() - got]).clip(min=0)
            chances = np.array([_MISJUDGED * due, expected.sum() - due]).clip(min=1e-9)
            alike = chances * counts.sum() / chances.sum()
            if got > alike[0] and min(usual, rel_entr(counts, alike).sum()) > _OTHERS_PROVE:
                return True
        return False

    def _has_stopped(self, fall: Fall, idle: float) -> bool:
        """Whether ranking has paused in a slight fall, which nothing will then clear up."""
        inside = self.clicks.cohorts[self.clicks.cohorts["end"] > fall.start]
        gap = (inside["end"][-1] - inside["first"][0]) / max(inside["due"].sum(), 1)
        slight = fall.missing < _SLIGHT or (fall.share > CLICKS.falls[1] and not self.clicks.sure)
        return bool(slight and idle and idle >= _PAUSE_REQUESTS * gap)


def is_within(spans: Floats, times: Floats) -> Array:
    """`spans` has their starts and ends in turn."""
    return np.asarray(spans.searchsorted(times) % 2 == 1)


def _entries(rows: Outcomes, chosen: Array, heard: Floats, alone: Array, since: Floats) -> Array:
    """Of the chosen rows, those that a model would learn or be tried on."""
    chosen = chosen & (rows.learnt | rows.randomized)
    chosen &= (rows.shown != 0) | (rows.exposure != 0) | (rows.clicks != 0)
    held = np.zeros(np.count_nonzero(chosen), HELD)
    for name in ("key", "time", "ctr", "position", "learnt", *MOVED):
        held[name] = getattr(rows, name)[chosen]
    held["ad"], held["since"] = rows.ad_key[chosen].view(np.int64), since[chosen]
    held["click_heard"], held["unconfirmed"] = heard[chosen], alone[chosen]
    return held
