"""Frequency caps: when each user was last shown each capped campaign."""

import logging
from typing import Protocol, TypeAlias

import msgspec

from adbandit.core.errors import Unavailable

logger = logging.getLogger(__name__)

Shown: TypeAlias = dict[str, tuple[float, list[tuple[float, int]]]]
"""By campaign: its cap's span, and the time and the request of each impression within that."""
_RETRY_SECONDS = 60.0
_SHOWN = msgspec.msgpack.Decoder(Shown)


class CapStore(Protocol):
    """One value for each user, shared by all rankers. A call may raise `Unavailable`."""

    def get(self, user: bytes) -> bytes | None: ...
    def swap(self, user: bytes, old: bytes | None, new: bytes, now: float, seconds: float) -> bool:
        """Keep `new` for so many seconds, if the value is still `old`."""


class Caps:
    """After a failure no request waits for the store again, until `probe` has reached it."""

    def __init__(self, store: CapStore) -> None:
        self._store = store
        self.fault: str | None = None
        """Why capped campaigns are held back."""

    def of(self, user: bytes, request: int, now: float) -> "UserCaps | None":
        """None if the counts cannot be had."""
        if self.fault is None:
            try:
                return UserCaps(self, user, self._store.get(user), request, now)
            except Unavailable as error:
                self._fail(error)
        return None

    def swap(self, user: bytes, old: bytes | None, new: bytes, now: float, seconds: float) -> bool:
        try:
            return self._store.swap(user, old, new, now, seconds)
        except Unavailable as error:
            self._fail(error)
            return False

    def probe(self, now: float) -> None:
        """Call it off the request's path."""
        if self.fault:
            try:
                self._store.swap(b"probe", self._store.get(b"probe"), b"1", now, 1)
            except Unavailable:
                return
            self.fault = None
            logger.info("frequency caps work again")

    def _fail(self, error: Unavailable) -> None:
        self.fault = str(error)
        logger.error("campaigns with a frequency cap are held back: %s", error)


class UserCaps:
    """One user's impressions, as one request read them."""

    def __init__(
        self, caps: Caps, user: bytes, stored: bytes | None, request: int, now: float
    ) -> None:
        self._caps, self._user, self._stored = caps, user, stored
        self._request, self._now = request, now
        self._shown = _SHOWN.decode(stored) if stored else {}

    def room(self, campaign: str, cap: tuple[int, float]) -> int:
        """How many more it may have."""
        return cap[0] - len(self._recent(campaign, cap[1]))

    def claim(self, won: list[tuple[str, float]]) -> bool:
        """Count an impression of each campaign, with its span. False if another was first."""
        for campaign, span in dict(won).items():
            recent, (_, times) = self._recent(campaign, span), self._shown.get(campaign, (0, []))
            # A retry keeps its first try's time, or retries could follow each other for ever.
            first = min((one[0] for one in times if self._is_retried(*one)), default=self._now)
            first = first if first > self._now - span else self._now
            new = [(first, self._request)] * won.count((campaign, span))
            self._shown[campaign] = span, recent + new
        ends = {name: span + max(times)[0] for name, (span, times) in self._shown.items()}
        kept = {name: own for name, own in self._shown.items() if ends[name] > self._now}
        value, seconds = msgspec.msgpack.encode(kept), max(ends.values()) - self._now
        return self._caps.swap(self._user, self._stored, value, self._now, seconds)

    def _recent(self, campaign: str, span: float) -> list[tuple[float, int]]:
        _, times = self._shown.get(campaign, (span, []))
        return [one for one in times if one[0] > self._now - span and not self._is_retried(*one)]

    def _is_retried(self, time: float, request: int) -> bool:
        """A retry takes the place of its earlier try, if that was only just made."""
        return request == self._request and time >= self._now - _RETRY_SECONDS
