"""Finding invalid impressions in the event log, and writing a `retract` event for each."""

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from adbandit import events
from adbandit.config import Settings
from adbandit.errors import FormatError
from adbandit.events import DecisionEvent, Event, FeedbackEvent, Offsets
from adbandit.stores import EventLog, replay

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
    """Those that can be taken back."""
    clicks: int
    old_clicks: int
    """Those of them from before the click window."""
    too_old: int
    already: int
    searched: int


def find(log: EventLog, wanted: Selection, settings: Settings, now: float) -> Found:
    """It reads the log twice, as feedback may come before its decision, and holds only matches."""
    ends, trainer = {name: held.stop for name, held in log.bounds().items()}, settings.trainer
    ranked, searched = dict[Impression, float](), 0
    for event in _events(log, ends):
        if isinstance(event, DecisionEvent):
            searched += len(event.ads)
            own = not wanted.users or event.user_id in wanted.users
            for ad in event.ads if own and wanted.since <= event.time < wanted.until else ():
                if not wanted.ads or ad.id in wanted.ads:
                    ranked.setdefault((event.request_id, ad.id), event.time)
    clicked, retracted = dict[Impression, float](), set[Impression]()
    for event in _events(log, ends) if ranked else ():
        if isinstance(event, FeedbackEvent) and (key := (event.request_id, event.ad_id)) in ranked:
            delay = min(event.timestamp or event.time, event.time) - ranked[key]
            if event.event == "retract":
                retracted.add(key)
            elif event.event in ("click", "conversion") and delay <= trainer.click_window:
                clicked.setdefault(key, event.time)
    left = [key for key in ranked if key not in retracted]
    within = [
        key
        for key in left
        if now - ranked[key] <= trainer.click_window
        or now - clicked.get(key, -1e12) <= trainer.conversion_window
    ]
    clicks = sum(key in clicked for key in within)
    old = sum(now - ranked[key] > trainer.click_window for key in within)
    return Found(within, clicks, old, len(left) - len(within), len(retracted), searched)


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
