"""What every world is made of: visits, each a `/rank` body with the truth behind it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from pydantic import Field, PositiveInt

from adbandit.core.arrays import Floats
from adbandit.core.config.base import Section

TruthKind: TypeAlias = Literal["linear", "deep"]

START = 1_700_000_000.0  # simulated clocks begin at a plausible date


@dataclass(slots=True)
class Sales:
    """What follows a click, with an entry for each candidate."""

    rates: Floats
    coins: Floats
    values: Floats
    expected_values: Floats
    """What a click is worth to the advertiser, whatever the bid is per."""
    delay: float


@dataclass(slots=True)
class Visit:
    """One request. Each sequence has an entry for each candidate, in the request's order."""

    time: float
    request: dict[str, Any]
    ids: list[str]
    truth: Floats
    """The click probability in position 0."""
    coins: Floats
    """Uniform draws, made before any agent chooses, so that all agents have the same luck."""
    best: int
    """The candidate that the oracle puts first."""
    oracle: tuple[float, float]
    """Expected (clicks, bid x clicks) of the best slate."""
    random: tuple[float, float]
    """The same for a uniformly random slate."""
    ages: Floats | None = None
    """Seconds since launch; infinite for an ad that was there from the start. None where no ad
    is ever launched."""
    dismissal: Floats | None = None
    delay: float = 0.0
    """Seconds until this visitor's clicks arrive."""
    logged: str | None = None
    """In a replayed log, the only ad whose outcome is known."""
    sales: Sales | None = None
    exposed_after: float | None = None
    """For a bot, which is worth nothing: the seconds until its clicks are retracted."""


@dataclass(frozen=True)
class Labelled:
    """A request with the final outcome of each candidate."""

    request: dict[str, Any]
    clicks: Sequence[bool]


class World(ABC):
    """One seed of a world. Give `clock` to an agent that needs the time."""

    requests: int
    visibility: Sequence[float] = (1.0,)
    """What each slot multiplies the click probability by."""
    click_window: float = 3600.0
    """How long an agent should wait for a click."""
    anonymous = False
    """Candidates are rows of a file, so their ids mean nothing."""
    history: Sequence[Labelled] = ()
    """A log from before the run, for a warm start."""

    def __init__(self, spec: "WorldSpec", seed: int) -> None:
        self.seed = seed
        self.rate = spec.rate
        self.update_every = spec.update_every
        self.now = START

    def clock(self) -> float:
        return self.now

    def campaigns(self) -> dict[str, dict[str, Any]]:
        """By id: the campaigns that its ads name."""
        return {}

    def holdout(self) -> Sequence[Labelled]:
        """Never played; the final model is scored on it."""
        return ()

    @abstractmethod
    def visits(self) -> Iterator[Visit]:
        """The same visits at every call. May go on past `requests`, or end there."""


class WorldSpec(Section, ABC):
    """A world file. Each kind adds its own keys."""

    requests: PositiveInt | None = Field(default=None, description="The length of a run.")
    rate: float = Field(default=5.0, gt=0, description="Requests a simulated second.")
    update_every: PositiveInt = Field(default=250, description="Requests between model updates.")

    @abstractmethod
    def build(self, seed: int) -> World: ...
