"""Keeping impressions from the models while no clicks arrive.

Silence is measured in the clicks that would have come at the usual rate. What is ranked during one
is held back. It is trusted after all if the silence was short enough to be chance, or if its clicks
turn up, as when an ad server sends them in batches. Otherwise it is dropped, clicks and all.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from adbandit.arrays import Array, Floats
from adbandit.checkpoint import State
from adbandit.joining.held import HELD, NOTHING, hold, totals
from adbandit.outcomes import Outcomes

_FEWEST_CLICKS = 50  # before there is a usual rate
_HALF_LIFE = 200  # of the usual rate, in clicks
# In missing clicks. Seven are missing by chance once in 1,000 times. A model that follows drift
# would believe twenty, and even a tenfold fall in the rate seldom leaves sixty.
_WAIT, _SUSPECT, _OUTAGE = 7, 20, 60
_PAUSE_REQUESTS, _LONE_CLICKS = 20, 3
_MOST_HELD = 1_000_000
NEVER = 1e12


@dataclass
class Gap:
    """The impressions in (start, end]. Its counts are of all arms."""

    start: float
    end: float = NEVER
    missing: float = 0.0
    ranked: int = 0
    returned: int = 0
    first_returned: float = NEVER
    """Its clicks that have come since, and the time of the oldest impression among them."""
    oldest_clicked: float = NEVER
    """As `first_returned`, but also of the impressions from before the gap."""
    expected_since: float = 0.0
    """The clicks that later traffic should have brought by now."""
    trusted_from: float = NEVER
    mask: int = 0
    """Only requests whose hash has none of these bits are kept, so that memory is bounded."""
    held: Array = field(default_factory=NOTHING.copy)

    def redeemed_from(self, horizon: float) -> float:
        """From when on its impressions have had their clicks, now that the silence is over."""
        if self.missing < _OUTAGE:
            return -NEVER
        burst = self.returned >= 10 + 2 * self.expected_since
        if not burst and self.returned < 0.6 * self.missing:
            return self.trusted_from
        # Only the newest clicks may have been kept for us.
        shown = self.held["time"][self.held["shown"] > 0]
        if np.count_nonzero(shown < self.first_returned) * self.missing > _SUSPECT * len(shown):
            return max(self.first_returned, horizon)
        return -NEVER if self.start >= horizon else horizon


@dataclass
class Outage:
    clicks: float = 0.0
    impressions: float = 0.0
    """With `clicks`, fading sums that give the usual rate."""
    heard: int = 0
    last_click: float = 0.0
    last_ranked: float = 0.0
    quiet: float = 0.0
    """Clicks expected since the last one. From `_WAIT` on, the last gap is open."""
    chain: int = 0
    chain_heard: int = 0
    """Silences in a row with only a click or so between them, and `heard` before the last."""
    gaps: list[Gap] = field(default_factory=list)
    dropped: Array = field(default_factory=lambda: totals(NOTHING))

    @property
    def since(self) -> float | None:
        """The time of the last click, during an outage."""
        return self.last_click if self.quiet >= _OUTAGE else None

    @property
    def undecided_since(self) -> float:
        """The window must keep what may yet prove to be chance, however slow the traffic."""
        return self.gaps[-1].start if _WAIT <= self.quiet < _OUTAGE else NEVER

    def set_aside(self, least: float = _SUSPECT) -> Array:
        """Impressions and clicks that were dropped, or wait in a silence of at least this size."""
        waiting = [totals(gap.held) for gap in self.gaps if gap.missing >= least]
        return np.asarray(sum(waiting, self.dropped))

    def listen(self, ranked: Floats, clicks: Floats, horizon: float) -> None:
        """The times of new impressions, and those at which new clicks were received."""
        ranked, clicks = ranked[ranked <= horizon], np.sort(clicks[clicks <= horizon])
        self.last_click, earlier = min(self.last_click, horizon), min(self.last_ranked, horizon)
        # Spell i lies between two clicks; the last is still going on.
        ends = np.append(np.maximum(clicks, self.last_click), NEVER)
        spells = ends.searchsorted(ranked[ranked > self.last_click])
        sizes, before = np.bincount(spells, minlength=len(ends)), np.arange(len(ends))
        usual = (self.clicks + before) / np.maximum(self.impressions + sizes.cumsum() - sizes, 1)
        usual = usual.clip(max=1) * (self.heard + before >= _FEWEST_CLICKS)
        missing, was_open = usual * sizes, self.quiet >= _WAIT
        missing[0] += self.quiet
        silent = missing >= _OUTAGE
        silent[0] |= was_open
        silent[-1] |= missing[-1] >= _WAIT
        ordinary = len(ranked) - int(sizes[silent].sum())
        for i in np.flatnonzero(silent).tolist():
            if i or not was_open:
                self._open(max(float(ends[i - 1]) if i else self.last_click, earlier), i)
            gap = self.gaps[-1]
            gap.end, gap.missing = max(float(ends[i]), earlier), float(missing[i])
            gap.ranked += int(sizes[i])
            # Clicks do get through, one by one. So it is the ads that are shown that get none.
            if self.chain >= 3 and gap.missing >= _SUSPECT and len(self.gaps) > 1:
                self.gaps[-2].missing = _SUSPECT
        for gap in self.gaps:
            gap.expected_since += float(usual[0]) * int(np.count_nonzero(ranked > gap.end))
        self.quiet, self.last_ranked = float(missing[-1]), float(ranked.max(initial=earlier))
        self.last_click = float(clicks.max(initial=self.last_click))
        kept = 0.5 ** min(float(usual[0]) * ordinary / _HALF_LIFE, 10)
        self.clicks = self.clicks * kept + len(clicks)
        self.impressions = self.impressions * kept + ordinary
        self.heard += len(clicks)

    def divert(self, rows: Outcomes) -> Array:
        """Holds back what it must of the trusted rows, and returns which those are."""
        free = rows.trusted.copy()
        for gap in self.gaps:
            inside = free & (gap.start < rows.time) & (rows.time <= gap.end)
            if gap.end == NEVER:  # also older impressions, whose late clicks could not have come
                inside |= free & (rows.exposure > 0) & (rows.shown == 0) & (rows.clicks == 0)
            waiting = inside & (rows.time < gap.trusted_from)
            returned = rows.time[waiting & (rows.clicks > 0)]
            gap.returned += len(returned)
            gap.first_returned = float(returned.min(initial=gap.first_returned))
            gap.oldest_clicked = float(rows.time[rows.clicks > 0].min(initial=gap.oldest_clicked))
            if gap.mask:
                waiting[inside] |= rows.request[inside] & gap.mask > 0
            if waiting.any():
                free &= ~waiting
                gap.held = np.concatenate([gap.held, hold(rows, waiting)])
                self._thin(gap)
        return np.asarray(rows.trusted & ~free)

    def redeem(self, horizon: float, forgotten: float) -> Array:
        """What is trusted again. Impressions from before `horizon` can get no more clicks."""
        freed = [NOTHING]
        for gap in self.gaps:
            if gap.missing >= _OUTAGE:
                self._drop(gap, (gap.start < gap.held["time"]) & (gap.held["time"] < horizon))
            if gap.end < NEVER and (start := gap.redeemed_from(horizon)) < gap.trusted_from:
                rows = (times := gap.held["time"]) >= start
                if start <= horizon and gap.missing >= _OUTAGE:
                    # Older impressions have had their late clicks too, if those still counted.
                    older = times <= gap.start
                    rows[older] = times[older] >= min(horizon, gap.oldest_clicked)
                self.impressions += gap.ranked * (float(rows.mean()) if len(rows) else 1)
                freed.append(gap.held[rows])
                gap.held, gap.trusted_from, gap.ranked, gap.returned = gap.held[~rows], start, 0, 0
        for gap in [gap for gap in self.gaps if gap.end < forgotten]:
            self._drop(gap, np.ones(len(gap.held), bool))
        open_ = (gap for gap in self.gaps if gap.end >= forgotten)
        self.gaps = [gap for gap in open_ if gap.mask or gap.trusted_from > -NEVER]
        return np.concatenate(freed)

    def pause(self, seconds: float) -> Array:
        """Ranking has stopped for this long, so a short silence will not be broken."""
        if not _WAIT <= self.quiet < _SUSPECT:
            return NOTHING
        gap = self.gaps[-1]
        if seconds < _PAUSE_REQUESTS * (self.last_ranked - gap.start) / max(gap.ranked, 1):
            return NOTHING
        held, gap.held = gap.held, NOTHING
        return held

    def state(self) -> State:
        gaps = [vars(gap) | {"held": gap.held.view(np.uint8)} for gap in self.gaps]
        return vars(self) | {"gaps": {str(i): gap for i, gap in enumerate(gaps)}}

    @classmethod
    def from_state(cls, state: State) -> "Outage":
        gaps = [Gap(**gap | {"held": gap["held"].view(HELD)}) for gap in state["gaps"].values()]
        return replace(cls(**state), gaps=gaps)

    def _open(self, start: float, clicks: int) -> None:
        """`clicks` of this batch came before it."""
        again = self.gaps and self.gaps[-1].missing >= _OUTAGE
        lone = self.heard + clicks - self.chain_heard <= _LONE_CLICKS
        self.chain, self.chain_heard = self.chain + 1 if again and lone else 1, self.heard + clicks
        self.gaps.append(Gap(start))

    def _thin(self, gap: Gap) -> None:
        while True:
            self._drop(gap, gap.held["request"] & gap.mask > 0)
            if len(gap.held) <= _MOST_HELD or gap.mask >= 2**31:
                return
            gap.mask = gap.mask * 2 + 1

    def _drop(self, gap: Gap, rows: Array) -> None:
        if rows.any():
            self.dropped = self.dropped + totals(gap.held[rows])
            gap.held = gap.held[~rows]
