"""Which arm a user belongs to."""

import math

from xxhash import xxh3_64_intdigest

from adbandit.core.config import Settings


class Split:
    """Weighted rendezvous hashing: each arm draws a number for the user, and the best one wins.

    Adding, removing or resizing one arm moves only the users that this arm gains or loses.
    """

    def __init__(self, settings: Settings) -> None:
        salt = settings.experiment.salt
        total = sum(arm.share for arm in settings.arms.values())
        plan = [(n, f"{a.share / total:.6g}", a.model, a.policy) for n, a in settings.arms.items()]
        self.name = f"{xxh3_64_intdigest(repr((salt, sorted(plan))).encode()) >> 32:08x}"
        """Changes with the salt, the arms, their shares, models and policies."""
        self._arms = [
            (name, arm.share, xxh3_64_intdigest(f"{salt}\0{name}".encode()))
            for name, arm in settings.arms.items()
            if arm.share
        ]

    def arm_of(self, unit: str) -> str:
        if len(self._arms) == 1:
            return self._arms[0][0]
        text = unit.encode()
        return max(
            (math.log((xxh3_64_intdigest(text, seed) + 1) / 2**64) / share, name)
            for name, share, seed in self._arms
        )[1]
