"""Ad stats: an arm's totals for each of its most active ads, and a sample of its recent rows."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, filterfalse

import msgspec
import numpy as np
from pydantic import ValidationError

from adbandit.attribution.window.columns import read_decision
from adbandit.core.arrays import Array, Ints
from adbandit.core.events import DecisionEvent
from adbandit.core.forgetting import UNKNOWN, Forgotten
from adbandit.core.hashing import Keys, distinct
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored import checkpoint
from adbandit.core.stored.checkpoint import State
from adbandit.core.texts import Texts
from adbandit.core.wire.features import read_features
from adbandit.core.wire.schema import Features
from adbandit.evaluation.ads.history import History
from adbandit.evaluation.ads.offers import OfferStats

MOST_ADS = 20_000
_SUMS = {"impressions": "shown", "clicks": "clicks", "conversions": "conversions"}
_SUMS |= {"revenue": "revenue"}
_COLUMNS = [*_SUMS, "prices", "bid", "unit", "offers", "first", "last", "last_shown"]
"""`offers` is an estimate, of those that came before rankers counted them."""
_AD = np.dtype([(name, "<f8") for name in _COLUMNS])
_FORMAT_2 = [*_SUMS, *"123456", "prices", "bid", "unit", "offers", "7", *_COLUMNS[-3:], *"89"]
_MOST_SAMPLED, _OVERHEAD = 5000, 50  # candidates of a batch to look at; more for each request
_ROWS, _ROWS_A_BATCH, _LARGEST = 256, 32, 4096  # the last is in bytes of features
_OWNER = np.dtype([("user", "<u8"), ("time", "<f8")])
_DAY = 86400.0
_PRIME = 1_000_003

RawRow = tuple[bytes, str | None, bytes]
"""A context, an ad's id and its features."""
ParsedRow = tuple[Features, str | None, Features]


class AdStats:
    def __init__(self) -> None:
        self.places: dict[str, int] = {}
        self.ads, self.history = np.zeros(0, _AD), History()
        """Both may have room for more ads than there are."""
        self.features: dict[str, bytes] = {}
        self.rows: deque[RawRow] = deque(maxlen=_ROWS)
        self._owners: deque[tuple[int, float]] = deque(maxlen=_ROWS)
        """For each row, as `_OWNER`."""
        self.offers = OfferStats()
        self.forgotten = 0
        self._keys, self._of_keys = Keys(), np.array([-1])
        """Those of ads with known features, and their places; so most ids need not be read."""

    def add(self, rows: Outcomes, horizon: float) -> None:
        """The arm's own rows. No time later than `horizon` is believed."""
        if not len(rows):
            return
        times = np.minimum(rows.time, horizon)
        new = np.flatnonzero(rows.ranked > 0)
        places, undescribed = self._places_of(rows, new, float(times.min()))
        ads = self.ads
        for name, column in _SUMS.items():
            if (counts := getattr(rows, column)).any():
                ads[name] += np.bincount(places, counts, len(ads))
        ads["prices"] += np.bincount(places, rows.price * rows.shown, len(ads))
        own, when = places[new], times[new]
        ads["bid"][own], ads["unit"][own] = rows.bid[new], rows.unit[new]
        ads["last"][own] = ads["last_shown"][own] = np.maximum(ads["last_shown"][own], when)
        self.history.add(own, when, rows.ctr[new], rows.uncertainty[new])

        spread = new[:: len(new) // _ROWS_A_BATCH + 1].tolist()
        logged = new[rows.offers[new].present & (rows.slot[new] == 0)]
        self.remember(rows.take(np.array(undescribed + spread, int)), len(undescribed))
        self._add_losers(rows.offers[logged], horizon)
        if len(self.places) > MOST_ADS:
            self._forget()

    def remember(self, rows: Outcomes, first: int = 0) -> None:
        """The ads' features; and from the `first` on, the rows."""
        for n, (context, ad_id, ad) in enumerate(
            zip(rows.context, rows.ad_id, rows.ad, strict=True)
        ):
            if ad_id is not None and (ad_id in self.places or len(self.features) < MOST_ADS):
                self.features[ad_id] = ad if len(ad) <= _LARGEST else b""
            if n >= first and len(context) + len(ad) <= 8 * _LARGEST:
                self.rows.append((context, ad_id, ad))
                # A file names no users, so any erasure after its reading may be of theirs.
                user = int(rows.user[n])
                self._owners.append((user, time.time() if user == UNKNOWN else rows.time.item(n)))

    def erase(self, forgotten: Forgotten) -> bool:
        """Returns whether it had any of their rows."""
        owners = np.array(list(self._owners), _OWNER)
        kept = ~forgotten.covers(owners["user"], owners["time"])
        self.rows = deque(compress(self.rows, kept), _ROWS)
        self._owners = deque(compress(self._owners, kept), _ROWS)
        return not kept.all()

    def read_rows(self) -> list[ParsedRow]:
        """Every other one has any known ad in place of its own, as the winners are few."""
        rows, ads = [], [item for item in self.features.items() if item[1]]
        for n, (context, ad_id, ad) in enumerate(self.rows):
            if n % 2 and ads:
                ad_id, ad = ads[n // 2 * _PRIME % len(ads)]
            with suppress(ValidationError):
                rows.append((read_features(context), ad_id, read_features(ad)))
        return rows

    def state(self) -> State:
        count, history = len(self.places), self.history
        packed = msgspec.msgpack.encode((list(self.places), self.features, list(self.rows)))
        return {
            "ads": self.ads[:count].view(np.uint8),
            "history": history.sums[:count],
            "packed": np.frombuffer(packed, np.uint8),
            "owners": np.array(list(self._owners), _OWNER).view(np.uint8),
            "own": [history.width, history.first, self.forgotten],
            "columns": _COLUMNS,
            "offers": self.offers.state(),
        }

    def restore(self, state: State) -> None:
        """Old formats are read here, not in the migration, which rankers do not load."""
        kind = tuple[list[str], dict[str, bytes], list[RawRow]]
        ids, self.features, rows = msgspec.msgpack.decode(state["packed"].data, type=kind)
        self.places = {name: i for i, name in enumerate(ids)}
        stored = state["ads"].view([(name, "<f8") for name in state.get("columns", _FORMAT_2)])
        self.ads, self.history.sums = stored[_COLUMNS].astype(_AD), state["history"]
        self.history.width, self.history.first, *_, self.forgotten = state["own"]
        self.rows.extend(rows)
        owners: Array = (
            state["owners"].view(_OWNER) if "owners" in state else np.zeros(len(rows), _OWNER)
        )
        self._owners.extend(owners.tolist())
        if "columns" in state:
            self.offers.restore(state["offers"])

    @classmethod
    def from_bytes(cls, data: bytes | None) -> "AdStats":
        stats = cls()
        if data:
            stats.restore(checkpoint.load(data))
        return stats

    def to_bytes(self) -> bytes:
        return checkpoint.dump(self.state())

    def _places_of(self, rows: Outcomes, new: Ints, now: float) -> tuple[Ints, list[int]]:
        """Also one of the `new` rows for each ad whose features it lacks."""
        places = self._of_keys[self._keys.find(rows.ad_key)]
        if not len(unknown := np.flatnonzero(places < 0)):
            return places, []
        firsts, owners = distinct(rows.ad_key[unknown])
        ids = rows.ad_id[unknown[firsts]].tolist()
        lacking, found = new[places[new] < 0], self._admit(ids, now)
        places[unknown] = found[owners]
        described = np.fromiter(map(self.features.__contains__, ids), bool, len(ids))
        self._keys.admit(rows.ad_key[unknown[firsts[described]]])
        self._of_keys = np.insert(self._of_keys, -1, found[described])
        lacking = lacking[self._keys.find(rows.ad_key[lacking]) < 0]
        return places, lacking[np.unique(places[lacking], return_index=True)[1]].tolist()

    def _admit(self, ids: Sequence[str], now: float) -> Ints:
        places, start = self.places, len(self.places)
        for name in filterfalse(places.__contains__, dict.fromkeys(ids)):
            places[name] = len(places)
        if (room := len(places) - len(self.ads)) > 0:
            self.ads = np.append(self.ads, np.zeros(room := room + start // 4, _AD))
            self.history.sums = np.pad(self.history.sums, ((0, room), (0, 0), (0, 0)))
        new = self.ads[start : len(places)]
        new["first"] = new["last"] = now
        return np.fromiter(map(places.__getitem__, ids), int, len(ids))

    def _add_losers(self, logged: Texts, horizon: float) -> None:
        """Their features and rates, from a few of the decisions that were logged with all ads."""
        decisions, size = list[DecisionEvent](), 0
        while size < _MOST_SAMPLED and len(decisions) < len(logged):
            # From all over the batch.
            decisions.append(read_decision(logged[len(decisions) * _PRIME % len(logged)]))
            size += len(decisions[-1].candidates or ()) + _OVERHEAD
        for decision in sorted(decisions, key=lambda one: one.time):
            served, when = {ad.id for ad in decision.ads}, min(decision.time, horizon)
            lost = [ad for ad in decision.candidates or () if ad.id not in served]
            lost = [ad for ad in lost if ad.ctr is not None]
            places = self._admit([ad.id for ad in lost], when)
            self.ads["last"][places] = np.maximum(self.ads["last"][places], when)
            rates = np.array([(ad.ctr, ad.uncertainty) for ad in lost], float).reshape(-1, 2)
            self.history.add(places, np.full(len(lost), when), *rates.T)
            self.features |= {
                ad.id: bytes(ad.features) for ad in lost if len(ad.features) <= _LARGEST
            }

    def _forget(self) -> None:
        """Activity counts half as much for each day since it ended."""
        ads = self.ads[: len(self.places)]
        activity = np.log2(1 + ads["impressions"].clip(0)) + ads["last"] / _DAY
        kept, ids = np.sort(np.argsort(-activity)[: MOST_ADS * 3 // 4]), list(self.places)
        self.forgotten += len(ids) - len(kept)
        self._keys, self._of_keys = Keys(), np.array([-1])
        self.places = {ids[place]: i for i, place in enumerate(kept.tolist())}
        self.features = {name: own for name, own in self.features.items() if name in self.places}
        self.ads, self.history.sums = ads[kept], self.history.sums[kept]
