"""Reading the log again, to bring the outcome store or a model up to a checkpoint."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from adbandit.attribution.join import Join, Read
from adbandit.core.events import Offsets
from adbandit.core.outcomes import Outcomes

_BATCHES_A_COMMIT = 200


def place_of(join: Join) -> list[object]:
    """What tells a store that fits this join from one that does not; and where its window began."""
    return [join.watermark.end, len(join.pending), join.watermark.start]


def is_ahead(place: list[Any], join: Join) -> bool:
    """Whether a store at this place holds what the join has yet to count."""
    return any(offset > join.watermark.end.get(name, offset) for name, offset in place[0].items())


def fill_store(join: Join, place: list[object], read: Read, wall: float) -> None:
    """`place` is that of the join's checkpoint. Whatever the store has already stays as it is."""
    store, start = join.store, Offsets()
    if found := store.reopen():
        if found[:2] == place[:2]:
            return
        if is_ahead(found, join):
            store.clear()
        else:
            start = found[2]
    twin = join.twin(store)
    twin.watermark.start = twin.watermark.end = start
    try:
        # It stops where versions were made, so that it sees the same retractions come after each.
        for turn, (stamp, end) in enumerate([*join.versions, (join.published, join.watermark.end)]):
            end = {name: min(end.get(name, 0), last) for name, last in join.watermark.end.items()}
            for number, batch in enumerate(read(twin.watermark.end, end), 1):
                deque(twin.consume(batch, wall), 0)
                twin.strays.clear()
                if not turn:  # older versions may have been made anywhere
                    twin.stamp()
                if not number % _BATCHES_A_COMMIT and not len(twin.pending):
                    store.commit([twin.watermark.end, -1, twin.watermark.start])
            deque(_swept(twin, join, read), 0)
            twin.published = stamp
    finally:
        twin.close(store=False)
    store.commit(place_of(join))


def outcomes_since(
    join: Join, known: Offsets, read: Read, wall: float
) -> Iterator[tuple[Outcomes, float]]:
    """All that the join has yielded after these offsets, each with the log's time."""
    if known == join.watermark.end:
        return
    with closing(join.twin()) as twin:
        for start, end, wanted in (({}, known, False), (known, join.watermark.end, True)):
            for batch in read(start, end) if start != end else ():
                yield from (
                    (rows, twin.watermark.now) for rows in twin.consume(batch, wall) if wanted
                )
                twin.strays.clear()
            yield from ((rows, twin.watermark.now) for rows in _swept(twin, join, read) if wanted)
        if not len(join.held.rows):
            yield from ((rows, twin.watermark.now) for rows in twin.pause(np.inf))


def _swept(twin: Join, join: Join, read: Read) -> Iterator[Outcomes]:
    """Without the retractions that the join has yet to apply itself."""
    twin.pending = twin.pending[~np.isin(twin.pending["key"], join.pending["key"])]
    return twin.look_back(read)
