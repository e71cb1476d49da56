"""How all that counts or charges tells users apart: by hashes of the id.

A forgotten user's stand-in has the hashes of the id that it replaces. So a reader that is behind
comes to the same totals and charges as one that saw the id.
"""

import base64
import re

from xxhash import xxh3_64_intdigest

SPARE_BITS = 11
"""Of an `id_hash`. Without them, a float can hold it."""
BILLING_BYTES = 12
"""Of the keyed hash by which campaigns know a user."""
STAND_IN_PREFIX = "erased:"
STAND_IN = re.compile(f"{STAND_IN_PREFIX}([0-9a-f]{{16}})([A-Za-z0-9+/]{{16}})?")


def id_hash(user_id: str) -> int:
    if user_id.startswith(STAND_IN_PREFIX) and (parts := STAND_IN.fullmatch(user_id)):
        return int(parts[1], 16)
    return xxh3_64_intdigest(user_id.encode())


def billing_hash_in(user_id: str) -> bytes | None:
    """Of a stand-in that has one."""
    parts = STAND_IN.fullmatch(user_id)
    return base64.b64decode(parts[2]) if parts and parts[2] else None


def stand_in(user: int, billing: bytes = b"") -> str:
    """`billing` is empty, or all zeros, where there are no campaigns."""
    return (
        f"{STAND_IN_PREFIX}{user:016x}{base64.b64encode(billing).decode() if any(billing) else ''}"
    )


def is_stand_in(user_id: str | None) -> bool:
    return bool(user_id and user_id.startswith(STAND_IN_PREFIX) and STAND_IN.fullmatch(user_id))
