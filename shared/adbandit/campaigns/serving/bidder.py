"""What one ranker knows of the campaigns. A request calls no store, except for a frequency cap."""

from collections.abc import Callable, Sequence
from functools import cache

from adbandit.campaigns.campaign import Directory
from adbandit.campaigns.plan import Plan
from adbandit.campaigns.serving.allowances import Allowances
from adbandit.campaigns.serving.cap_stores import MemoryCaps
from adbandit.campaigns.serving.caps import Caps, CapStore
from adbandit.campaigns.serving.entry import Entry
from adbandit.campaigns.tokens import Tokens, Win
from adbandit.core.config import Settings, make_settings
from adbandit.core.errors import Unavailable
from adbandit.core.events import DecisionEvent, SpendEvent
from adbandit.core.wire.request import RawCandidate
from adbandit.ranking import Ranker

_MOST_NOTES, _NOTED_SECONDS = 5, 300.0


class Bidder:
    """Requests may come from several threads, while one other keeps it up to date."""

    def __init__(
        self, settings: Settings, caps: CapStore, has_secret: Callable[[], bool] = lambda: False
    ) -> None:
        """`has_secret` says whether there are tokens, even if `tokens` is not set yet."""
        self._has_secret = has_secret
        self.directory, self.caps = Directory(), Caps(caps)
        self.allowances = Allowances({name: arm.share for name, arm in settings.arms.items()})
        self.tokens: Tokens | None = None
        self.refused = 0
        """Ads that were not eligible through a fault of their request."""
        self._notes: dict[str, float] = {}

    def enter(
        self, candidates: Sequence[RawCandidate], decision: DecisionEvent, shadow: bool
    ) -> Entry:
        return Entry(self, candidates, decision, shadow)

    def ids_of(self, token: str) -> tuple[str, str] | None:
        """The request's and the ad's; None for a token that is damaged or forged."""
        opened = self.open(token)
        return (opened[0], opened[1].ad_id) if opened else None

    def open(self, token: str) -> tuple[str, Win] | None:
        """As `Tokens.open`."""
        if self.tokens is None and self._has_secret():
            raise Unavailable("the tokens' secret has not been read from the database yet")
        return self.tokens.open(token) if self.tokens else None

    def follow(self, directory: Directory, plan: Plan | None, now: float) -> None:
        """Take the campaigns as they are now, and a plan if there is a new one."""
        if plan or directory is not self.directory:  # after a restore, the old plan is of others
            self.allowances.load(plan, directory, now)
        self.allowances.follow(directory)
        self.directory = directory

    def report(self, now: float, at_once: bool = False) -> list[SpendEvent]:
        return self.allowances.report(now, at_once) if len(self.directory) else []

    def note(self, cause: str, now: float) -> None:
        self.refused += 1
        notes = {text: time for text, time in self._notes.items() if time > now - _NOTED_SECONDS}
        if cause in notes or len(notes) < _MOST_NOTES:
            self._notes = notes | {cause: now}

    def warnings(self, now: float) -> list[str]:
        """For the live page."""
        found = [
            f"Some ads were not eligible, because there is {cause}."
            for cause, time in self._notes.items()
            if time > now - _NOTED_SECONDS
        ]
        if self.caps.fault:
            found.append(f"Campaigns with a frequency cap are held back: {self.caps.fault}.")
        return found


@cache
def rehearse() -> None:
    """Have the loops for campaigns compiled now, so that no request waits for that."""
    settings = make_settings({})
    ranker = Ranker(settings)
    ranker.bidder = Bidder(settings, MemoryCaps())
    ranker.rank({"candidates": [{"id": "a", "campaign": "none"}, {"id": "b"}]})
