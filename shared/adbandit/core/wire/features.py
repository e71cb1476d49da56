"""Decoding JSON objects of features, from a request or from the event log."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

import msgspec

from adbandit.core.wire import schema
from adbandit.core.wire.pieces import PIECE_BYTES, emptied, items, members, pieces, trimmed
from adbandit.core.wire.problems import Where, validate
from adbandit.core.wire.schema import Features
from adbandit.core.wire.validation import UNREADABLE, limit, reading_json

DECODED_AT_ONCE = 2**20  # bytes; decoded, features take many times the memory of their JSON

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Scalar = str | bool | Int64 | float | None
_Set = Annotated[list[str | Int64], msgspec.Meta(max_length=schema.MAX_LIST_LENGTH)]
_AnyValue = _Scalar | list[str | Int64 | float]
_WITH_SETS = msgspec.json.Decoder(list[dict[str, _Scalar | _Set]])
_WITH_ANY_LISTS = msgspec.json.Decoder(list[dict[str, _AnyValue]])
# A file's lists may be longer than a request's, so what was logged has no limits.
_LOGGED: Any = msgspec.json.Decoder(dict[str, _AnyValue])
read_values: Callable[[bytes], list[Any]] = msgspec.json.Decoder(list[_AnyValue]).decode


def read_features(logged: bytes | msgspec.Raw) -> Features:
    """From the event log. Raises pydantic's ValidationError."""
    try:
        found: Features = _LOGGED.decode(logged)
        return found
    except UNREADABLE:
        return schema.FEATURES.validator.validate_json(bytes(logged)) or {}


def decode_features(raws: Sequence[msgspec.Raw], most: int) -> list[Features] | None:
    """The fast path for a request's objects. None means that `validate_features` must judge."""
    listed = b"[%b]" % b",".join(raws)
    if len(listed) <= DECODED_AT_ONCE:
        with suppress(*UNREADABLE):
            found = _decode(listed)
            if max(map(len, found), default=0) <= most:
                return [*found]
    return None


def validate_features(raw: bytes, most: int, where: Where) -> Features:
    """The slow path: pydantic reads one object a piece at a time, and names its faults."""
    found: dict[str, schema.Value] = {}
    with reading_json():
        for piece in pieces(raw) if raw.startswith(b"{") else [emptied(raw)]:
            if len(piece) > PIECE_BYTES and piece.startswith(b"{"):
                piece = trimmed(members(piece), _shortened)
            checked = validate(schema.FEATURES, piece, where)
            found |= checked or {}
            limit(len(found), most, "features", where)
    return found


def _decode(listed: bytes) -> list[dict[str, Any]]:
    """msgspec's unions take one kind of list, so bodies with vectors need a second look."""
    with suppress(msgspec.ValidationError):
        return _WITH_SETS.decode(listed)
    found = _WITH_ANY_LISTS.decode(listed)
    for value in (value for row in found for value in row.values() if isinstance(value, list)):
        kinds = set(map(type, value))
        most = schema.MAX_LIST_LENGTH if str in kinds else schema.MAX_VECTOR_LENGTH
        if len(value) > most or {str, float} <= kinds:
            raise ValueError("neither a set nor a vector")
    return found


def _shortened(feature: bytes) -> bytes:
    """Cut a huge value down to a small one that is valid if and only if it was."""
    if not feature.startswith(b"["):
        return emptied(feature)
    return b"[%b]" % b",".join(map(emptied, islice(items(feature), schema.MAX_VECTOR_LENGTH + 1)))
