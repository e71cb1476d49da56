"""Noticing a feature that requests no longer carry, or that has begun to come misspelt."""

import difflib
import re
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from adbandit.features.encoder import folded
from adbandit.features.tokens import MOST_NAMES
from adbandit.schema import Features, Lack

_SIDES = ("context", "features")
_WINDOW, _RARE = 200, 0.05  # rows in which a name's share is measured; a share
_SURE = 30.0  # rows that would usually have had the name
_FEWEST_MISSPELT, _FORGIVEN = 5, 1000  # rows with the wrong name; rows without it
_HALF_LIFE, _LONGEST_NAME = 7 * 24, 100  # hours; characters


class Presence:
    """Safe to use from several threads."""

    def __init__(self) -> None:
        self.usual: dict[str, float] = {}
        """The highest share of rows that has had each name; it fades over weeks."""
        self._absent: dict[str, float] = {}
        """Rows since each last came."""
        self._misspelt: dict[str, list[Any]] = {}
        """For a wrong name: the right one, its rows, and the rows since it last came."""
        self._window, self._rows = Counter[str](), Counter[str]()
        self._lock, self._hour = threading.Lock(), 0

    def expect(self, usual: Mapping[str, float]) -> None:
        with self._lock:
            self.usual = dict(usual)

    def observe(
        self,
        contexts: Sequence[Features],
        ads: Sequence[Features],
        each: float = 1,
        learn: bool = False,
    ) -> None:
        """One row in `each`. If it is to `learn`, their names become usual."""
        with self._lock:
            for side, rows in zip(_SIDES, (contexts, ads), strict=True):
                kinds = Counter(tuple(n for n in row if row[n] is not None) for row in rows)
                names = [({*_names(side, kind)}, count) for kind, count in kinds.items()]
                self._compare(side, names, each)
                if learn:
                    self._learn(side, names)

    def settle(self) -> None:
        """A file's names are usual however few its rows."""
        for side in _SIDES:
            self._close_window(side)

    def fade(self, now: float) -> None:
        hours, self._hour = int(now // 3600) - self._hour, int(now // 3600)
        kept = 0.5 ** (min(max(hours, 0), 24) / _HALF_LIFE) if hours != self._hour else 1
        self.usual = {n: share * kept for n, share in self.usual.items() if share * kept >= _RARE}

    def lacks(self) -> list[Lack]:
        with self._lock:
            found = {
                name: Lack(name=name, rows=round(self._absent[name]))
                for name, share in self.usual.items()
                if self._absent.get(name, 0) * share >= _SURE
            }
            for wrong, (name, rows, _) in self._misspelt.items():
                if rows >= _FEWEST_MISSPELT:
                    found[name] = Lack(name=name, rows=round(rows), instead=wrong)
        return [found[name] for name in sorted(found)]

    def state(self) -> dict[str, Any]:
        parts = self.usual, self._absent, self._misspelt, self._window, self._rows
        return {"parts": [list(part.items()) for part in parts], "hour": self._hour}

    def restore(self, state: Mapping[str, Any] | None) -> None:
        self._hour = state["hour"] if state else 0
        parts: Any = self.usual, self._absent, self._misspelt, self._window, self._rows
        for part, items in zip(parts, state["parts"] if state else (), strict=False):
            part.clear()
            part.update(dict(items))

    def _compare(self, side: str, kinds: Sequence[tuple[set[str], int]], each: float) -> None:
        usual, total = (
            {n for n in self.usual if n.startswith(side)},
            sum(n for _, n in kinds) * each,
        )
        carried = set().union(*(names for names, _ in kinds))
        for name in usual:
            self._absent[name] = 0 if name in carried else self._absent.get(name, 0) + total
        for wrong, found in list(self._misspelt.items()):
            found[2] = 0 if wrong in carried else found[2] + total * wrong.startswith(side)
            if found[2] > _FORGIVEN or found[0] not in self.usual:
                del self._misspelt[wrong]
        for names, count in kinds[:16]:
            lacking = usual - names - self._misspelt.keys()
            for name in sorted(names - (usual - self._misspelt.keys()))[:16] if lacking else ():
                if meant := _meant(name, lacking):
                    self._misspelt.setdefault(name, [meant, 0, 0])[1] += count * each
        for name in list(self._misspelt)[MOST_NAMES:]:
            del self._misspelt[name]

    def _learn(self, side: str, kinds: Sequence[tuple[set[str], int]]) -> None:
        for names, count in kinds:
            self._window.update(dict.fromkeys(names - self._misspelt.keys(), count))
            self._rows[side] += count
        if self._rows[side] >= _WINDOW:
            self._close_window(side)

    def _close_window(self, side: str) -> None:
        rows = self._rows.pop(side, 0)
        for name in [name for name in self._window if name.startswith(side)]:
            share = self._window.pop(name) / rows
            if share >= _RARE and (name in self.usual or len(self.usual) < 2 * MOST_NAMES):
                self.usual[name] = max(self.usual.get(name, 0), share)
        self._absent = {name: self._absent.get(name, 0) for name in self.usual}


def _names(side: str, spelt: Iterable[str]) -> Iterable[str]:
    return (f"{side}.{folded(name)}" for name in spelt if len(name) <= _LONGEST_NAME)


def _meant(name: str, lacking: Iterable[str]) -> str | None:
    """`slot1` is no misspelling of `slot2`."""
    side, _, own = name.partition(".")
    others = (other.partition(".")[2] for other in lacking)
    unlike = [other for other in others if re.sub(r"\d", "", other) != re.sub(r"\d", "", own)]
    close = difflib.get_close_matches(own, unlike, 1, 0.8)
    swapped = [other for other in unlike if sorted(other) == sorted(own)]
    return f"{side}.{found[0]}" if (found := close or sorted(swapped)) else None
