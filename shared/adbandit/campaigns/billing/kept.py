"""The table of histories: lists by key, each kept until a time."""

from typing import TypeAlias, TypeVar

import msgspec
from sqlalchemy import Connection, bindparam, select

from adbandit.campaigns.store.bulk import look_up
from adbandit.campaigns.store.tables import histories

T = TypeVar("T")
Row: TypeAlias = tuple[bytes, float, int, bytes]
_EXPIRED = select(histories.c.key).where(histories.c.expires < bindparam("now"))
_EXPIRE = (
    histories.delete()
    .where(histories.c.key.in_(_EXPIRED.order_by(histories.c.expires).limit(bindparam("most"))))
    .returning(histories.c.unmatched)
)


def read(
    db: Connection, keys: list[bytes], decoder: "msgspec.msgpack.Decoder[list[T]]"
) -> dict[bytes, list[T]]:
    found: dict[bytes, list[T]] = {key: [] for key in keys}
    for key, value in look_up(db, histories, list(found)):
        found[key] = decoder.decode(value)
    return found


def row(key: bytes, value: object, expires: float, unmatched: int = 0) -> Row:
    return key, expires, unmatched, msgspec.msgpack.encode(value)


def expire(db: Connection, now: float, most: int) -> int:
    """Returns how many of their events were never matched to an auction."""
    return int(sum(db.scalars(_EXPIRE, {"now": now, "most": most})))
