"""Keeping clicks from the models while no `impression` events arrive.

Under `impressions = "confirmed"` a click also proves its impression. If that is the only proof,
every ad that was shown seems to be clicked. So a run of such clicks is an outage too, and each of
them is trusted only if its own `impression` event turns up. The same holds while clearly more
clicks than usual come unconfirmed, as when one ad server of several has lost those events.
"""

from dataclasses import dataclass, field

import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.checkpoint import State
from adbandit.joining.held import HELD, NOTHING, hold, totals
from adbandit.joining.outage import NEVER
from adbandit.outcomes import Outcomes

_OUTAGE = 10  # clicks in a row, on ads ranked since the last confirmation
_RECENT, _USUAL = 50, 2000  # half-lives, in clicks
_MATERIAL = 0.1  # a rise in the share of clicks that come unconfirmed


@dataclass
class Unconfirmed:
    last: float = -NEVER
    """When the last confirmation was received."""
    run: int = 0
    gaps: list[list[float]] = field(default_factory=list)
    """The (start, end] of each outage that is over."""
    held: Array = field(default_factory=NOTHING.copy)
    dropped: Array = field(default_factory=lambda: totals(NOTHING))
    shares: Floats = field(default_factory=lambda: np.zeros((2, 2)))
    """Fading sums of unconfirmed clicks and of all: the recent ones, and the usual."""
    partial_since: float = NEVER

    @property
    def silent(self) -> bool:
        return self.run >= _OUTAGE or self.partial_since < NEVER

    def set_aside(self) -> Array:
        return np.asarray(self.dropped + totals(self.held))

    def divert(
        self, rows: Outcomes, clicks: Floats, confirmations: Floats, horizon: float
    ) -> Array:
        """Holds back what it must, and returns which rows those are.

        `clicks` has, for each row, when its unconfirmed click was received, or NaN.
        """
        new = np.sort(confirmations[confirmations <= horizon])
        starts = np.maximum.accumulate(np.append(min(self.last, horizon), new))
        spells = starts.searchsorted(rows.time) - 1
        unheard = ~np.isnan(clicks) & (spells == starts.searchsorted(clicks, "right") - 1)
        runs = np.bincount(spells[unheard & (spells >= 0)], minlength=len(starts))
        runs[0] += self.run
        self.gaps += [starts[i : i + 2].tolist() for i in np.flatnonzero(runs[:-1] >= _OUTAGE)]
        self.last, self.run = float(starts[-1]), int(runs[-1])
        self._compare(rows.time[rows.clicks > 0], ~np.isnan(clicks[rows.clicks > 0]))
        chosen = ~np.isnan(clicks) & self._in_outage(rows.time)
        if (retracted := rows.shown < 0).any():  # it waits beside what it takes back
            chosen |= retracted & np.isin(rows.key, self.held["key"])
        self.held = np.concatenate([self.held, hold(rows, chosen)])
        return np.asarray(chosen)

    def redeem(self, confirmed: Ints, forgotten: float) -> Array:
        """What is trusted again. `confirmed` has the keys of the newly confirmed impressions."""
        freed = np.isin(self.held["key"], confirmed) | ~self._in_outage(self.held["time"])
        lost = ~freed & (self.held["time"] < forgotten)
        self.dropped = self.dropped + totals(self.held[lost])
        self.gaps = [gap for gap in self.gaps if gap[1] >= forgotten]
        found, self.held = self.held[freed], self.held[~freed & ~lost]
        return np.asarray(found)

    def pause(self) -> Array:
        """Traffic has stopped, so a few first clicks need not wait for a first confirmation."""
        if self.last > -NEVER or self.run >= _OUTAGE / 2:
            return NOTHING
        held, self.held = self.held, NOTHING
        return held

    def state(self) -> State:
        return vars(self) | {"held": self.held.view(np.uint8)}

    @classmethod
    def from_state(cls, state: State) -> "Unconfirmed":
        return cls(**state | {"held": state["held"].view(HELD)})

    def _compare(self, times: Floats, alone: Array) -> None:
        """Of new clicks: when their ads were ranked, and whether they came unconfirmed."""
        if self.run >= _OUTAGE:  # a total loss ends as soon as one event comes
            if self.partial_since < self.last:
                self.gaps.append([self.partial_since, self.last])
            self.partial_since, self.shares[0] = NEVER, 0
            return
        for start in range(0, len(times), _OUTAGE):
            part, (recent, usual) = alone[start : start + _OUTAGE], self.shares
            recent[:] = recent * 0.5 ** (len(part) / _RECENT) + [part.sum(), len(part)]
            share = (usual[0] + 1) / (usual[1] + 2)
            error = np.sqrt(share * (1 - share) * (1 / recent[1] + 1 / (usual[1] + 1)))
            rise = recent[0] / recent[1] - share
            if rise > _MATERIAL + 3 * error:
                self.partial_since = min(self.partial_since, float(times[start:].min()) - 1e-3)
            elif rise < _MATERIAL / 2 and self.partial_since < NEVER:
                self.gaps.append([self.partial_since, float(times[: start + _OUTAGE].max())])
                self.partial_since = NEVER
            if self.partial_since == NEVER and not self._in_outage(times[start : start + 1]).any():
                usual[:] = usual * 0.5 ** (len(part) / _USUAL) + [part.sum(), len(part)]

    def _in_outage(self, times: Floats) -> Array:
        held = (times > self.last) & (self.run >= _OUTAGE or self.last == -NEVER)
        held |= times > self.partial_since
        for start, end in self.gaps:
            held |= (start < times) & (times <= end)
        return np.asarray(held)
