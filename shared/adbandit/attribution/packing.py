"""An impression as the outcome store keeps it: a MessagePack array of some of its columns."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from adbandit.core.forgetting import Forgotten, groups_of
from adbandit.core.outcomes import COUNTS, Outcomes
from adbandit.core.texts import Texts

_PACKED: dict[str, type] = dict.fromkeys(("request_id", "ad_id", "user_id", "arm", "split"), object)
_PACKED |= {"context": object, "ad": object, "user": np.uint64, "slot": int}
_PACKED |= {"named": bool, "randomized": bool, "propensity": float, "bid": float, "price": float}
_PACKED |= {"key": np.int64, "request": np.int64, "time": float, "position": int}
_PACKED |= {"unit": np.int8, "learnt": bool}
WITH_COUNTS = _PACKED | dict.fromkeys((*COUNTS, "heard"), float)
WITH_COUNTS |= {"trusted": bool, "tracked": bool, "limited": np.int8}
_USER_ID, _CONTEXT, _USER, _TIME = map(list(_PACKED).index, ("user_id", "context", "user", "time"))


def pack(rows: Outcomes, columns: Iterable[str] = _PACKED) -> list[bytes]:
    values = zip(*(getattr(rows, name).tolist() for name in columns), strict=True)
    return list(map(msgspec.msgpack.encode, values))


def unpack(packed: Sequence[bytes], columns: dict[str, type] = _PACKED) -> Outcomes:
    values = zip(*map(msgspec.msgpack.decode, packed), strict=True)
    known: dict[str, Any] = {
        name: Texts.of(own) if kind is object else np.array(own, kind)
        for (name, kind), own in zip(columns.items(), values, strict=True)
    }
    zeros = np.zeros(len(packed))
    usual: dict[str, Any] = dict.fromkeys((*COUNTS, "ctr", "uncertainty", "heard"), zeros)
    usual |= {"place": zeros.astype(np.int64), "offers": Texts.of([None] * len(packed))}
    usual |= {"trusted": zeros == 0, "tracked": zeros != 0, "limited": zeros.astype(np.int8)}
    known["ad_key"] = known["ad_id"].hashes
    return Outcomes(**usual | known)


def erased(packed: Sequence[bytes], forgotten: Forgotten) -> dict[int, bytes]:
    """By their places, those of forgotten users, without their ids and contexts."""
    found = list(map(msgspec.msgpack.decode, packed))
    users = np.array([one[_USER] for one in found], np.uint64)
    theirs = np.flatnonzero(forgotten.covers(users, np.array([one[_TIME] for one in found])))
    return {i: _blanked(found[i]) for i in theirs.tolist()}


def groups(packed: Sequence[bytes]) -> list[int]:
    """Of their users, by which an erasure finds them."""
    users = [msgspec.msgpack.decode(one)[_USER] for one in packed]
    return list(groups_of(np.array(users, np.uint64)).tolist())


def _blanked(impression: list[Any]) -> bytes:
    """Packed again, to the same length."""
    user_id, context = impression[_USER_ID], impression[_CONTEXT]
    impression[_USER_ID] = user_id and "-" * len(user_id.encode())
    impression[_CONTEXT] = b"{}".ljust(len(context))
    return msgspec.msgpack.encode(impression)
