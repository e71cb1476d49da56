"""One worker's share of the click window: its requests, and the feedback on them.

An impression's counts follow from its feedback in the window and from its lot in `Delay`. A batch
yields the counts after it less those before it, so there is no state to keep for each impression.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.events import DecisionEvent, Offsets, Record, request_of
from adbandit.joining.clock import SPARE_WINDOWS, Reading
from adbandit.joining.delay import LOTS, Waiting
from adbandit.joining.facts import Facts, Rules, Summary, look_up
from adbandit.joining.parsing import (
    CONFIRMATION,
    CONVERSION,
    KIND_KEYS,
    LEAST_SKEW,
    RETRACTION,
    Parsed,
    impressions,
    read_decision,
)
from adbandit.joining.window import Window
from adbandit.outcomes import Outcomes, request_hash
from adbandit.team import LEADERS_SHARE, Team
from adbandit.withheld import Kept

_RECALLED_BYTES = 16 * 2**20  # at a time


class News(NamedTuple):
    """Of a batch that was stored. Arrays of whole numbers are the keys of new feedback."""

    reading: Reading
    tally: Counter[str]
    skews: dict[str, float]
    rejects: list[tuple[Record, str]]
    steps: Ints
    """Of the new impressions that are to be learnt."""
    newest: float
    """The time of the last of all new impressions."""
    confirmed: Ints
    converted: Ints
    conversions: Array
    """Their `FEEDBACK`."""
    void: Array
    """Which of them are retracted."""
    gone: Ints
    """Retracted, and not in the window."""
    retracted_since: float


class Changes(NamedTuple):
    rows: Outcomes
    facts: Summary
    tally: Counter[str]
    lags: dict[str, float]


class _Rows(NamedTuple):
    """Impressions with no counts yet."""

    outcomes: Outcomes
    lots: Ints
    addresses: Ints
    logged: Floats

    def take(self, rows: Array) -> "_Rows":
        return _Rows(
            self.outcomes.take(rows), self.lots[rows], self.addresses[rows], self.logged[rows]
        )

    def followed_by(self, more: "_Rows | None") -> "_Rows":
        if more is None:
            return self
        columns = (np.append(*pair) for pair in zip(self[1:], more[1:], strict=True))
        return _Rows(Outcomes.join([self.outcomes, more.outcomes]), *columns)


def owner(record: Record, workers: int) -> int:
    """By the high bits, as the outage guard samples requests by the low ones."""
    place = request_hash(request_of(record)) / 2**32 * (workers - 1 + LEADERS_SHARE)
    return int(place + 1 - LEADERS_SHARE)


class Share:
    def __init__(
        self, team: Team, kept: Kept, rules: Rules, slates_from: int, folder: Path | None
    ) -> None:
        if folder and team.rank and team.settings:  # the leader's may be on another machine
            folder = team.settings.data_dir / "arms" / folder.name
        self._team, self._kept, self._rules = team, kept, rules
        self._window, self._waiting = Window(folder), Waiting(rules.click_window, slates_from)
        self._batch: tuple[int, _Rows, Ints] | None = None
        self._answers: Iterator[Any] = iter(())

    def store(self, given: Sequence[Record], dealt: Iterable[Record] | None, read: Offsets) -> News:
        """Of the `given` records it takes its own. Those before `read` have come before."""
        records, window, begin = self._own(given, dealt), self._window, self._window.end
        parsed = self._parse(r for r in records if r.offset >= read.get(r.partition, 0))
        new, heard, kinds = self._store(parsed)
        self._batch = begin, new, heard
        converted, retracted = heard[kinds == CONVERSION], heard[kinds == RETRACTION]
        tally = Counter(
            malformed=len(parsed.malformed),
            trimmed=parsed.trimmed,
            repeated_decision=sum(len(one.ads) for one in parsed.decisions) - len(new.lots),
            duplicate=len(parsed.feedback_keys) - len(heard),
            unknown=int(np.count_nonzero(~self.holds(heard[kinds < CONVERSION]))),
        )
        retractions = look_up(window, retracted ^ KIND_KEYS[RETRACTION])[1]
        return News(
            *(Reading.of(parsed), tally, parsed.skews, parsed.malformed),
            steps=np.unique(new.lots[new.outcomes.learnt] // LOTS),
            newest=float(new.outcomes.time.max(initial=0)),
            confirmed=heard[kinds == CONFIRMATION],
            converted=converted,
            conversions=look_up(window, converted ^ KIND_KEYS[CONVERSION])[1],
            void=self.holds(converted ^ KIND_KEYS[RETRACTION]),
            gone=retracted[~self.holds(retracted)],
            retracted_since=float(retractions["received"].min(initial=np.inf)),
        )

    def changes(self, exposed: dict[int, int], lots: Sequence[int]) -> Changes:
        """What the stored batch changes, and these lots' turn. `more` gives the rest."""
        assert self._batch is not None
        (begin, new, heard), self._batch, self._waiting.exposed = self._batch, None, exposed
        due, learnt = self._waiting.pop(lots), new.outcomes.learnt
        self._waiting.add(new.outcomes.key[learnt], new.lots[learnt])
        touched = np.union1d(heard, due)
        recalled = self._recall(touched[self._window.find(touched) < begin])
        # One batch for both, or the new impressions would seem to have come in a silence.
        batches = chain([new.followed_by(next(recalled, None))], recalled)
        self._answers = (self._changes(rows, begin, due) for rows in batches)
        first: Changes = self.more()
        return first

    def recall(self, keys: Ints) -> Outcomes | None:
        """Those of these impressions that it holds, with no counts. `more` gives the rest."""
        self._answers = (rows.outcomes for rows in self._recall(keys))
        first: Outcomes | None = self.more()
        return first

    def more(self) -> Any:
        return next(self._answers, None)

    def holds(self, keys: Ints) -> Array:
        return self._window.find(keys) > 0

    def refill(
        self, given: Sequence[Record], dealt: Iterable[Record] | None, exposed: dict[int, int]
    ) -> None:
        """With records that were counted before a checkpoint."""
        self._waiting.exposed = exposed
        (rows, lots, *_), *_ = self._store(self._parse(self._own(given, dealt)))
        self._waiting.add(rows.key[rows.learnt], lots[rows.learnt])

    def start_segment(self) -> None:
        self._window.start_segment()

    def drop_segments(self, count: int, lots: Sequence[int]) -> None:
        self._window.drop_segments(count)
        self._waiting.pop(lots)

    def close(self) -> None:
        self._window.close()

    def _own(self, given: Sequence[Record], dealt: Iterable[Record] | None) -> Iterable[Record]:
        team = self._team
        own = given if team.size == 1 else [r for r in given if owner(r, team.size) == team.rank]
        return sorted([*dealt, *own], key=attrgetter("offset")) if own and dealt else dealt or own

    def _changes(self, rows: _Rows, begin: int, just_due: Ints) -> Changes:
        facts = Facts(rows.outcomes, rows.logged, self._window, begin, self._rules)
        new, due = rows.addresses >= begin, self._waiting.is_exposed(rows.lots)
        changes = facts.changes(new, due & ~np.isin(rows.outcomes.key, just_due), due)
        return Changes(
            self._kept.withhold(changes), facts.summary(new), facts.tally(new), facts.lags()
        )

    def _parse(self, records: Iterable[Record]) -> Parsed:
        return Parsed(records, max(SPARE_WINDOWS * self._rules.click_window, LEAST_SKEW))

    def _store(self, parsed: Parsed) -> tuple[_Rows, Ints, Ints]:
        """The new impressions; and for each new piece of feedback, its impression and kind."""
        payloads, count = parsed.decision_payloads + parsed.feedback_payloads, len(parsed.decisions)
        times = np.zeros((len(payloads), 2))
        times[:count] = parsed.decision_times or 0
        addresses = self._window.store(payloads, times)
        rows = self._rows(parsed.decisions, times[:count], addresses[:count])
        keys, kinds = np.array([parsed.feedback_keys, parsed.feedback_kinds], np.int64)
        first = self._window.add(keys ^ KIND_KEYS[kinds], addresses[count:])
        added = self._window.add(rows.outcomes.key, rows.addresses)
        return rows.take(added), keys[first], kinds[first]

    def _rows(self, decisions: list[DecisionEvent], times: Floats, at: Ints) -> _Rows:
        rows, owners = impressions(decisions, times[:, 0], self._rules.sources)
        slates = rows.key[owners.searchsorted(owners)]
        return _Rows(rows, self._waiting.lots(rows, slates), at[owners], times[owners, 1])

    def _recall(self, keys: Ints) -> Iterator[_Rows]:
        """Those of these impressions that the window has, each once. `keys` are in order."""
        addresses = self._window.find(keys)
        wanted, start = np.unique(addresses[addresses > 0]), 0
        decisions, times, size = [], [], 0
        for stop, address in enumerate(wanted.tolist(), 1):
            payload, time = self._window.read(address)
            decisions.append(read_decision(payload))
            times.append(time)
            if (size := size + len(payload)) >= _RECALLED_BYTES or stop == len(wanted):
                rows = self._rows(decisions, np.array(times), wanted[start:stop])
                found = rows.outcomes.key
                places = keys.searchsorted(found).clip(max=len(keys) - 1)
                own = np.flatnonzero(
                    (keys[places] == found) & (addresses[places] == rows.addresses)
                )
                # By key, as a window that was rebuilt has other addresses.
                yield rows.take(own[np.unique(found[own], return_index=True)[1]])
                decisions, times, size, start = [], [], 0, stop
