"""Forgotten users: the list of them, and what is left of their events (docs/privacy.md).

An event keeps its ads and prices, so that charges and totals stay. It loses its context, and a
stand-in takes the place of the id.
"""

import hashlib
import math
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

import msgspec
import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.events import Record
from adbandit.core.users import BILLING_BYTES, SPARE_BITS, id_hash, is_stand_in, stand_in
from adbandit.core.wire.validation import UNREADABLE

ERASURE = np.dtype(
    [
        *[("time", "<f8"), ("group", "<u4")],
        *[("key", "V16"), ("digest", "<u8")],  # a key of its own, so machines need not agree on one
        ("billing", f"V{BILLING_BYTES}"),  # for the stand-in
    ]
)
Mark: TypeAlias = tuple[int, float]
"""How many erasures a store has had, and the time of the last."""
NO_MARK: Mark = (0, 0.0)
UNKNOWN = 0
"""In place of a user's hash. Any erasure may be meant for such a row."""

_GROUP_SHIFT = np.uint64(44)
_NULL = msgspec.Raw(b"null")
_WORD = r'"(?:[^"\\]|\\.)*+"?|[^\s",:\[\]{}]+'  # a string may be cut off
_WORDS, _USER_IDS = re.compile(_WORD), re.compile(rf'"user_id"\s*:\s*({_WORD})')
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class _Owned(msgspec.Struct, gc=False):
    type: str = ""
    request_id: str | int = ""
    user_id: str | int | None = None
    time: float = math.inf


_OWNED = msgspec.json.Decoder(_Owned)


def groups_of(users: Ints) -> Ints:
    """One of about a million, by which a store can index its rows."""
    return (users.astype(np.uint64) >> _GROUP_SHIFT).astype(np.uint32)


def erasures_of(user_ids: Sequence[str], time: float, billing: Sequence[bytes] = ()) -> Array:
    """`billing` has the hash by which campaigns know each, if there are campaigns."""
    users, new = list(map(id_hash, user_ids)), np.zeros(len(user_ids), ERASURE)
    keys = [secrets.token_bytes(16) for _ in users]
    new["time"], new["group"] = time, groups_of(np.array(users, np.uint64))
    new["key"], new["digest"] = keys, list(map(_digest, users, keys))
    if billing:
        new["billing"] = billing
    return new


class Forgotten:
    """A set of erasures. Each covers one user's events up to its time."""

    def __init__(self, *parts: Array) -> None:
        every = np.concatenate([np.zeros(0, ERASURE), *parts])
        every = every[np.unique(every["digest"], return_index=True)[1]]
        self.erasures: Array = every[every["group"].argsort()]
        self.groups: Ints = self.erasures["group"].copy()
        self.latest = float(every["time"].max(initial=0))

    def __len__(self) -> int:
        return len(self.erasures)

    @property
    def mark(self) -> Mark:
        return len(self), self.latest

    def since(self, mark: Mark) -> "Forgotten":
        """Those that a store with this mark has yet to apply; all, if some came out of order."""
        later = self.erasures["time"] > mark[1]
        return Forgotten(self.erasures[later]) if len(self) - later.sum() == mark[0] else self

    def covers(self, users: Ints, times: Floats | float = -math.inf) -> Array:
        """Which of these rows are to be erased. `users` are hashes."""
        covered: Array = (users == UNKNOWN) & (times <= self.latest) & bool(self)
        covered[list(self._matches(users, times))] = True
        return covered

    def named_in(self, text: str) -> bool:
        """Whether what may be broken JSON is a forgotten user's; if it names none, has the id."""
        if not self:
            return False
        words = set[str]()
        for word in set(_USER_IDS.findall(text) or _WORDS.findall(text)):
            words.add(word.strip('"'))
            with suppress(*UNREADABLE):
                words.add(str(msgspec.json.decode(word)))
        return bool(self.covers(np.fromiter(map(id_hash, words), np.uint64)).any())

    def screen(self, records: Sequence[Record]) -> Sequence[Record]:
        """With the covered events redacted. If there is none, it is the very same sequence."""
        if not self:
            return records
        places, users, times = owners(records, self.latest)
        changes = {
            places[i]: redacted(records[places[i]].value, stand_in(users.item(i), billing))
            for i, billing in self._matches(users, times).items()
        }
        for place in places[users == UNKNOWN]:
            if self.named_in((value := records[place].value).decode(errors="replace")):
                changes[place] = b" " * len(value)
        screened = list(records) if changes else []
        for place, value in changes.items():
            screened[place] = records[place]._replace(value=value)
        return screened or records

    def _matches(self, users: Ints, times: Floats | float) -> dict[int, bytes]:
        """The rows of known users that are covered, each with its user's billing hash."""
        groups, times = groups_of(users), np.broadcast_to(times, len(users))
        firsts, stops = self.groups.searchsorted(groups), self.groups.searchsorted(groups, "right")
        found: dict[int, bytes] = {}
        for i in np.flatnonzero(stops > firsts).tolist():
            for time, _, key, digest, billing in self.erasures[firsts[i] : stops[i]].tolist():
                if times[i] <= time and digest == _digest(users.item(i), key):
                    found[i] = max(billing, found.get(i, b""))  # an earlier one may have none
        return found


def owners(records: Sequence[Record], until: float = math.inf) -> tuple[Ints, Ints, Floats]:
    """Of the records up to a time that have a user: their places, users and times.

    As in `user_hash`, a request that names no user is one by itself.
    """
    found = []
    for place, (_, _, value, logged) in enumerate(records):
        if (named := value.find(b'"user_id"')) < 0:
            continue
        try:
            owned = _owned(value, named)
        except UNREADABLE:
            found.append((place, UNKNOWN, -math.inf))
            continue
        # Whatever a ranker's clock said, an event was made before the log took it.
        time = logged if 0 < logged < owned.time else owned.time
        if time <= until and (owned.user_id is not None or owned.type == "decision"):
            user_id = str(owned.request_id if owned.user_id is None else owned.user_id)
            if not is_stand_in(user_id):
                found.append((place, id_hash(user_id), time))
    table = np.array(found, [("place", np.int64), ("user", np.uint64), ("time", float)])
    return table["place"], table["user"], table["time"]


def redacted(event: bytes, user_id: str | None) -> bytes:
    """Without its context, and with this id if it had one.

    It is padded to its old length, so that a store can overwrite it in place.
    """
    try:
        fields: dict[str, object] = dict(_FIELDS.decode(event))
    except UNREADABLE:
        return b" " * len(event)
    fields.pop("context", None)
    if fields.get("user_id", _NULL) != _NULL:
        fields["user_id"] = user_id or _NULL
    # Off-policy estimates need the context, and pass over a decision with no candidates.
    fields |= {"candidates": _NULL, "under_reserve": _NULL}
    # Leaving out the defaults makes room for a stand-in that is longer than the id.
    if fields.get("format") == msgspec.Raw(b"1"):
        del fields["format"]
    kept = {name: value for name, value in fields.items() if value != _NULL}
    return msgspec.json.encode(kept).ljust(len(event))


def _owned(event: bytes, named: int) -> _Owned:
    """A ranker writes these fields first, so most of a decision need not be read."""
    if event.startswith(b'{"type":"decision"') and (end := event.find(b',"arm":', named)) > 0:
        try:
            return _OWNED.decode(event[:end] + b"}")
        except UNREADABLE:
            pass
    return _OWNED.decode(event)


def _digest(user: int, key: bytes) -> int:
    keyed = hashlib.blake2s((user >> SPARE_BITS).to_bytes(8, "little"), digest_size=8, key=key)
    return int.from_bytes(keyed.digest(), "little")
