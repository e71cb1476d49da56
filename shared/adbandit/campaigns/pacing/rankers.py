"""Which rankers there are, and how the traffic divides among them and among the arms."""

import math

import msgspec

from adbandit.core.events import SpendEvent

_GONE_SECONDS = 300.0
_RECENT_SECONDS = 30.0
_PRIOR_REQUESTS, _REMEMBERED_REQUESTS = 50, 20_000


class Ranker(msgspec.Struct):
    serial: int
    """Of its last report."""
    heard: float
    requests: float
    arms: dict[str, float]


class Rankers(msgspec.Struct):
    """A ranker counts only once its reports come through the log, behind all that it has won."""

    known: dict[str, Ranker] = {}
    configured: dict[str, float] = {}
    requests: dict[str, float] = {}
    """By arm. Callers can name an arm, so the configured shares are only a first guess."""

    def hear(self, report: SpendEvent, now: float) -> bool:
        """False for a report that was heard before."""
        one = self.known.setdefault(report.request_id, Ranker(0, now, 0.0, {}))
        if report.serial <= one.serial:
            return False
        count = sum(report.requests)
        one.requests = self._recent(one, now) + count
        one.serial, one.heard, one.arms = report.serial, now, report.arms
        if report.arms != self.configured:
            self.configured, total = report.arms, sum(report.arms.values()) or 1
            self.requests = {a: _PRIOR_REQUESTS * share / total for a, share in report.arms.items()}
        kept = math.exp(-count / _REMEMBERED_REQUESTS)
        for arm, new in zip(report.arms, report.requests, strict=False):
            self.requests[arm] = self.requests[arm] * kept + new
        return True

    def forget_the_silent(self, now: float) -> None:
        self.known = {n: one for n, one in self.known.items() if now - one.heard < _GONE_SECONDS}

    def arm_shares(self) -> dict[str, float]:
        total = sum(self.requests.values()) or 1
        return {arm: count / total for arm, count in self.requests.items()}

    def shares(self, now: float) -> dict[str, tuple[float, int]]:
        """As `Plan.rankers`. Half goes by recent traffic, and half evenly, as traffic may shift."""
        recent = {name: self._recent(one, now) + 1e-9 for name, one in self.known.items()}
        total = sum(recent.values())
        return {
            name: ((recent[name] / total + 1 / len(recent)) / 2, one.serial)
            for name, one in self.known.items()
        }

    def _recent(self, one: Ranker, now: float) -> float:
        return one.requests * math.exp(-max(now - one.heard, 0) / _RECENT_SECONDS)
