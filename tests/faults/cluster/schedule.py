"""What goes wrong and when, drawn from a seed."""

import itertools
import random
from typing import NamedTuple

# Redis is set back by a kill with a restart at once, from a file saved before the last order.
# PostgreSQL is restored from a dump of the round before.
_FAULTS = {
    "broker": ("kill", "freeze"),
    "redis": ("kill", "freeze", "set back"),
    "ranker": ("kill", "freeze"),
    "trainer": ("kill", "freeze"),
    "biller": ("kill", "freeze"),
    "postgresql": ("kill", "freeze", "restore"),
}
_ORDERS = ("pin", "rollback", "unpin", "rollback")


class Round(NamedTuple):
    order: str
    """The operator's, just before the faults."""
    faults: list[tuple[float, str, str, int]]
    """The pause before each, what it hits, how, and a number that picks among equals."""
    seconds: float


def rounds(seed, passes):
    """Each pass has every fault once, in three rounds of faults that overlap."""
    rng = random.Random(seed)
    orders = itertools.islice(itertools.cycle(_ORDERS), rng.choice([0, 3]), None)
    for _ in range(passes):
        plan = {part: rng.sample([*ways, None][:3], 3) for part, ways in _FAULTS.items()}
        for turn in range(3):
            hit = [part for part in rng.sample(list(plan), len(plan)) if plan[part][turn]]
            faults = [(rng.uniform(0, 1.5), p, plan[p][turn], rng.randrange(6)) for p in hit]
            # Sentinel, a lease and Kafka's controller take 2, 5 and 9 seconds to notice.
            yield Round(next(orders), faults, rng.uniform(3, 14))
