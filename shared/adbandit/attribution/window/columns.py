"""Turning decisions into columns, with a row for each ad."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from adbandit.attribution.window.scanning import Scanner, Table, extended, padded
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.events import DecisionEvent, ServedAd
from adbandit.core.outcomes import (
    COUNTS,
    UNITS,
    Outcomes,
    impression_keys,
    request_keys,
    user_hashes,
)
from adbandit.core.texts import NONE, Texts

_NUMBERS = ("propensity", "ctr", "uncertainty", "bid", "price")
_SHARED = ("request_id", "user_id", "arm", "split", "context")
_FLAGS = ("assigned", "randomized", "confirming")
_ADS = Scanner(ServedAd, ("id", "features", "position", "bid_per", *_NUMBERS))
_SLATES = Scanner(DecisionEvent, ("time", "ads", *_SHARED, *_FLAGS), _ADS)
_UNITS = np.array([UNITS.index(one) if one in UNITS else 0 for one in _ADS.choices("bid_per")])

read_decision = msgspec.json.Decoder(DecisionEvent).decode


class Impressions(NamedTuple):
    """With no counts yet. All but random slates count as `learnt`."""

    rows: Outcomes
    owners: Ints
    """Each row's decision."""
    confirming: Array
    """Whether that asks for confirmations."""


class Decisions(NamedTuple):
    """Each has at least one ad."""

    places: Ints
    """Among the texts that they were read from."""
    slates: Table
    """With two further columns: the `payload` for the window, and `offers` as in `Outcomes`."""
    ads: Table

    @classmethod
    def scan(cls, texts: Texts) -> "Decisions":
        """Those of these `padded` texts that the scanner takes. None has its candidates."""
        places, slates, ads = _SLATES.scan(texts)
        offers = Texts(b"", np.full(len(places), NONE), raw=True)
        slates.texts.update(payload=texts[places], offers=offers)
        return cls(places, slates, ads)

    @classmethod
    def read(cls, payloads: Sequence[bytes]) -> "Decisions":
        """All of these, which the window has stored."""
        found = cls.scan(padded(payloads))
        rest = np.delete(np.arange(len(payloads)), found.places).tolist()
        return found.with_events([(i, read_decision(payloads[i]), payloads[i], None) for i in rest])

    def with_events(
        self, decoded: Sequence[tuple[int, DecisionEvent, bytes, bytes | None]]
    ) -> "Decisions":
        """Each comes after its place, and before its payload and offers."""
        if not decoded:
            return self
        places, events, payloads, offers = zip(*decoded, strict=True)
        slates, ads = _SLATES.table_of(events), [ad for event in events for ad in event.ads]
        slates.texts.update(payload=Texts.of(payloads), offers=Texts.of(offers))
        tables = extended([self.slates, self.ads], [slates, _ADS.table_of(ads)])
        both = Decisions(np.append(self.places, places), *tables)
        return both.take(both.places.argsort())

    def take(self, rows: Ints) -> "Decisions":
        sizes = self.slates.numbers["ads"]
        ends, own = sizes.cumsum()[rows], sizes[rows]
        ads = (ends - own.cumsum()).repeat(own) + np.arange(own.sum())
        return Decisions(self.places[rows], self.slates.take(rows), self.ads.take(ads))

    def impressions(self, times: Floats) -> Impressions:
        """`times` are those that we believe."""
        (of_slates, names), (of_ads, texts) = self.slates, self.ads
        owners = np.arange(len(times)).repeat(of_slates["ads"])
        named, randomized, confirming = ((of_slates[name] == 1)[owners] for name in _FLAGS)
        count, slots, times = len(owners), of_ads["position"].astype(np.int64), times[owners]
        columns: dict[str, Any] = {name: names[name][owners] for name in (*_SHARED, "offers")}
        columns |= {name: of_ads[name] for name in _NUMBERS}
        columns |= dict.fromkeys(COUNTS, np.zeros(count))
        rows = Outcomes(
            **columns,
            key=impression_keys(names["request_id"], texts["id"], owners),
            request=request_keys(names["request_id"])[owners],
            user=user_hashes(names["user_id"], names["request_id"])[owners],
            ad_id=texts["id"],
            ad_key=texts["id"].hashes,
            ad=texts["features"],
            unit=(_UNITS[of_ads["bid_per"]] * (of_ads["bid_per"] >= 0)).astype(np.int8),
            time=times,
            heard=times,
            slot=slots,
            position=slots,
            named=named,
            randomized=randomized,
            learnt=~randomized,
            place=np.zeros(count, np.int64),
            trusted=np.ones(count, bool),
            tracked=np.zeros(count, bool),
            limited=np.zeros(count, np.int8),
        )
        return Impressions(rows, owners, confirming)


def firsts_of(owners: Ints) -> Ints:
    """Each decision's first row."""
    return np.flatnonzero(np.diff(owners, prepend=-1))
