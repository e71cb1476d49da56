"""One worker's share of the click window: its requests, and the feedback on them.

An impression's counts follow from its feedback in the window and from its lot in `Delay`. A batch
yields the counts after it less those before it, so there is no state to keep for each impression.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, Protocol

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
from adbandit.team import Team
from adbandit.withheld import Kept

_RECALLED_BYTES = 16 * 2**20  # at a time
_OFFSET = attrgetter("offset")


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


class _Read(NamedTuple):
    """All of storing a batch that does not depend on the window."""

    parsed: Parsed
    outcomes: Outcomes
    lots: Ints
    owners: Ints
    """Each row's decision."""
    times: Floats
    """Of each payload."""


class Dealt(Protocol):
    """The records that a worker owns: of this batch, and of the next as far as that is known."""

    records: list[Record]
    coming: list[Record]


def dealer(team: Team) -> Callable[[Record], int]:
    """By the high bits, as the outage guard samples requests by the low ones."""
    borders = [2**32 * share for share in accumulate(team.shares[:-1])]
    return lambda record: bisect(borders, request_hash(request_of(record)))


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
        self._ahead: tuple[list[Record], Callable[[], _Read]] | None = None

    def store(self, given: Sequence[Record], dealt: Dealt | None, read: Offsets) -> News:
        """Of the `given` records it takes its own. Those before `read` have come before."""
        found, window, begin = self._read_own(given, dealt, read), self._window, self._window.end
        parsed, (new, heard, kinds) = found.parsed, self._store(found)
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

    def refill(self, given: Sequence[Record], dealt: Dealt | None, exposed: dict[int, int]) -> None:
        """With records that were counted before a checkpoint."""
        self._waiting.exposed = exposed
        (rows, lots, *_), *_ = self._store(self._read_own(given, dealt, {}))
        self._waiting.add(rows.key[rows.learnt], lots[rows.learnt])

    def start_segment(self) -> None:
        self._window.start_segment()

    def drop_segments(self, count: int, lots: Sequence[int]) -> None:
        self._window.drop_segments(count)
        self._waiting.pop(lots)

    def close(self) -> None:
        self._window.close()

    def _read_own(self, given: Sequence[Record], dealt: Dealt | None, read: Offsets) -> _Read:
        """A follower then reads the next batch, while the leader is busy with this one."""
        team, ahead, self._ahead = self._team, self._ahead, None
        if team.size > 1:
            owner = dealer(team)
            given = [record for record in given if owner(record) == team.rank]
        if dealt:
            given = sorted([*dealt.records, *given], key=_OFFSET) if given else dealt.records
        new = [record for record in given if record.offset >= read.get(record.partition, 0)]
        ready = ahead[1] if ahead and ahead[0] is given and len(new) == len(given) else None
        found = ready() if ready else self._read(new)
        if team.rank and dealt and (coming := dealt.coming):
            self._ahead = coming, team.in_a_lull(lambda: self._read(team.giving_way(coming)))
        return found

    def _changes(self, rows: _Rows, begin: int, just_due: Ints) -> Changes:
        facts = Facts(rows.outcomes, rows.logged, self._window, begin, self._rules)
        new, due = rows.addresses >= begin, self._waiting.is_exposed(rows.lots)
        changes = facts.changes(new, due & ~np.isin(rows.outcomes.key, just_due), due)
        return Changes(
            self._kept.withhold(changes), facts.summary(new), facts.tally(new), facts.lags()
        )

    def _read(self, records: Iterable[Record]) -> _Read:
        parsed = Parsed(records, max(SPARE_WINDOWS * self._rules.click_window, LEAST_SKEW))
        count = len(parsed.decisions)
        times = np.zeros((count + len(parsed.feedback_keys), 2))
        times[:count] = parsed.decision_times or 0
        return _Read(parsed, *self._impressions(parsed.decisions, times[:count]), times)

    def _store(self, read: _Read) -> tuple[_Rows, Ints, Ints]:
        """The new impressions; and for each new piece of feedback, its impression and kind."""
        parsed, outcomes, lots, owners, times = read
        addresses = self._window.store(parsed.decision_payloads + parsed.feedback_payloads, times)
        rows = _Rows(outcomes, lots, addresses[owners], times[owners, 1])
        keys, kinds = np.array([parsed.feedback_keys, parsed.feedback_kinds], np.int64)
        first = self._window.add(keys ^ KIND_KEYS[kinds], addresses[len(parsed.decisions) :])
        added = self._window.add(rows.outcomes.key, rows.addresses)
        return rows.take(added), keys[first], kinds[first]

    def _impressions(
        self, decisions: list[DecisionEvent], times: Floats
    ) -> tuple[Outcomes, Ints, Ints]:
        """With their lots, and each one's decision."""
        rows, owners = impressions(decisions, times[:, 0], self._rules.sources)
        return rows, self._waiting.lots(rows, rows.key[owners.searchsorted(owners)]), owners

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
                outcomes, lots, owners = self._impressions(decisions, both := np.array(times))
                rows = _Rows(outcomes, lots, wanted[start:stop][owners], both[owners, 1])
                found = rows.outcomes.key
                places = keys.searchsorted(found).clip(max=len(keys) - 1)
                own = np.flatnonzero(
                    (keys[places] == found) & (addresses[places] == rows.addresses)
                )
                # By key, as a window that was rebuilt has other addresses.
                yield rows.take(own[np.unique(found[own], return_index=True)[1]])
                decisions, times, size, start = [], [], 0, stop
