"""Retracting impressions that have left the click window, which only the log still has.

A sweep reads the whole log, and joins the events of the retracted requests again in a window of
their own. The retractions then take back exactly what the first join had counted.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from adbandit.attribution.window.facts import Rules
from adbandit.attribution.window.parsing import subject
from adbandit.attribution.window.shard import Changes, Shard
from adbandit.core import events
from adbandit.core.arrays import Array
from adbandit.core.errors import FormatError
from adbandit.core.events import Batch, FeedbackEvent, Record
from adbandit.core.outcomes import request_key

_AT_ONCE = 20_000


class Sweep:
    def __init__(
        self, wanted: Array, log: Iterable[Batch], rules: Rules, folder: Path | None
    ) -> None:
        """`wanted` are `RETRACTED`."""
        self.wanted, self._batches = wanted, iter(log)
        self._requests = set(wanted["request"].tolist())
        self._received: dict[int, float] = dict(wanted[["key", "received"]].tolist())
        self._retractions: dict[int, Record] = {}
        self.shard = Shard(rules, 0, folder)

    def read(self) -> bool:
        """One page of the log. Returns False when there is none left."""
        if (batch := next(self._batches, None)) is None:
            return False
        own = [
            one for one in batch.records if request_key(events.request_of(one)) in self._requests
        ]
        if own := [record for record in own if not self._set_aside(record)]:
            self.shard.refill(Batch(own), {})
        return True

    def changes(self, keys: Iterable[int]) -> Iterator[Changes]:
        """Once all is read: what the retractions with these keys take back."""
        records = [self._retractions[key] for key in keys if key in self._retractions]
        for start in range(0, len(records), _AT_ONCE):
            self.shard.store(Batch(records[start : start + _AT_ONCE]), {})
            yield from self.shard.changes({}, [])

    def close(self) -> None:
        self.shard.close()

    def _set_aside(self, record: Record) -> bool:
        """Whether it is a wanted retraction. An earlier one of the same has had its effect."""
        with suppress(FormatError):
            event = events.decode(record)
            if isinstance(event, FeedbackEvent) and event.event == "retract":
                if wanted := event.time >= self._received.get(key := subject(event), float("inf")):
                    self._retractions.setdefault(key, record)
                return wanted
        return False
