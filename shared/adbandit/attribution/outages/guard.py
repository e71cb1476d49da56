"""Detecting that feedback has fallen or stopped (docs/monitoring.md, "When feedback is lost").

One `Guard` watches one kind of feedback: clicks, impression events or conversions. It cuts time
into cohorts, and compares the feedback that each got with what the usual rate predicts. Viterbi's
algorithm labels each cohort as usual, a burst or fallen. A run of fallen cohorts is a `Fall`, which
is doubted until its feedback turns up, or until it has lasted long enough to be a real change.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.core.compiled import compiled
from adbandit.core.stored.checkpoint import State

NEVER = 1e12
COHORT = np.dtype(
    [
        ("first", "<f8"),
        ("end", "<f8"),  # it has all that is later than the end of the one before
        ("due", "<f8"),  # chances of feedback, such as impressions
        ("guess", "<f8"),  # a second measure of those, such as their predicted clicks
        ("came", "<f8"),
        ("level", "i1"),
        ("anew", "?"),  # the usual rate is measured from here on
        ("unheard", "?"),  # for a time, no feedback at all had come since it began
    ]
)
USUAL, BURST, FALLEN = range(3)  # and further levels, one for each of `FeedbackKind.falls`
_BURST, _OTHER_MIX = 3.0, 0.7

# In log likelihood. A change of level costs the first, which chance pays once in 1,000 times.
# It costs less within a fall, as late feedback softens both ends of a silence.
_CHANGE, _WITHIN, _SURE, _LASTING = 7.0, 3.0, 14.0, 5.0
_MEMORY, _MEMORY_WINDOWS = 500.0, 1 / 6  # of the usual rate: the longer of these two
_REAL_AFTER, _BRIEF = 1.1, 0.05  # click windows
_FEWEST_USUAL, _FEWEST_REAL, _FEWEST_BURST = 20, 10, 5  # events
_GRACE = 2.0  # seconds in which feedback may still be on its way
_A_BATCH, _MOST_COHORTS = 512, 1024


class FeedbackKind(NamedTuple):
    """What differs between choices of feedback."""

    falls: tuple[float, ...]
    """The shares of the usual rate that it tells apart. The last stands for silence."""
    material: float
    """A fall that ends before so many events are missing does no harm."""
    prior: tuple[float, float] = (0.0, 0.0)
    """Events and chances, for a usual rate before there is one."""
    may_last: bool = True
    """A fall can be real."""
    bunched: bool = False
    """Events that were late count when they come, so a burst belongs to the fall before it."""
    binomial: bool = False
    """Nearly every chance brings its event."""


class Fall(NamedTuple):
    """Of the times in (start, end]. The end is NEVER while it goes on."""

    start: float
    end: float
    missing: float
    evidence: float
    share: float
    """What came, over what was expected."""
    silent_since: float | None = None
    """When the last feedback came, if much has been missed since."""
    easing: bool = False
    """It was a silence, and too little has been missed since to say that it goes on."""


class Guard:
    def __init__(self, kind: FeedbackKind, window: float, kept: float = 0.0) -> None:
        """`window` is the click window. Late feedback can change its mind for `kept` seconds."""
        self._kind, self._window, self._kept = kind, window, max(kept, 3 * window)
        self._silent = FALLEN + len(kind.falls) - 1
        self.cohorts: Array = np.zeros(0, COHORT)
        self.falls: list[Fall] = []
        self._heard, self._unreviewed = -NEVER, NEVER

    @property
    def open(self) -> Fall | None:
        return self.falls[-1] if self.falls and self.falls[-1].end == NEVER else None

    @property
    def sure(self) -> bool:
        """Whether a fall goes on that is beyond chance, and matters."""
        fall = self.open
        return bool(fall and fall.missing >= self._kind.material and fall.evidence >= _SURE)

    @property
    def alarm(self) -> Fall | None:
        return self.open if self.sure and not self.falls[-1].easing else None

    def doubts(self, times: Floats) -> Array:
        borders = np.array([fall[:2] for fall in self.falls]).ravel()
        return np.asarray(borders.searchsorted(np.minimum(times, NEVER)) % 2 == 1)

    def pieces(self, start: float, end: float) -> Iterator[tuple[float, float, bool]]:
        """(start, end] in parts, each with whether it is doubted."""
        inner = [time for fall in self.falls for time in fall[:2] if start < time < end]
        for stop in (*inner, end) if start < end else ():
            yield start, stop, bool(self.doubts(np.array([stop]))[0])
            start = stop

    def note(self, times: Floats, due: Floats, guess: Floats, came: Floats) -> None:
        """Counts are signed."""
        last = self.cohorts["end"][-1] if len(self.cohorts) else -np.inf
        # Feedback on chances that it has not counted would raise the usual rate.
        own = times >= (
            self.cohorts["first"][0] if len(self.cohorts) else times[due > 0].min(initial=NEVER)
        )
        times, self._unreviewed = times[own], min(self._unreviewed, last)
        if len(later := np.sort(times[times > last])):
            ends = np.unique(later[:: -(len(later) // _A_BATCH + 1)])
            new = np.zeros(len(ends), COHORT)
            new["end"] = ends
            new["first"] = later[later.searchsorted(np.append(last, ends[:-1]), "right")]
            self.cohorts = np.concatenate([self.cohorts, new])
        places = self.cohorts["end"].searchsorted(times)
        for name, counts in (("due", due), ("guess", guess), ("came", came)):
            sums = self.cohorts[name] + np.bincount(places, counts[own], len(self.cohorts))
            self.cohorts[name] = sums.clip(min=0)

    def hear(self, received: Floats) -> None:
        """For feedback that comes after its chance, and not with it."""
        self._heard = float(received.max(initial=self._heard))

    def review(
        self,
        now: float,
        horizon: float,
        arrived: Callable[[Floats], Floats] | None = None,
        idle: bool = False,
    ) -> None:
        """`arrived` gives, for ages, the share of the feedback that has had time to come."""
        cohorts = self.cohorts = self.cohorts[: self.cohorts["end"].searchsorted(horizon, "right")]
        self._heard = min(self._heard, horizon)
        shares: Floats = np.ones(len(cohorts))
        judged = shares > 0
        if arrived:
            shares = arrived(now - (cohorts["first"] + cohorts["end"]) / 2)
            cohorts["unheard"] |= cohorts["first"] > self._heard
            judged = cohorts["unheard"] | (cohorts["end"] < now - _GRACE) | idle
        first = int(cohorts["end"].searchsorted(min(now - self._kept, self._unreviewed)))
        self._unreviewed = NEVER
        # The usual rate rests on the levels, and they on it.
        for _ in range(8):
            expected, scores = self._scores(shares)
            expected[~judged], scores[~judged] = 0, 0
            changed = _relabel(cohorts["level"], scores, first)
            if not (changed or self._pool(first) or self._accept_lasting(scores)):
                break
        self.falls = self._falls(expected, cohorts["came"] * judged, scores)
        if len(cohorts) > _MOST_COHORTS:
            self._merge(first)

    def accept(self, start: float) -> None:
        """The open fall is real, from this time on."""
        first = int(self.cohorts["end"].searchsorted(start, "right"))
        self.cohorts["level"][first:], self.cohorts["anew"][first : first + 1] = USUAL, True
        self.falls = [fall for fall in self.falls if fall.end < NEVER]

    def state(self) -> State:
        return {"cohorts": self.cohorts.view(np.uint8), "falls": self.falls, "heard": self._heard}

    def restore(self, state: State) -> None:
        self.cohorts, self._heard = state["cohorts"].view(COHORT), state["heard"]
        self.falls = [Fall(*fall) for fall in state["falls"]]

    def _scores(self, shares: Floats) -> tuple[Floats, Floats]:
        kind, memory = self._kind, self._window * _MEMORY_WINDOWS
        falls, prior = np.array(kind.falls), np.array(kind.prior, float)
        return _scores(self.cohorts, shares, falls, prior, memory, kind.binomial, self._heard)

    def _falls(self, expected: Floats, came: Floats, scores: Floats) -> list[Fall]:
        levels, ends = self.cohorts["level"], self.cohorts["end"]
        falls = []
        for a, b in _runs(levels >= FALLEN):
            due, got = float(expected[a:b].sum()), float(came[a:b].sum())
            evidence = float(scores[np.arange(a, b), levels[a:b]].sum())
            start, end = ends.item(a - 1) if a else -NEVER, ends.item(b - 1)
            if b == len(levels) or due - got >= self._kind.material:
                end = NEVER if b == len(levels) else end
                unheard = expected[a:b][self.cohorts["first"][a:b] > self._heard].sum()
                since = self._heard if unheard >= self._kind.material / 2 else None
                last = a + np.flatnonzero(levels[a:b] == self._silent).max(initial=-1) + 1
                easing = a < last < b and (expected - came)[last:b].sum() < self._kind.material
                share = got / max(due, 1e-9)
                falls.append(Fall(start, end, due - got, evidence, share, since, bool(easing)))
        return falls

    def _pool(self, first: int) -> bool:
        """Spreads a burst over the fall that it follows. Returns whether there was one."""
        levels, came, due = (self.cohorts[name] for name in ("level", "came", "due"))
        for a, b in _runs(levels >= FALLEN) if self._kind.bunched else ():
            stop = b + int(np.append(levels[b:] == BURST, False).argmin())
            # With no usual rate yet, a burst has more than all the chances since could explain.
            usual = came[:a].sum() >= _FEWEST_USUAL
            if b > first and came[b:stop].sum() >= _FEWEST_BURST + 2 * due[b:stop].sum() * (
                not usual
            ):
                came[a:stop] = due[a:stop] * (came[a:stop].sum() / due[a:stop].sum())
                levels[b:stop] = levels[b - 1]
                return True
        return False

    def _accept_lasting(self, scores: Floats) -> bool:
        """A new level that has outlasted the click window becomes the usual one."""
        levels, ends = self.cohorts["level"], self.cohorts["end"]
        if (
            not len(levels)
            or levels[-1] == USUAL
            or (levels[-1] > BURST and not self._kind.may_last)
        ):
            return False
        silent = levels == self._silent
        for a, b in _runs(silent):  # a deep fall has such moments by chance
            silent[a:b] = b == len(levels) or ends[b - 1] - ends[a] > _BRIEF * self._window
        alike = (
            levels == BURST if levels[-1] == BURST else (levels >= FALLEN) & (silent == silent[-1])
        )
        start = _runs(alike)[-1][0]
        late = np.arange(ends.searchsorted(ends[start] + _REAL_AFTER * self._window) + 1, len(ends))
        heard = not silent[-1] or self.cohorts["came"][late].sum() >= _FEWEST_REAL
        if lasts := bool(heard and scores[late, levels[late]].sum() > _LASTING):
            self.accept(ends.item(start - 1) if start else -NEVER)
        return lasts

    def _merge(self, first: int) -> None:
        """Forgets what the usual rate no longer needs, and joins all but the newest cohorts."""
        usual = self.cohorts["came"][:first] * (self.cohorts["level"][:first] == USUAL)
        cohorts = self.cohorts[np.count_nonzero(usual[::-1].cumsum()[:-1] > 4 * _MEMORY) :]
        parts, due = _MOST_COHORTS // 4, cohorts["due"].cumsum()
        begins = np.diff(due * parts // max(due[-1], 1), prepend=-1) > 0
        begins |= (np.diff(cohorts["level"], prepend=-1) != 0) | cohorts["anew"]
        begins[-parts:] = True
        starts = np.flatnonzero(begins)
        self.cohorts = cohorts[starts]
        self.cohorts["end"] = cohorts["end"][np.append(starts[1:], len(cohorts)) - 1]
        for name in ("due", "guess", "came"):
            self.cohorts[name] = np.add.reduceat(cohorts[name], starts)


def _runs(flags: Array) -> list[list[int]]:
    """The start and the stop of each run of True."""
    runs: list[list[int]] = (
        np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    )
    return runs


@compiled
def _scores(
    cohorts: Array,
    shares: Floats,
    falls: Floats,
    prior: Floats,
    memory: float,
    binomial: bool,
    heard: float,
) -> tuple[Floats, Floats]:
    """What each cohort should have brought, and each level's log likelihood over the usual one's.

    Where the two measures of its chances differ, or the rate is unsure, the usual level gains.
    """
    expected, scores = np.zeros(len(cohorts)), np.zeros((len(cohorts), FALLEN + len(falls)))
    came, due, guess = prior[0], prior[1], prior[1]
    for i in range(len(cohorts)):
        one = cohorts[i]
        if one["anew"]:
            came = due = guess = 0.0
        n, g, k = one["due"] * shares[i], one["guess"] * shares[i], one["came"] * (shares[i] > 0)
        part = n / due if due else 0.0
        if came > 1 and due:
            # No guess excuses a silence: a model that has learnt one silence expects the next.
            other = g / guess if g and guess and not -NEVER < heard < one["first"] else part
            # A slightly lower guess may be no other traffic, but a model that has learnt the loss.
            expected[i] = low = (came - math.sqrt(came)) * (
                other if other < _OTHER_MIX * part else part
            )
            scores[i, BURST] = k * math.log(_BURST)
            scores[i, BURST] -= (_BURST - 1) * (came + math.sqrt(came)) * max(part, other)
            rate = min(low / n, 0.95) if n else 0.0
            for j, share in enumerate(falls):
                rest = max(n - k, 0) * math.log((1 - share * rate) / (1 - rate))
                scores[i, FALLEN + j] = k * math.log(share) + (
                    rest if binomial else (1 - share) * low
                )
        else:
            scores[i, BURST:] = -NEVER
        if one["level"] == USUAL:
            seconds = one["end"] - cohorts[max(i - 1, 0)]["end"]
            kept = math.exp(-min(came * part / _MEMORY, seconds / memory, 2.0))
            came, due, guess = came * kept + k, due * kept + n, guess * kept + g
    return expected, scores


@compiled
def _relabel(levels: Array, scores: Floats, first: int) -> bool:
    """From the `first` cohort on. Returns whether any level has changed."""
    count, choices = scores.shape
    best, origins = np.full(choices, -NEVER), np.zeros((count, choices), np.int8)
    best[levels[first - 1] if first else USUAL] = 0
    for i in range(first, count):
        before = best.copy()
        for level in range(choices):
            origin = level
            for other in range(choices):
                score = before[other] - (_WITHIN if min(level, other) >= FALLEN else _CHANGE)
                if score > best[level]:
                    best[level], origin = score, other
            best[level], origins[i, level] = best[level] + scores[i, level], origin
    level, changed = int(best.argmax()), False
    for i in range(count - 1, first - 1, -1):
        changed |= levels[i] != level
        levels[i], level = level, origins[i, level]
    return changed
