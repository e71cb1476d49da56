"""The conversions of all clicks together: their delay, their outages, and how far they are known.

From these it works out which clicks are due to be learnt, as `Trials`.
"""

from collections.abc import Iterator

import numpy as np

from adbandit.attribution.conversions.delay import SAMPLED, ConversionDelay, extended
from adbandit.attribution.conversions.trials import DOUBTED, UNTRACKED, Gap, Trials
from adbandit.attribution.outages.guard import NEVER, FeedbackKind, Guard
from adbandit.attribution.store import PARTITIONS
from adbandit.core.arrays import Array, Floats
from adbandit.core.stored.checkpoint import State

# Until there is a usual rate, 500 clicks with no conversion are an outage.
_CONVERSIONS = FeedbackKind(falls=(0.5, 0.1, 0.005), material=20, prior=(9, 150), bunched=True)
_FEWEST = 20  # conversions, before they say anything of a rate
_UPLOAD = 600.0  # seconds in which the conversions of one batch may come in any order
_SLACK = 0.05  # a trial is taken back only if the delay has clearly grown
_HIGHEST_RATE, _CLICKS_A_COHORT = 0.95, 4
_SHARES = (np.arange(PARTITIONS) + 0.5) / PARTITIONS
_NUMBERS = (
    "last",
    "_complete_until",
    "_next",
    "_turned",
    "_noted",
    "_bidding_since",
    "_pause",
    "_rate",
)


class ConversionFlow:
    def __init__(self, window: float, click_window: float) -> None:
        self._window, self.delay = window, ConversionDelay(window)
        self._guard = Guard(_CONVERSIONS, click_window, window)
        self._clicks = self._sales = np.zeros(0, SAMPLED)
        self.last = -NEVER
        """The latest time of a conversion."""
        self._complete_until = self._next = self._turned = -NEVER
        """`last` as it was one to two uploads ago; what that will be next; and since when."""
        self._noted, self._bidding_since = -NEVER, NEVER
        self._pause = self._rate = 0.0
        """The last silence that was made good; conversions per click."""

    def silent_since(self, now: float) -> float | None:
        fall, expected = self._guard.alarm, self.last > -NEVER or self._bidding_since < NEVER
        if not fall or not expected or now - self.last <= 1.5 * self._pause:
            return None
        return max(fall.start, float(self._guard.cohorts["first"][0]))

    def add_clicks(self, times: Floats, own: Array) -> None:
        self._clicks = extended(self._clicks, sample_of(times, np.nan, own))
        self._bidding_since = float(times[own].min(initial=self._bidding_since))

    def arrivals(self, happened: Floats, received: Floats) -> Floats:
        """When each came, on a clock that their own times move. So a batch shows no delay."""
        arrivals = np.empty(len(happened))
        for i in received.argsort(kind="stable").tolist():
            if abs(received[i] - self._turned) > _UPLOAD:
                paused = received[i] - self._turned > 2 * _UPLOAD
                self._complete_until = self.last if paused else self._next
                self._next, self._turned = self.last, received.item(i)
            arrivals[i] = max(happened[i], self._complete_until)
            self.last = max(self.last, happened.item(i))
        return np.where(self._guard.doubts(happened), happened, arrivals)

    def review(self, trials: Trials, new: Array, now: float, horizon: float) -> None:
        """`new` are the conversions since the last call, as `SAMPLED`."""
        silence = self._guard.alarm
        self._sales = extended(self._sales, new)
        self._note_due(max(now, min(self.last, horizon)))
        own = new[self._are_watched(new)]
        self._guard.note(own["sold"], 0 * own["weight"], 0 * own["weight"], own["weight"])
        self._guard.review(now, horizon)
        # Single sales of other ads must not keep up the doubt about one that never sells.
        fall = self._guard.open
        if fall and now - max(min(fall.start, self.last), self._bidding_since) > self._window:
            self._guard.accept(fall.start)
            self.last = max(self.last, now)
        if silence and len(new) and not self._guard.falls[-1:] and trials.until > -NEVER:
            self._pause = max(self.last - silence.start, self._pause)

    def steps(
        self, trials: Trials, now: float
    ) -> Iterator[tuple[Trials, Floats, Floats, Gap | None]]:
        """From these trials to those that are now due.

        Each step comes with the times of the clicks that it may change, and any gap that it ends.
        """
        until = now if self._never_converts(now) else self.last
        if until == -NEVER:
            return
        self._fit(trials, until)
        draws = _SHARES / (
            1 - min(self._rate, _HIGHEST_RATE) * (1 - _SHARES)
        )  # a sale needs no turn
        waits = self.delay.quantiles(draws)
        for old in [gap for gap in trials.gaps if gap.kind == DOUBTED]:
            pieces = list(self._guard.pieces(old.start, old.end))
            if all(doubted for *_, doubted in pieces):
                continue
            edges = [(end - waits).clip(old.firsts, old.lasts) for _, end, _ in pieces[:-1]]
            edges, tracked = [old.firsts, *edges, old.lasts], self._all_are_tracked()
            parts = [Gap(DOUBTED, a, b, *edges[i : i + 2]) for i, (a, b, _) in enumerate(pieces)]
            trials = _replacing(trials, old, parts)
            for part in [part for part, piece in zip(parts, pieces, strict=True) if not piece[2]]:
                trials = _replacing(
                    trials, part, [] if tracked else [part._replace(kind=UNTRACKED)]
                )
                yield trials, part.firsts, part.lasts, part
        for _, end, doubted in self._guard.pieces(trials.until, until):
            kind = DOUBTED if doubted else None if self._all_are_tracked() else UNTRACKED
            before, trials = trials, trials.advanced(end, waits, kind)
            yield trials, trials.turns if doubted else before.turns, trials.turns, None
        latest = trials.until - self.delay.quantiles((draws - _SLACK).clip(min=0))
        if (early := trials.turns > latest).any():
            turns = np.where(early, trials.until - waits, trials.turns)
            yield trials._replace(turns=turns), turns, trials.turns, None

    def forget(self, before: float) -> None:
        self._clicks = self._clicks[self._clicks["clicked"] >= before]
        self._sales = self._sales[self._sales["clicked"] >= before]
        if not self._clicks["own"].any():
            self._bidding_since = NEVER

    def state(self) -> State:
        samples = {"clicks": self._clicks.view(np.uint8), "sales": self._sales.view(np.uint8)}
        own = {"numbers": [vars(self)[name] for name in _NUMBERS], "shares": self.delay.shares}
        return samples | own | {"guard": self._guard.state()}

    def restore(self, state: State) -> None:
        self._clicks, self._sales = state["clicks"].view(SAMPLED), state["sales"].view(SAMPLED)
        vars(self).update(zip(_NUMBERS, state["numbers"], strict=True))
        self.delay.shares = state["shares"]
        self._guard.restore(state["guard"])

    def _never_converts(self, now: float) -> bool:
        """Bids per conversion have waited a whole window, so no late report can explain it."""
        return now - max(self.last, self._bidding_since) > self._window

    def _all_are_tracked(self) -> bool:
        """Those who pay by the click may report no sales. Their silence then says nothing."""
        (others, own), (others_sold, own_sold) = (
            np.bincount(rows["own"], rows["weight"], 2) for rows in (self._clicks, self._sales)
        )
        if not own or not others:
            return not own
        return bool(others_sold >= _FEWEST and others_sold / others >= own_sold / own / 3)

    def _are_watched(self, rows: Array) -> Array:
        return np.asarray(rows["own"] | self._all_are_tracked())

    def _clicks_until(self, times: Floats) -> Floats:
        """How many watched clicks there had been by each time."""
        clicks = self._clicks[self._are_watched(self._clicks)]
        if not len(clicks):
            return np.zeros(times.shape)
        clicks = clicks[clicks["clicked"].argsort(kind="stable")]
        return np.asarray(np.interp(times, clicks["clicked"], clicks["weight"].cumsum(), left=0))

    def _due_until(self, times: Floats) -> Floats:
        """Of those, the ones whose conversions would have come."""
        waits = self.delay.quantiles(_SHARES)
        return np.asarray(self._clicks_until(times[:, None] - waits).mean(axis=1))

    def _note_due(self, now: float) -> None:
        start, self._noted = self._noted, now
        if not len(self._clicks) or now <= start:
            return
        clicked = np.sort(self._clicks["clicked"])
        fresh = clicked[(start < clicked) & (clicked < now)][::_CLICKS_A_COHORT]
        times = np.concatenate([[start], fresh, [now]])
        due, clicks = np.diff(self._due_until(times)), np.diff(self._clicks_until(times))
        self._guard.note(times[1:], due, clicks, 0 * due)

    def _fit(self, trials: Trials, until: float) -> None:
        for _, end, doubted in self._guard.pieces(trials.until, until):
            trials = trials.advanced(end, np.zeros(PARTITIONS), DOUBTED if doubted else None)
        # What the guard no longer doubts is about to be learnt.
        gaps = [
            gap
            for gap in trials.gaps
            if gap.kind != DOUBTED or self._guard.doubts(np.array([gap.end]))[0]
        ]
        trials = trials._replace(gaps=tuple(gaps))
        blind = trials.blind()
        sales = self._sales[blind.ravel().searchsorted(self._sales["sold"]) % 2 == 0]
        if len(sales):
            self.delay.fit(self._clicks, sales, trials.watched)
        due = self._due_until(np.append(blind, until))
        tried = due[-1] - (due[1:-1:2] - due[:-1:2]).sum()
        sold = sales["weight"][self._are_watched(sales)].sum()
        self._rate = float(sold / tried) if sold >= _FEWEST and tried > 0 else 0.0


def sample_of(clicked: Floats, sold: Floats | float, own: Array) -> Array:
    rows = np.ones(len(clicked), SAMPLED)
    rows["clicked"], rows["sold"], rows["own"] = clicked, sold, own
    return rows


def _replacing(trials: Trials, old: Gap, new: list[Gap]) -> Trials:
    gaps = (one for gap in trials.gaps for one in (new if gap is old else [gap]))
    return trials._replace(gaps=tuple(gaps))
