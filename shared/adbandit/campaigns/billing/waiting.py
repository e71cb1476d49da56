"""Impressions that cost nothing, on their way into the ledger.

With many campaigns, nearly each would change rows of its own, and that would be most of the
database's work. So those of a group of campaigns share a row here, and wait for the group's turn.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

import msgspec
from sqlalchemy import Connection, bindparam

from adbandit.campaigns.campaign import Directory
from adbandit.campaigns.store.bulk import upsert
from adbandit.campaigns.store.tables import waiting

Count: TypeAlias = tuple[float, str, str, str, int]
"""A line's key, and its impressions."""

GROUP = 1000  # campaigns
_TURN_SECONDS, _MOST_GROUPS = 0.5, 120
_COUNTS = msgspec.msgpack.Decoder(list[Count])
_TAKE = waiting.delete().where(waiting.c.due <= bindparam("now")).returning(waiting.c.value)


def put_off(db: Connection, counts: list[Count], directory: Directory, now: float) -> None:
    """For a minute at most."""
    groups, size = defaultdict[int, list[Count]](list), min(len(directory) // GROUP, _MOST_GROUPS)
    numbers = directory.numbers
    for count in counts:
        groups[numbers[count[3]] % size].append(count)
    rows, id = [], secrets.randbits(63)
    for group, own in groups.items():
        wait = (group * _TURN_SECONDS - now) % (size * _TURN_SECONDS)
        rows.append((now + wait, id, msgspec.msgpack.encode(own)))
    upsert(db, waiting, rows)


def take_due(db: Connection, now: float) -> Iterator[Count]:
    for value in db.scalars(_TAKE, {"now": now}).all():
        yield from _COUNTS.decode(value)
