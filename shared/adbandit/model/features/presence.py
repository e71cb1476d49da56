"""Noticing a feature that requests no longer carry, or that has begun to come misspelt."""

import difflib
import math
import re
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from adbandit.core.wire.schema import Features, MissingFeature
from adbandit.model.features.encoder import folded
from adbandit.model.features.tokens import MOST_NAMES

_WINDOW, _RARE = 200, 0.05  # rows in which a name's share is measured; the least that is followed
_TOLERATED, _ALARM = 0.25, 10.0  # of a name's usual share; rows with it that are overdue
_FEWEST_MISSPELT, _FORGIVEN = 5, 1000  # rows with the wrong name; rows without it
_EVERY_AD, _MOST_ADS = 0.9, 5000
_HALF_LIFE_HOURS, _LONGEST_NAME, _MOST_COMPARED = 7 * 24, 100, 16


class _Name(msgspec.Struct):
    usual: float
    """The highest share of rows that has surely had it; it fades over weeks."""
    overdue: float = 0.0
    """A cumulative sum test: the tolerated share of the rows, less those that had it."""
    absences: float = 0.0


class _Misspelling(msgspec.Struct):
    meant: str
    rows: float = 0.0
    rows_since: float = 0.0


class _Kind(NamedTuple):
    """A kind of row: the names that it has."""

    names: frozenset[str]
    expected: frozenset[str] | None
    """What it should have; None for all that is usual."""


class _Side(msgspec.Struct):
    """The names of one side: contexts, or ads."""

    names: dict[str, _Name] = {}
    misspelt: dict[str, _Misspelling] = {}
    innocent: set[str] = set()
    """New names that have come beside the one that they resemble."""
    window: dict[str, int] = {}
    window_rows: int = 0

    def compare(self, kinds: Counter[_Kind], each: float) -> None:
        for name, known in self.names.items():
            had = sum(count for kind, count in kinds.items() if name in kind.names)
            due = (n for kind, n in kinds.items() if kind.expected is None or name in kind.expected)
            overdue = known.overdue + _TOLERATED * known.usual * (rows := sum(due)) - had
            known.overdue = min(max(overdue, 0), 2 * _ALARM)
            known.absences = (known.absences + each * max(rows - had, 0)) * (overdue > 0)
        for found in self.misspelt.values():
            found.rows_since += each * kinds.total()
        for kind, count in kinds.most_common(_MOST_COMPARED):
            for name in sorted(kind.names - self.names.keys() - self.innocent)[:_MOST_COMPARED]:
                self._suspect(name, kind.names, each * count)
        recent = (item for item in self.misspelt.items() if item[1].rows_since <= _FORGIVEN)
        self.misspelt = dict(list(recent)[:MOST_NAMES])

    def learn(self, kinds: Iterable[tuple[frozenset[str], int]], rows: int, close: bool) -> None:
        """Of so many rows: names, and how many had them."""
        for names, count in kinds:
            for name in names - self.misspelt.keys():
                self.window[name] = self.window.get(name, 0) + count
        self.window_rows = rows = self.window_rows + rows
        if rows >= _WINDOW or close:
            for name, count in self.window.items():
                share = (count - 3 * math.sqrt(count * (1 - count / rows))) / rows
                if share >= _RARE and (name in self.names or len(self.names) < MOST_NAMES):
                    known = self.names.setdefault(name, _Name(share))
                    known.usual = max(known.usual, share)
            self.window, self.window_rows = {}, 0

    def _suspect(self, name: str, beside: frozenset[str], rows: float) -> None:
        found = self.misspelt.get(name)
        if not (meant := found.meant if found else _resembled(name, self.names)):
            return
        if meant in beside:
            self.misspelt.pop(name, None)
            self.innocent = {*sorted(self.innocent)[:MOST_NAMES], name}
        else:
            found = self.misspelt.setdefault(name, _Misspelling(meant))
            found.rows, found.rows_since = found.rows + rows, 0


class Presence:
    """A ranker's threads share one, through `expect`, `observe` and `missing`."""

    def __init__(self) -> None:
        self._sides, self._hour = {"context": _Side(), "features": _Side()}, 0
        self._of_ads: dict[str | None, frozenset[str]] = {}
        self._lock = threading.Lock()

    def usual(self) -> dict[str, float]:
        """By a name with its side, as in `context.device`."""
        sides = self._sides.items()
        return {
            f"{side}.{name}": one.usual for side, own in sides for name, one in own.names.items()
        }

    def expect(self, usual: Mapping[str, float]) -> None:
        with self._lock:
            for side, own in self._sides.items():
                old, own.names, prefix = own.names, {}, f"{side}."
                for name in (
                    name.removeprefix(prefix) for name in usual if name.startswith(prefix)
                ):
                    own.names[name] = old.get(name, _Name(0))
                    own.names[name].usual = usual[prefix + name]

    def observe(self, context: Features, ad: Features) -> None:
        """One request, with any of its candidates."""
        with self._lock:
            for side, row in zip(self._sides.values(), (context, ad), strict=True):
                side.compare(Counter([_Kind(_names([row])[0], None)]), 1)

    def learn(
        self,
        contexts: Sequence[Features],
        ads: Sequence[Features],
        ad_ids: Sequence[str | None],
        each: float,
    ) -> None:
        """Learn the usual names from a sample of one live impression in `each`."""
        of_contexts = Counter(_Kind(names, None) for names in _names(contexts))
        of_ads = Counter(map(self._kind_of_ad, ad_ids, _names(ads)))
        for side, kinds in zip(self._sides.values(), (of_contexts, of_ads), strict=True):
            side.compare(kinds, each)
            side.learn(((kind.names, n) for kind, n in kinds.items()), kinds.total(), close=False)

    def survey(
        self,
        members: Sequence[Features],
        counts: Sequence[int],
        ads: Sequence[Features],
        ad_ids: Sequence[str | None],
    ) -> None:
        """The same from a file's sample, so many of whose contexts have each of the `members`."""
        of_ads = Counter(kind.names for kind in map(self._kind_of_ad, ad_ids, _names(ads)))
        self._sides["context"].learn(zip(_names(members), counts, strict=True), len(ads), True)
        self._sides["features"].learn(of_ads.items(), len(ads), close=True)

    def fade(self, now: float) -> None:
        before, self._hour = self._hour, int(now // 3600)
        if before and self._hour > before:
            kept = 0.5 ** (min(self._hour - before, 24) / _HALF_LIFE_HOURS)
            self.expect({n: old * kept for n, old in self.usual().items() if old * kept >= _RARE})

    def missing(self) -> list[MissingFeature]:
        found: dict[str, tuple[float, str | None]] = {}
        with self._lock:
            for side, own in self._sides.items():
                for name, known in own.names.items():
                    if known.overdue >= _ALARM:
                        found[f"{side}.{name}"] = known.absences, None
                for name, one in own.misspelt.items():
                    if one.rows >= _FEWEST_MISSPELT and one.meant in own.names:
                        found[f"{side}.{one.meant}"] = one.rows, f"{side}.{name}"
        return [
            MissingFeature(name=name, rows=round(rows), instead=instead)
            for name, (rows, instead) in sorted(found.items())
        ]

    def state(self) -> dict[str, Any]:
        return {"json": msgspec.json.encode((self._sides, self._hour), order="sorted").decode()}

    def restore(self, state: Mapping[str, Any]) -> None:
        kind = tuple[dict[str, _Side], int]
        self._sides, self._hour = msgspec.json.decode(state["json"], type=kind)

    def _kind_of_ad(self, ad_id: str | None, names: frozenset[str]) -> _Kind:
        """Which ads win says nothing of what is sent, so an ad is held to what it has had."""
        if (expected := self._of_ads.get(ad_id)) is None:
            usual = self._sides["features"].names
            expected = frozenset(name for name, one in usual.items() if one.usual >= _EVERY_AD)
            if len(self._of_ads) >= _MOST_ADS:
                self._of_ads.clear()
        if not names <= expected and len(expected) < MOST_NAMES:
            expected |= names
        self._of_ads[ad_id] = expected
        return _Kind(names, expected)


def _names(rows: Sequence[Features]) -> list[frozenset[str]]:
    spelt = [tuple([name for name, value in row.items() if value is not None]) for row in rows]
    folds = {name: folded(name) for name in set().union(*set(spelt)) if len(name) <= _LONGEST_NAME}
    known = {one: frozenset([folds[name] for name in one if name in folds]) for one in set(spelt)}
    return [known[one] for one in spelt]


def _resembled(name: str, others: Iterable[str]) -> str | None:
    """`slot1` is no misspelling of `slot2`."""
    unlike = [other for other in others if re.sub(r"\d", "", other) != re.sub(r"\d", "", name)]
    swapped = sorted(other for other in unlike if sorted(other) == sorted(name))
    return next(iter(difflib.get_close_matches(name, unlike, 1, 0.8) or swapped), None)
