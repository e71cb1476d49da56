"""Keeping impressions from the model while no clicks arrive.

Silence is measured in the clicks that would have come at the usual rate. What is ranked during one
waits. It is learnt after all if the silence was short enough to be chance, or if its clicks turn
up, as when an ad server sends them in batches. Otherwise it is dropped when its click window ends.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence

import msgspec
from xxhash import xxh3_64_intdigest

from adbandit.learning.join import Change

_FEWEST_CLICKS = 50  # before there is a usual rate
_HALF_LIFE = 200  # of the usual rate, in clicks
# In missing clicks. A model that follows drift would believe a mere twenty, so waiting starts
# early. Even a tenfold fall in the rate seldom looks like an outage.
_WAIT, _SUSPECT, _OUTAGE = 4, 20, 60
_PAUSE_SECONDS, _PAUSE_REQUESTS = 2.0, 20
_MOST_WAITING = 50_000


class _Gap(msgspec.Struct):
    """The impressions in (start, end]."""

    start: float
    end: float = 1e12
    missing: float = 0.0
    ranked: int = 0
    """With `missing`, over all arms."""
    watched: int = 0
    returned: int = 0
    """Its impressions that this arm is told of, and their clicks that have come since."""
    expected_since: float = 0.0
    waiting: list[Change] = []
    mask: int = 0
    """Only requests whose hash has none of these bits are kept, so that memory is bounded."""
    redeemed: bool = False

    def keeps(self, change: Change) -> bool:
        return not xxh3_64_intdigest(change.impression.request_id.encode()) & self.mask

    def was_harmless(self) -> bool:
        returned = self.returned * self.ranked / max(self.watched, 1)
        burst = self.returned >= 3 and returned >= 10 + 2 * self.expected_since
        return self.missing < _OUTAGE or burst or returned >= 0.6 * self.missing


class Silence(msgspec.Struct):
    clicks: float = 0.0
    impressions: float = 0.0
    """With `clicks`, fading sums that give the usual rate over all arms."""
    heard: int = 0
    last_click: float = 0.0
    latest: float = 0.0
    quiet: float = 0.0
    """Clicks expected since the last one."""
    gaps: list[_Gap] = []
    dropped: int = 0

    @property
    def since(self) -> float | None:
        """The time of the last click, during an outage."""
        return self.last_click if self.quiet >= _OUTAGE else None

    @property
    def set_aside(self) -> int:
        """Impressions that wait, or were dropped."""
        suspect = (gap for gap in self.gaps if gap.missing >= _SUSPECT)
        return self.dropped + sum(_learnable(gap.waiting) for gap in suspect)

    def sift(
        self, changes: list[Change], ranked: Sequence[float], clicks: Sequence[float]
    ) -> list[Change]:
        """The changes to learn now. `ranked` and `clicks` are the batch's times, in all arms."""
        self._listen(ranked, clicks)
        if not self.gaps:
            return changes
        passed = self._divert(changes, quiet=not clicks and self.quiet >= _WAIT)
        for gap in self.gaps:
            if gap.end <= self.last_click and not gap.redeemed and gap.was_harmless():
                passed = gap.waiting + passed
                gap.waiting, gap.redeemed = [], True
                self.impressions += gap.ranked
        self.gaps = [gap for gap in self.gaps if gap.mask or not gap.redeemed]
        self._thin()
        return passed

    def pause(self, seconds: float) -> list[Change]:
        """Ranking has stopped for this long. Returns what waits, if the silence is a short one."""
        if not _WAIT <= self.quiet < _SUSPECT:
            return []
        gap = self.gaps[-1]
        spacing = (self.latest - gap.start) / max(gap.ranked, 1)
        if seconds < max(_PAUSE_SECONDS, _PAUSE_REQUESTS * spacing):
            return []
        waiting, gap.waiting = gap.waiting, []
        return waiting

    def expire(self, horizon: float) -> None:
        """No more clicks can come for impressions from before `horizon`."""
        while self.gaps and self.gaps[0].end < horizon:
            self.dropped += _learnable(self.gaps.pop(0).waiting)
        for gap in self.gaps[:1]:
            if gap.missing >= _OUTAGE and gap.start < horizon:
                self._keep(gap, lambda change: change.impression.time >= horizon)

    def _listen(self, ranked: Sequence[float], clicks: Sequence[float]) -> None:
        usual = self.clicks / self.impressions if self.heard >= _FEWEST_CLICKS else 0.0
        current = self.gaps[-1] if self.quiet >= _WAIT else None
        inside, after = 0, len(ranked)
        if clicks:
            first = max(min(clicks), self.last_click)
            if current:
                current.end = max(first, current.start)
                inside = sum(time <= first for time in ranked)
                current.missing += usual * inside
                current.ranked += inside
            self.last_click = max(self.last_click, current.end if current else first, *clicks)
            after = sum(time > self.last_click for time in ranked)
            self.quiet, current = 0.0, None
        self.quiet += usual * after
        for gap in self.gaps:
            if gap is not current:
                gap.expected_since += usual * (len(ranked) - inside)
        if self.quiet >= _WAIT:
            if current is None:
                self.gaps.append(current := _Gap(max(self.last_click, self.latest)))
            current.missing = self.quiet
            current.ranked += after
            inside += after
        self.latest = max(self.latest, max(ranked, default=0.0))
        self._follow_rate(len(ranked) - inside, len(clicks), usual)

    def _follow_rate(self, impressions: int, clicks: int, usual: float) -> None:
        kept = math.pow(0.5, min(usual * impressions / _HALF_LIFE, 10))
        self.clicks = self.clicks * kept + clicks
        self.impressions = max(self.impressions * kept + impressions, 1.0)
        self.heard += clicks

    def _divert(self, changes: list[Change], quiet: bool) -> list[Change]:
        starts, passed = [gap.start for gap in self.gaps], []
        for change in changes:
            time = change.impression.time
            place = bisect_left(starts, time) - 1
            if place >= 0 and time <= self.gaps[place].end:
                gap = self.gaps[place]
                gap.returned += change.clicked
                gap.watched += change.shown
            elif quiet and change.released and not change.shown:
                gap = self.gaps[-1]  # an older impression, whose late click could not have come
            else:
                passed.append(change)
                continue
            if not gap.keeps(change):
                self.dropped += change.shown and change.learnt
            elif gap.redeemed:
                passed.append(change)
            else:
                change.impression = change.impression.detached()
                gap.waiting.append(change)
        return passed

    def _thin(self) -> None:
        while sum(len(gap.waiting) for gap in self.gaps) > _MOST_WAITING:
            gap = max(self.gaps, key=lambda gap: len(gap.waiting))
            gap.mask = gap.mask * 2 + 1
            self._keep(gap, gap.keeps)

    def _keep(self, gap: _Gap, wanted: Callable[[Change], bool]) -> None:
        before, gap.waiting = _learnable(gap.waiting), list(filter(wanted, gap.waiting))
        self.dropped += before - _learnable(gap.waiting)


def _learnable(changes: Sequence[Change]) -> int:
    return sum(change.shown and change.learnt for change in changes)
