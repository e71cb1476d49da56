"""Finding invalid impressions in the event log, and writing a `retract` event for each."""

import math
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from adbandit.core import events
from adbandit.core.errors import FormatError
from adbandit.core.events import DecisionEvent, Event, FeedbackEvent, Offsets
from adbandit.storage import EventLog, replay

Impression: TypeAlias = tuple[str, str]
"""The ids of its request and its ad."""
_AT_ONCE = 2000


class Selection(NamedTuple):
    """An empty set stands for all."""

    users: Set[str]
    ads: Set[str]
    since: float
    until: float


class Found(NamedTuple):
    impressions: list[Impression]
    clicks: int
    already: int
    searched: int
    oldest: float | None
    """The time of the log's first decision, if retention has deleted earlier ones."""


def find(log: EventLog, wanted: Selection, click_window: float) -> Found:
    """It reads the log twice, as feedback may come before its decision, and holds only matches."""
    bounds, ranked, searched, oldest = log.bounds(), dict[Impression, float](), 0, math.inf
    ends = {name: held.stop for name, held in bounds.items()}
    for event in _events(log, ends):
        if isinstance(event, DecisionEvent):
            searched, oldest = searched + len(event.ads), min(oldest, event.time)
            own = not wanted.users or event.user_id in wanted.users
            for ad in event.ads if own and wanted.since <= event.time < wanted.until else ():
                if not wanted.ads or ad.id in wanted.ads:
                    ranked.setdefault((event.request_id, ad.id), event.time)
    requests = {request_id for request_id, _ in ranked}
    clicked, retracted = set[Impression](), set[tuple[str, str | None]]()
    for event in _events(log, ends) if ranked else ():
        if isinstance(event, FeedbackEvent) and event.request_id in requests:
            key = (event.request_id, event.ad_id or "")
            time = min(event.timestamp or event.time, event.time)
            if event.event == "retract" and not event.attempt:
                retracted.add((event.request_id, event.ad_id))
            elif (
                event.event in ("click", "conversion") and time - ranked.get(key, 0) <= click_window
            ):
                clicked.add(key)
    left = [key for key in ranked if key not in retracted and (key[0], None) not in retracted]
    trimmed = searched and any(held.start for held in bounds.values())
    clicks, already = len(clicked.intersection(left)), len(ranked) - len(left)
    return Found(left, clicks, already, searched, oldest if trimmed else None)


def send(log: EventLog, impressions: Sequence[Impression], now: float) -> None:
    for start in range(0, len(impressions), _AT_ONCE):
        made = (
            FeedbackEvent(time=now, request_id=request_id, ad_id=ad_id, event="retract")
            for request_id, ad_id in impressions[start : start + _AT_ONCE]
        )
        log.append(list(map(events.encode, made)))


def _events(log: EventLog, ends: Offsets) -> Iterator[Event]:
    for page in replay(log, until=ends):
        for record in page.records:
            with suppress(FormatError):
                yield events.decode(record)
