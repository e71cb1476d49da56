"""`Outcomes`: what became of each impression. Models and reports read nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.hashing import distinct
from adbandit.core.texts import NONE, Column, Texts, joined
from adbandit.core.users import STAND_IN_PREFIX, id_hash

COUNTS: tuple[str, ...] = (
    "ranked",
    "shown",
    "exposure",
    "clicks",
    "dismissals",
    "priced",
    "revenue",
    "trials",
    "conversions",
    "value",
    "retracted",
)
_NAMES = ("request_id", "ad_id", "user_id", "arm", "split", "offers")
_LONGEST_ID = 1024  # bytes
UNITS = (None, "impression", "conversion")
PER_CLICK, PER_IMPRESSION, PER_CONVERSION = range(3)
UNLIMITED, CLICK_LIMITED, ALL_LIMITED = range(3)


@dataclass(frozen=True)
class Outcomes:
    """A batch of columns, with a row for each change in what is known of an impression.

    The counts are signed, and their readers only add them up. A late click is a row with a click
    alone, and a retraction one with negative counts. Counts that were held back and are trusted
    after all come again in two rows: negative and not `trusted`, then positive and `trusted`.
    """

    key: Ints
    """`impression_key` of the two ids."""
    request_id: Texts
    request: Ints
    """`request_key`."""
    ad_id: Texts
    ad_key: Ints
    """Its hash, by which the join and the reports tell ads apart. A file's rows have none."""
    user_id: Texts
    """Or None."""
    user: Ints
    """`user_hash`."""
    time: Floats
    """When it was ranked."""
    heard: Floats
    """When the click or the conversion that a retraction takes back had been received."""
    arm: Texts
    split: Texts
    named: Array
    """The caller named the arm."""
    randomized: Array
    slot: Ints
    position: Ints
    """Where it was shown: its slot, unless the caller has said otherwise."""
    propensity: Floats
    ctr: Floats
    uncertainty: Floats
    """It and `ctr` are as the ranker answered."""
    bid: Floats
    price: Floats
    unit: Ints
    """What the bid and the price buy: an index into `UNITS`."""
    context: Column
    ad: Column
    """Features, as JSON bytes, or as places in `Columns`. The rows of a slate share one context."""
    place: Ints
    """0, or its number among the rows that other ranks have sent: see `PreEncoding`."""
    offers: Texts
    """In a `ranked` row whose decision was logged with its candidates: its JSON. Or None."""
    learnt: Array
    """This arm's model learns from it."""
    trusted: Array
    """False while its feedback may be lost. Reports count such rows, and models do not."""
    tracked: Array
    """Its conversion would be reported, so the conversion model may learn it."""
    limited: Ints
    """What the contribution cap leaves out of it: nothing, its click, or all."""

    ranked: Floats
    shown: Floats
    exposure: Floats
    """As `shown`, but only once its click has had its chance to come (docs/model.md, 12)."""
    clicks: Floats
    dismissals: Floats
    priced: Floats
    """Clicks, less those charged at our price because the caller reported none."""
    revenue: Floats
    trials: Floats
    """As `clicks`, but only once its conversion has had its chance (docs/model.md, 16)."""
    conversions: Floats
    value: Floats
    retracted: Floats
    """Impressions that a `retract` event took back, as against those that a retry replaced."""

    def __len__(self) -> int:
        return len(self.key)

    def take(self, rows: Array) -> "Outcomes":
        """`rows` are indices, or a mask."""
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return Outcomes(**{name: column[rows] for name, column in vars(self).items()})

    def between(self, start: int, stop: int) -> "Outcomes":
        """A view."""
        return Outcomes(**{name: column[start:stop] for name, column in vars(self).items()})

    def feature_bytes(self) -> Ints:
        return Texts.of(self.context).sizes + Texts.of(self.ad).sizes

    def compact(self) -> "Outcomes":
        """For rows that are to be kept or sent: their texts hold on to no page of the log."""
        texts = {name: one for name, one in vars(self).items() if isinstance(one, Texts)}
        columns: dict[str, Any] = {name: one.compact() for name, one in texts.items()}
        return replace(self, **columns)

    def moved(self, counts: Mapping[str, Array]) -> "Outcomes":
        """Two rows for each, which move these counts to the trusted side."""
        forth: dict[str, Any] = {name: np.zeros(len(self)) + counts.get(name, 0) for name in COUNTS}
        back: dict[str, Any] = {name: -values for name, values in forth.items()}
        yes = np.ones(len(self), bool)
        return Outcomes.join(
            [replace(self, trusted=~yes, **back), replace(self, trusted=yes, **forth)]
        )

    def capped(self) -> "Outcomes":
        """With only the counts that the contribution cap lets through."""
        if not self.limited.any():
            return self
        whole, click = self.limited != ALL_LIMITED, self.limited == UNLIMITED
        kept = dict.fromkeys(COUNTS, click)
        kept |= dict.fromkeys(("ranked", "shown", "exposure", "dismissals"), whole)
        kept["revenue"] = np.where(self.unit == PER_IMPRESSION, whole, click)
        return replace(self, **{name: vars(self)[name] * mask for name, mask in kept.items()})

    @classmethod
    def final(cls, **known: Any) -> "Outcomes":
        """Rows of a file, whose labels will not change. The other columns are empty."""
        shown = known["shown"]
        zeros = np.zeros(len(shown))
        usual: dict[str, Any] = {one.name: zeros for one in fields(cls)}
        usual |= dict.fromkeys(_NAMES, Texts(b"", np.full(len(shown), NONE)))
        usual |= {"exposure": shown, "ranked": shown, "slot": known["position"]}
        known |= {name: Texts.of(known[name]) for name in _NAMES if name in known}
        usual |= dict.fromkeys(("learnt", "trusted", "tracked"), np.ones(len(shown), bool))
        return cls(**usual | known)

    @classmethod
    def join(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        if len(parts := [part for part in parts if len(part)] or parts[:1]) == 1:
            return parts[0]
        return cls(**joined(list(map(vars, parts))))


def impression_key(request_id: str, ad_id: str) -> int:
    return xxh3_64_intdigest(f"{len(request_id)}:{request_id}{ad_id}".encode()) - 2**63


def request_key(request_id: str) -> int:
    return xxh3_64_intdigest(request_id.encode()) - 2**63


def user_hash(user_id: str | None, request_id: str) -> int:
    return id_hash(user_id or request_id)


def impression_keys(request_ids: Texts, ad_ids: Texts, owners: Ints) -> Ints:
    """`impression_key` of each ad, whose request is the one that `owners` names."""
    firsts, kinds = distinct(lengths := request_ids.lengths())
    heads = Texts.of([f"{length}:" for length in lengths[firsts].tolist()])[kinds]
    # No ranker writes so long an id, but a copy of it for each ad could fill the memory.
    keys, usual = np.empty(len(owners), np.int64), (request_ids.sizes <= _LONGEST_ID)[owners]
    keys[usual] = _signed(ad_ids[usual].after(request_ids.after(heads)[owners[usual]]).hashes)
    for row in np.flatnonzero(~usual).tolist():
        keys[row] = impression_key(request_ids[owners.item(row)], ad_ids[row] or "")
    return keys


def request_keys(request_ids: Texts) -> Ints:
    return _signed(request_ids.hashes)


def user_hashes(user_ids: Texts, request_ids: Texts) -> Ints:
    found = np.where(user_ids.sizes > 0, user_ids.hashes, request_ids.hashes)
    odd = np.flatnonzero(user_ids.begin(STAND_IN_PREFIX) | request_ids.begin(STAND_IN_PREFIX))
    found[odd] = list(map(user_hash, user_ids[odd], request_ids[odd]))
    return found


def _signed(hashes: Ints) -> Ints:
    return (hashes ^ np.uint64(2**63)).view(np.int64)
