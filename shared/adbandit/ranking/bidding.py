"""What a ranker needs of campaigns. The package `campaigns` supplies it, and is never imported."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.events import DecisionEvent
from adbandit.core.wire.request import RawCandidate, Request
from adbandit.ranking.auction import Terms


class Entry(Protocol):
    """One request's candidates, of which some belong to campaigns. A slate is of their indices."""

    terms: Terms
    verdicts: Floats
    """For the ranker to fill: each candidate's result, and the bid that would have won."""

    def bid(self, cvr: Floats) -> None:
        """Complete `terms` with each candidate's conversion rate, if it asks for `conversions`."""

    def claim(self, slate: Ints) -> bool:
        """False if the slate may not be shown. `terms` then bars more, and the auction is rerun."""

    def count_losses(self) -> None: ...

    def award(self, slate: Ints) -> list[str | None]:
        """Complete the decision's ads, and return their tokens."""

    def groups(self) -> list[str | int | None]: ...


class Bidder(Protocol):
    def enter(
        self, candidates: Sequence[RawCandidate], decision: DecisionEvent, shadow: bool
    ) -> Entry: ...

    def ids_of(self, token: str) -> tuple[str, str] | None:
        """Its request's and its ad's; None if it is damaged or forged."""


class Catalogue(Protocol):
    def complete(self, request: Request) -> None:
        """Give products their features and value, and take out those that are not in stock."""


@dataclass(slots=True)
class Estimates:
    """What an auction made of its eligible candidates. It guides the choice of later ones."""

    rows: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """Their places in the request."""
    clicks: Floats = field(default_factory=lambda: np.zeros(0))
    """Click rates, with the policy's bonus."""
    sales: Floats | None = None
    """Conversion rates, if the auction needed them."""
