"""All rankers' sums of offers, added up for each of an arm's most offered ads."""

from collections.abc import Sequence
from itertools import compress, repeat

import msgspec
import numpy as np

from adbandit.core.arrays import Array, Ints
from adbandit.core.events import OffersEvent
from adbandit.core.stored.checkpoint import State
from adbandit.model.features.tokens import key_of
from adbandit.model.snapshot import Horizon
from adbandit.ranking.exploration import horizon_of
from adbandit.ranking.offers import FADING, RESULTS, sums_of

MOST_OFFERED = 100_000
_MOST_RANKERS = 10_000
_TOO_OLD, _DAY = 60.0, 86400.0  # seconds
_FADED, _LATEST = ("recent", "needed", "priced"), ("bid", "unit", "floor")
_AD = np.dtype(
    [("counts", "<f8", len(RESULTS)), ("recent", "<f4", len(RESULTS))]
    + [(name, "<f4") for name in ("needed", "priced", *_LATEST)]
    + [("id_key", "<u4")]
    + [(name, "<f8") for name in ("first", "last", "since", "time")]
)
"""As `SUMS`, but requests are the arm's. `since` and `time` are when it came and was last seen."""


class OfferStats:
    def __init__(self) -> None:
        self.places: dict[str, int] = {}
        self._ads = np.zeros(0, _AD)
        self.requests = self.forgotten = 0
        self._rankers: dict[str, tuple[int, int]] = {}
        """For each: its last event's serial, and how many requests were counted before those."""

    @property
    def ads(self) -> Array:
        """In the order of their coming."""
        return self._ads[: len(self.places)]

    def add(self, event: OffersEvent, latest: float) -> None:
        """An event that comes again counts once. No time after `latest` is believed."""
        serial, before = self._rankers.get(event.request_id, (0, 0))
        if event.serial <= serial:
            return
        sums = sums_of(event)
        if not event.continued or not serial:
            before, self.requests = self.requests, self.requests + event.requests
        self._rankers.pop(event.request_id, None)
        self._rankers[event.request_id] = event.serial, before
        if len(self._rankers) > _MOST_RANKERS:
            del self._rankers[next(iter(self._rankers))]

        places = self._admit(event.ids)
        ads, times = (
            self._ads[places],
            np.minimum(event.time + sums["seconds"].astype(float), latest),
        )
        new, newer = ads["first"] == 0, times >= ads["time"]
        ads["first"][new] = before + sums["first"][new].astype(float)
        ads["since"][new] = min(event.time, latest)
        ads["last"] = np.maximum(ads["last"], before + sums["last"].astype(float))
        ads["counts"] += sums["counts"]
        # Sums that an outbox has held back for long are no news of how the ad does now.
        fresh = times >= ads["time"] - _TOO_OLD
        kept = np.where(fresh, FADING ** sums["counts"].sum(axis=1), 1)
        for name in _FADED:
            ads[name] = (ads[name].T * kept + sums[name].T * fresh).T
        for name in _LATEST:
            ads[name][newer] = sums[name][newer]
        ads["time"] = np.maximum(ads["time"], times)
        self._ads[places] = ads
        if len(self.places) > MOST_OFFERED:
            self._forget()

    def horizon(self) -> Horizon | None:
        if not len(ads := self.ads):
            return None
        offers = ads["counts"].sum(axis=1)
        return horizon_of(ads["id_key"], offers, ads["first"], ads["last"], self.requests)

    def state(self) -> State:
        packed = msgspec.msgpack.encode((list(self.places), self._rankers))
        own = [self.requests, self.forgotten]
        return {
            "ads": self.ads.view(np.uint8),
            "packed": np.frombuffer(packed, np.uint8),
            "own": own,
        }

    def restore(self, state: State) -> None:
        kind = tuple[list[str], dict[str, tuple[int, int]]]
        ids, self._rankers = msgspec.msgpack.decode(state["packed"].data, type=kind)
        self.places, self._ads = (
            dict(zip(ids, range(len(ids)), strict=True)),
            state["ads"].view(_AD),
        )
        self.requests, self.forgotten = state["own"]

    def _admit(self, ids: Sequence[str]) -> Ints:
        places, start = self.places, len(self.places)
        found = np.fromiter(map(places.get, ids, repeat(-1)), int, len(ids))
        if new := list(compress(ids, (unknown := found < 0).tolist())):
            found[unknown] = [places.setdefault(name, len(places)) for name in new]
            if (room := len(places) - len(self._ads)) > 0:
                self._ads = np.append(self._ads, np.zeros(room + start // 4, _AD))
            self._ads["id_key"][found[unknown]] = [key_of(f"i{name}") for name in new]
        return found

    def _forget(self) -> None:
        """An ad's offers count half for each day since its last."""
        ads = self.ads
        activity = np.log2(ads["counts"].sum(axis=1)) + ads["time"] / _DAY
        kept = np.zeros(len(ads), bool)
        kept[np.argsort(-activity)[: MOST_OFFERED * 3 // 4]] = True
        self.forgotten += len(ads) - int(kept.sum())
        ids = compress(self.places, kept.tolist())
        self.places = {name: place for place, name in enumerate(ids)}
        self._ads[: len(self.places)], self._ads[len(self.places) :] = ads[kept], 0
