"""Keeping the cost of learning a decision in proportion to its size.

Each impression carries the whole context, so one request can stand for gigabytes. Past these
bounds every impression is still learnt, without the features that take the most room.
"""

from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from adbandit.core.events import DecisionEvent

_GROWTH = 16  # bytes of contexts, over those of the event
_MOST_VALUES = 100_000  # in all the impressions of one decision
_MOST_BYTES = 2**20  # of one context, or of one ad
_FEATURES = msgspec.json.Decoder(dict[str, msgspec.Raw])


def is_small(contexts: Any, size: Any) -> Any:
    """Whether a decision surely stays whole, by the bytes of its ads' contexts and its own.

    Those may be arrays. A value takes at least three bytes.
    """
    return (contexts <= _GROWTH * size) & (contexts + size <= 3 * _MOST_VALUES)


def trim(event: DecisionEvent, size: int) -> bool:
    """`size` is the event's, in bytes. Returns whether any feature was left out."""
    count = len(event.ads)
    if is_small(count * len(event.context), size):
        return False
    before = [event.context, *(ad.features for ad in event.ads)]
    of_context, of_ads = count * _values(event.context), [_values(raw) for raw in before[1:]]
    # Either side may use what the other leaves of its half.
    room = max(_MOST_VALUES // 2, _MOST_VALUES - sum(of_ads))
    event.context = _within(event.context, room // count, min(_GROWTH * size // count, _MOST_BYTES))
    room = max(_MOST_VALUES // 2, _MOST_VALUES - of_context)
    each = room // count if sum(of_ads) > room else room
    for ad in event.ads:
        ad.features = _within(ad.features, each, _MOST_BYTES)
    after = [event.context, *(ad.features for ad in event.ads)]
    return any(old is not new for old, new in zip(before, after, strict=True))


def _values(raw: msgspec.Raw) -> int:
    """At most; a comma may also stand in a string."""
    return bytes(raw).count(b",") + 1


def _within(features: msgspec.Raw, values: int, size: int) -> msgspec.Raw:
    """The smallest features that fit, from among the first."""
    if len(features) <= size and _values(features) <= values:
        return features
    with suppress(msgspec.MsgspecError, ValueError, RecursionError):
        named, kept = _FEATURES.decode(features), {}
        most = 2 * values + 256  # sorting all of a million features would take seconds
        for name, raw in sorted(islice(named.items(), most), key=lambda item: len(item[1])):
            values -= _values(raw) if memoryview(raw)[0] == ord("[") else 1
            size -= len(name) + len(raw) + 4
            if values < 0 or size < 0:
                break
            kept[name] = raw
        return features if len(kept) == len(named) else msgspec.Raw(msgspec.json.encode(kept))
    return msgspec.Raw(b"0")  # as malformed as it was
