"""Turning decisions into columns, with a row for each ad."""

import struct
from sys import intern
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Array, Ints
from adbandit.core.events import DecisionEvent
from adbandit.core.outcomes import (
    COUNTS,
    UNITS,
    Outcomes,
    ad_key,
    impression_key,
    request_key,
    user_hash,
)

_UNITS = {name: number for number, name in enumerate(UNITS)}
_SLATE = np.dtype(
    [("request", "<i8"), ("user", "<u8"), ("time", "<f8"), ("size", "<i8")]
    + [(name, "?") for name in ("named", "randomized", "confirming")]
)
_AD = np.dtype(
    [("key", "<i8"), ("ad_key", "<u8"), ("slot", "<i8")]
    + [(name, "<f8") for name in ("propensity", "ctr", "uncertainty", "bid", "price")]
    + [("unit", "i1")]
)
_pack_slate, _pack_ad = struct.Struct("<qQdq???").pack, struct.Struct("<qQq5db").pack
OF_A_SLATE = ("request_id", "user_id", "arm", "split", "context", "offers")
"""The columns of objects that a slate's rows share."""


class Impressions(NamedTuple):
    """With no counts yet. All but random slates count as `learnt`."""

    rows: Outcomes
    owners: Ints
    """Each row's decision."""
    confirming: Array
    """Whether that asks for confirmations."""


class ImpressionColumns:
    """It takes all it needs of a decision at once, while that is still in the CPU's cache."""

    def __init__(self) -> None:
        self._slates, self._ads = bytearray(), bytearray()
        self._of_slates: list[object] = []
        self._of_ads: list[object] = []

    def add(self, event: DecisionEvent, time: float, offers: bytes | None = None) -> None:
        request_id, user_id, numbers = event.request_id, event.user_id, self._ads
        self._slates += _pack_slate(
            *(request_key(request_id), user_hash(user_id, request_id), time, len(event.ads)),
            *(event.assigned, event.randomized, event.confirming is True),
        )
        names = request_id, user_id, intern(event.arm), intern(event.split)
        self._of_slates += *names, bytes(event.context), offers
        for ad in event.ads:
            numbers += _pack_ad(
                impression_key(request_id, ad.id),
                ad_key(ad.id),
                ad.position,
                ad.propensity,
                ad.ctr,
                ad.uncertainty,
                ad.bid,
                ad.price,
                _UNITS.get(ad.bid_per, 0),
            )
            self._of_ads += ad.id, bytes(ad.features)

    def build(self) -> Impressions:
        slates, ads = np.frombuffer(self._slates, _SLATE), np.frombuffer(self._ads, _AD)
        owners, count = np.arange(len(slates)).repeat(slates["size"]), len(ads)
        columns = {name: slates[name][owners] for name in _SLATE.names or () if name != "size"}
        columns |= {name: ads[name].copy() for name in _AD.names or ()}
        columns |= {n: one[owners] for n, one in _columns(self._of_slates, OF_A_SLATE).items()}
        confirming = columns.pop("confirming")
        columns |= dict.fromkeys(COUNTS, np.zeros(count))
        rows = Outcomes(
            **columns,
            **_columns(self._of_ads, ("ad_id", "ad")),
            heard=columns["time"],
            position=columns["slot"],
            place=np.zeros(count, np.int64),
            learnt=~columns["randomized"],
            trusted=np.ones(count, bool),
            tracked=np.zeros(count, bool),
            limited=np.zeros(count, np.int8),
        )
        return Impressions(rows, owners, confirming)


def _columns(cells: list[object], names: tuple[str, ...]) -> dict[str, Array]:
    table = np.fromiter(cells, object, len(cells)).reshape(-1, len(names))
    return dict(zip(names, table.T, strict=True))
