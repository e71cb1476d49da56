"""Setting aside prices and values so large that one of them could decide an A/B test."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored.checkpoint import State

# Each kind of amount: its column, and how many times the usual one is too many.
_KINDS = (("revenue", 20), ("revenue", 20), ("revenue", 20), ("value", 100))
_BIDS = 10  # a price is also never an outlier within so many times its bid
_USUAL, _FEWEST, _KEPT, _MOST_SUSPECTS = 0.9, 20, 1000, 10_000  # a quantile; amounts


class Suspect(msgspec.Struct, array_like=True):
    kind: int
    split: str
    time: float
    user: int
    named: bool
    amount: float = 0.0
    counted: float = 0.0

    @property
    def column(self) -> str:
        return _KINDS[self.kind][0]


class Outliers:
    """An amount is judged again as the usual one changes, so a new currency is soon believed."""

    def __init__(self) -> None:
        self._recent: list[Floats] = [np.zeros(0)] * len(_KINDS)
        """Of all arms: prices of impressions, of clicks and of conversions, and values."""
        self._suspects: dict[tuple[int, str], Suspect] = {}

    def screen(self, rows: Outcomes, own: Array) -> Outcomes:
        """Without the doubtful amounts among the `own` rows, which `changes` gives if it may."""
        columns = {"revenue": rows.revenue.copy(), "value": rows.value.copy()}
        prices = np.select([rows.clicks != 0, rows.shown != 0], [1, 0], 2)
        followed = np.isin(rows.key, [key for key, _ in self._suspects])
        for kind, (column, _) in enumerate(_KINDS):
            amounts = columns[column]
            chosen = (amounts != 0) & ((prices == kind) | (column == "value"))
            if not chosen.any():
                continue
            self._recent[kind] = np.append(self._recent[kind], amounts[chosen & (amounts > 0)])[
                -_KEPT:
            ]
            least = np.maximum(self._limit(kind) or 0, _BIDS * rows.bid * (column == "revenue"))
            for i in np.flatnonzero(chosen & own & (followed | (amounts > least))).tolist():
                name = rows.key.item(i), column
                if name not in self._suspects and amounts[i] > least[i]:
                    about = rows.split[i], rows.time.item(i), rows.user.item(i), rows.named.item(i)
                    self._suspects[name] = Suspect(kind, *about)
                if suspect := self._suspects.get(name):
                    suspect.amount, amounts[i] = suspect.amount + amounts.item(i), 0
        return replace(rows, revenue=columns["revenue"], value=columns["value"])

    def changes(self) -> Iterator[tuple[Suspect, float]]:
        """What is to be added to the sums, for each suspect whose standing has changed."""
        limits = {kind: self._limit(kind) for kind in {one.kind for one in self._suspects.values()}}
        for place, (name, one) in enumerate(list(self._suspects.items()), -len(self._suspects)):
            usual = one.amount <= (limits[one.kind] or np.inf)
            if change := one.amount * usual - one.counted:
                one.counted = one.amount * usual
                yield one, change
            if (usual and limits[one.kind]) or place < -_MOST_SUSPECTS:
                del self._suspects[name]

    def set_aside(self) -> Iterator[Suspect]:
        return (one for one in self._suspects.values() if one.amount != one.counted)

    def state(self) -> State:
        suspects = msgspec.to_builtins(list(self._suspects.items()))
        return {"recent": [one.tolist() for one in self._recent], "suspects": suspects}

    def restore(self, state: State) -> None:
        self._recent = [np.array(one, float) for one in state["recent"]]
        self._suspects = dict(
            msgspec.convert(state["suspects"], list[tuple[tuple[int, str], Suspect]])
        )

    def _limit(self, kind: int) -> float | None:
        if len(recent := self._recent[kind]) < _FEWEST:
            return None
        return _KINDS[kind][1] * float(np.quantile(recent, _USUAL, method="lower"))
