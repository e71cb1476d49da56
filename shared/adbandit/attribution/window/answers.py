"""Which answer counts when a request was ranked more than once (docs/integrate.md, "Retries").

Answers with the same id and digest are retries. The latest counts ("stands"), unless feedback shows
that the user saw another. Answers with different digests are separate placements, and all count.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from adbandit.attribution.window.segments import Window
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.events import DecisionEvent
from adbandit.core.texts import Texts

MOST_ANSWERS = 256  # under one id; further ones count as repeats
_STEPS = np.arange(MOST_ANSWERS) * np.int64(0x1F83D9ABFB41BD6B)
"""The window has a request's n-th answer under its key, XOR the n-th of these."""
_DISPUTED = np.int64(0x5BE0CD19137E2179)


class Answers:
    def __init__(self, window: Window) -> None:
        self._window = window

    def add(self, requests: Ints, addresses: Ints, payloads: Texts) -> Array:
        """Returns which of these decisions are no copies of earlier ones."""
        window = self._window
        new = window.add(requests, addresses)
        for i in np.flatnonzero(~new).tolist():
            known = window.find(requests[i] ^ _STEPS)
            earlier = (window.read(address)[0] for address in known[known > 0].tolist())
            if not known.all() and payloads[i] not in earlier:
                keys = requests[i] ^ np.array([_STEPS[known.argmin()], _DISPUTED])
                new[i] = window.add(keys, addresses[[i, i]])[0]
        return new

    def dispute(self, requests: Ints, addresses: Ints) -> None:
        self._window.add(requests ^ _DISPUTED, addresses)

    def disputed(self, requests: Ints) -> Array:
        """Which of these need `standing`. For all others, their one answer stands."""
        new = np.diff(requests, prepend=~requests[:1]) != 0  # a slate's rows lie together
        return np.asarray(self._window.find(requests[new] ^ _DISPUTED)[new.cumsum() - 1] > 0)

    def addresses(self, request: int) -> list[int]:
        known = self._window.find(request ^ _STEPS)
        return sorted(known[known > 0].tolist())


def standing(decisions: Sequence[DecisionEvent], present: Array, seen: Floats) -> Array:
    """Which of these decisions' ads count as ranked. A request's answers lie side by side.

    `present` says which decisions to consider. `seen` has, for each ad of each, when the first
    feedback on that ad came, or NaN.
    """
    starts = np.cumsum([0, *(len(one.ads) for one in decisions)]).tolist()
    stands, times = np.zeros(len(seen), bool), seen.tolist()
    tries: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for i in np.flatnonzero(present).tolist():
        digest = decisions[i].digest
        tries[decisions[i].request_id, -1 - i if digest is None else digest].append(i)
    heard = [
        {ad.id: time for ad, time in zip(one.ads, times[a:b], strict=True) if time == time}
        for one, (a, b) in zip(decisions, pairwise(starts), strict=True)
    ]
    counted: set[tuple[str, str]] = set()
    for own in sorted(tries.values(), key=lambda own: min(decisions[i].time for i in own)):
        for i in _seen_or_latest(own, decisions, heard):
            # An ad that stands twice under one id is one impression, as a click could not tell.
            for row, ad in enumerate(decisions[i].ads, starts[i]):
                stands[row] = (name := (decisions[i].request_id, ad.id)) not in counted
                counted.add(name)
    return stands


def _seen_or_latest(
    tries: list[int], decisions: Sequence[DecisionEvent], heard: list[dict[str, float]]
) -> list[int]:
    """As few as have all the ads that got feedback."""
    chosen, left = list[int](), {ad for i in tries for ad in heard[i]}

    def likelihood(i: int) -> tuple[int, bool, float, int]:
        time = decisions[i].time
        return len(left & heard[i].keys()), all(time <= at for at in heard[i].values()), time, i

    while left or not chosen:
        chosen.append(best := max(tries, key=likelihood))
        left -= heard[best].keys()
    return chosen
