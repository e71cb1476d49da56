"""One rank's shard of the click window: its requests, and the feedback on them.

An impression's counts follow from its feedback and from its hash bucket in `ClickDelay`. For each
batch the shard yields the counts after it less those before, so it keeps no counts of its own.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adbandit.attribution.click_delay import BUCKETS, Waiting
from adbandit.attribution.watermark import Reading
from adbandit.attribution.window.answers import Answers, standing
from adbandit.attribution.window.columns import Decisions, Impressions, firsts_of, read_decision
from adbandit.attribution.window.facts import Facts, FeedbackSummary, Rules
from adbandit.attribution.window.parsing import (
    CONFIRMATION,
    CONVERSION,
    KIND_KEYS,
    RETRACTED,
    RETRACTION,
    Parsed,
    ParsedBatch,
    attempt_key,
)
from adbandit.attribution.window.segments import Window
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.events import Batch, DecisionEvent, OffersEvent, Offsets, Record
from adbandit.core.forgetting import Forgotten, redacted
from adbandit.core.hashing import among, distinct
from adbandit.core.outcomes import Outcomes, user_hash
from adbandit.core.users import stand_in

_RECALLED_BYTES = 16 * 2**20  # at a time


class News(NamedTuple):
    """Of a batch that was stored. Arrays of whole numbers are the keys of new feedback."""

    reading: Reading
    tally: Counter[str]
    skews: dict[str, float]
    rejects: list[tuple[Record, str]]
    offers: list[tuple[Record, OffersEvent]]
    steps: Ints
    """Of the new impressions."""
    newest: float
    """The time of the last of those."""
    confirmed: Ints
    purchases: Array
    """All of them, repeats included, as `PURCHASE`."""
    void: Array
    """Which of those are of a retracted impression."""
    items: Array
    """Of orders, as `ITEM`."""
    gone: Array
    """Retractions of what is not in the window, as `RETRACTED`."""
    retracted_since: float


class Changes(NamedTuple):
    rows: Outcomes
    facts: FeedbackSummary
    tally: Counter[str]
    lags: dict[str, float]
    retracted_early: Array


class _Rows(NamedTuple):
    """Impressions with no counts yet."""

    outcomes: Outcomes
    buckets: Ints
    addresses: Ints
    logged: Floats
    confirming: Array

    def take(self, rows: Array) -> "_Rows":
        if rows.dtype == bool and rows.all():
            return self
        columns: list[Array] = [column[rows] for column in self[1:]]
        return _Rows(self.outcomes.take(rows), *columns)

    def followed_by(self, more: "_Rows | None") -> "_Rows":
        if more is None:
            return self
        columns = (np.append(*pair) for pair in zip(self[1:], more[1:], strict=True))
        return _Rows(Outcomes.join([self.outcomes, more.outcomes]), *columns)


class _Stored(NamedTuple):
    """What a batch has added to the window."""

    rows: _Rows
    feedback: Ints
    """Places among the batch's feedback."""
    disputed: Ints
    """The requests that are taken back whole, or in one attempt."""
    repeated: int
    """Decisions under an id that had one already."""


class Shard:
    def __init__(self, rules: Rules, slates_from: int, folder: Path | None) -> None:
        self._rules = rules
        self._window, self._waiting = Window(folder), Waiting(rules.click_window, slates_from)
        self._answers = Answers(self._window)
        self._batch: tuple[int, _Stored, Ints] | None = None

    def store(self, batch: Batch, read: Offsets) -> News:
        """The records before `read` have come before."""
        parsed, begin = self._parsed(batch, read), self._window.end
        stored = self._store(parsed)
        keys, kinds, purchases = parsed.feedback_keys, parsed.feedback_kinds, parsed.purchases
        new, heard, sorts = stored.rows, keys[stored.feedback], kinds[stored.feedback]
        self._batch = begin, stored, heard
        tally = Counter(
            malformed=len(parsed.malformed),
            trimmed=parsed.trimmed,
            repeated_decision=stored.repeated,
            duplicate=int((kinds != CONVERSION).sum() - (sorts != CONVERSION).sum()),
            unknown=int(np.count_nonzero(~self.holds(heard[sorts < CONVERSION]))),
        )
        told = stored.feedback[parsed.retracts[stored.feedback]]
        retracted = np.empty(len(told), RETRACTED)
        retracted["key"], retracted["request"] = keys[told], parsed.feedback_requests[told]
        retracted["received"] = parsed.feedback["received"][told]
        return News(
            *(Reading.of(parsed), tally, parsed.skews, parsed.malformed, parsed.offers),
            steps=np.unique(new.buckets // BUCKETS),
            newest=float(new.outcomes.time.max(initial=0)),
            confirmed=heard[sorts == CONFIRMATION],
            purchases=purchases,
            void=self.holds(purchases["key"] ^ KIND_KEYS[RETRACTION]),
            items=parsed.items,
            gone=self._gone(retracted),
            retracted_since=float(retracted["received"].min(initial=np.inf)),
        )

    def changes(self, exposed: dict[int, int], buckets: Sequence[int]) -> Iterator[Changes]:
        """What the stored batch changes, and these buckets' turn, in one part or more."""
        assert self._batch is not None
        (begin, stored, heard), self._batch, self._waiting.exposed = self._batch, None, exposed
        due, learnt = self._waiting.pop(buckets), stored.rows.outcomes.learnt
        self._waiting.add(stored.rows.outcomes.key[learnt], stored.rows.buckets[learnt])
        return self._all_changes(begin, stored, np.union1d(heard, due), np.array(buckets, int))

    def recall(self, keys: Ints) -> Iterator[Outcomes]:
        """Those of these impressions that it holds, with no counts."""
        return (rows.outcomes for rows in self._recall(keys))

    def holds(self, keys: Ints) -> Array:
        return self._window.find(keys) > 0

    def refill(self, batch: Batch, exposed: dict[int, int]) -> None:
        """With records that were counted before a checkpoint."""
        self._waiting.exposed = exposed
        rows, buckets, *_ = self._store(self._parsed(batch, {})).rows
        self._waiting.add(rows.key[rows.learnt], buckets[rows.learnt])

    def erase(self, forgotten: Forgotten) -> None:
        """Their decisions stay, without id and context, as feedback may still come."""

        def erased(payload: bytes, times: list[float]) -> bytes | None:
            decision = read_decision(payload)
            user = user_hash(decision.user_id, decision.request_id)
            first = min(filter(None, times), default=0)
            if not forgotten.covers(np.array([user], np.uint64), first):
                return None
            # Only what no ranker wrote can be too short for a stand-in.
            left = redacted(payload, stand_in(user))
            return left if len(left) == len(payload) else redacted(payload, None)

        self._window.rewrite(forgotten.groups, erased)

    def start_segment(self) -> None:
        self._window.start_segment()

    def drop_segments(self, count: int, buckets: Sequence[int]) -> None:
        self._window.drop_segments(count)
        self._waiting.pop(buckets)

    def close(self) -> None:
        self._window.close()

    def _parsed(self, batch: Batch, read: Offsets) -> Parsed:
        new = [one for one in batch.records if one.offset >= read.get(one.partition, 0)]
        if isinstance(batch, ParsedBatch) and len(new) == len(batch.records):
            return batch.parsed
        return Parsed(new, self._rules.click_window)

    def _gone(self, retracted: Array) -> Array:
        """A request is not gone while any of its answers is here."""
        gone = retracted[~self.holds(retracted["key"])]
        here = [
            key == request and self._answers.addresses(key) for key, request, _ in gone.tolist()
        ]
        return np.asarray(gone[~np.fromiter(map(bool, here), bool)])

    def _all_changes(
        self, begin: int, stored: _Stored, touched: Ints, just_due: Ints
    ) -> Iterator[Changes]:
        recalled = self._recall(touched[self._window.find(touched) < begin])
        disputed = [stored.disputed]
        # One part for both, or the new impressions would seem to have come in a silence.
        for rows in chain([stored.rows.followed_by(next(recalled, None))], recalled):
            if (own := self._answers.disputed(rows.outcomes.request)).any():
                disputed.append(rows.outcomes.request[own])
                rows = rows.take(~own)
            yield self._changes(rows, begin, just_due)
        requests = np.unique(np.concatenate(disputed)).tolist()
        for rows, payloads in self._read_back(map(self._answers.addresses, requests)):
            yield self._changes(rows, begin, just_due, list(map(read_decision, payloads)))

    def _changes(
        self, rows: _Rows, begin: int, just_due: Ints, disputed: Sequence[DecisionEvent] = ()
    ) -> Changes:
        window, outcomes = self._window, rows.outcomes
        facts = Facts(
            outcomes, rows.logged, rows.confirming, window, begin, self._rules, bool(disputed)
        )
        new, due = rows.addresses >= begin, self._waiting.is_exposed(rows.buckets)
        first = np.ones(len(new), bool)
        stood, stands = ~new, first
        if disputed:
            first = window.find(outcomes.key) == rows.addresses
            stood, stands = self._standing(disputed, facts, new, begin)
        changes, summary = facts.changes(stood, stands, due & ~among(rows.buckets, just_due), due)
        if disputed:
            changes, summary = changes.take(stood | stands), summary.take(stood | stands)
        notes = facts.tally(first, new), facts.lags(), facts.retracted_early(first & new)
        return Changes(changes, summary, *notes)

    def _standing(
        self, decisions: Sequence[DecisionEvent], facts: Facts, new: Array, begin: int
    ) -> tuple[Array, Array]:
        """Before this batch, and now."""
        tried = [attempt_key(one.request_id, one.attempt or "") for one in decisions]
        abandoned = self._window.find(np.array(tried) ^ KIND_KEYS[RETRACTION])
        old = ~new[np.cumsum([len(one.ads) for one in decisions]) - 1]
        before = old & ((abandoned == 0) | (abandoned >= begin))
        return (
            standing(decisions, before, facts.seen_at(facts.earlier)),
            standing(decisions, abandoned == 0, facts.seen_at(facts.known)),
        )

    def _store(self, parsed: Parsed) -> _Stored:
        window, (outcomes, owners, _) = self._window, parsed.impressions
        of_decisions, of_feedback = window.store(parsed.block)
        first = window.add(parsed.feedback_keys ^ KIND_KEYS[parsed.feedback_kinds], of_feedback)
        places, withdrawn = parsed.withdrawn, parsed.feedback_requests[parsed.withdrawn]
        self._answers.dispute(withdrawn, of_feedback[places])
        requests = outcomes.request[firsts_of(owners)]
        repeated = len(requests) - len(distinct(requests[~self.holds(requests)])[0])
        new = self._answers.add(requests, of_decisions, parsed.decision_payloads)[owners]
        rows = self._rows(parsed.impressions, of_decisions, parsed.decision_times).take(new)
        if not (added := window.add(rows.outcomes.key, rows.addresses)).all():
            rows = rows.take(added | self._answers.disputed(rows.outcomes.request))
        return _Stored(rows, np.flatnonzero(first), withdrawn[first[places]], repeated)

    def _rows(self, found: Impressions, addresses: Ints, times: Floats) -> _Rows:
        """`addresses` and `times` are those of the decisions, as the window has them."""
        rows, owners, confirming = found
        if (sources := self._rules.sources) is not None:
            rows = replace(rows, learnt=rows.learnt & rows.arm.among(sources))
        buckets = self._waiting.buckets(rows, rows.key[firsts_of(owners)][owners])
        return _Rows(rows, buckets, addresses[owners], times[owners, 1], confirming)

    def _recall(self, keys: Ints) -> Iterator[_Rows]:
        """Those of these impressions that the window has, each once. `keys` are in order."""
        addresses = self._window.find(keys)
        for rows, _ in self._read_back(np.unique(addresses[addresses > 0])[:, None].tolist()):
            found = rows.outcomes.key
            places = keys.searchsorted(found).clip(max=len(keys) - 1)
            own = np.flatnonzero((keys[places] == found) & (addresses[places] == rows.addresses))
            # By key, as a window that was rebuilt has other addresses.
            yield rows.take(own[np.unique(found[own], return_index=True)[1]])

    def _read_back(self, groups: Iterable[list[int]]) -> Iterator[tuple[_Rows, list[bytes]]]:
        """The decisions at these addresses, with their payloads, some whole groups at a time."""
        payloads, times, addresses, size = [], [], [], 0
        for group in chain(filter(None, groups), [[]]):
            for address in group:
                payload, time = self._window.read(address)
                payloads.append(payload)
                times += time
                size += len(payload)
            addresses += group
            if payloads and (size >= _RECALLED_BYTES or not group):
                pairs = np.reshape(times, (-1, 2))
                found = Decisions.read(payloads).impressions(pairs[:, 0])
                yield self._rows(found, np.array(addresses), pairs), payloads
                payloads, times, addresses, size = [], [], [], 0
