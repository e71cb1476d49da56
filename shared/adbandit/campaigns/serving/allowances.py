"""A ranker's part of the plan, less what it has spent since, and its reports of that spend."""

import math
import os
import threading
from collections import deque
from collections.abc import Mapping

import numpy as np

from adbandit.campaigns.campaign import Directory
from adbandit.campaigns.plan import ALLOWANCE, SPEND, Plan, packed
from adbandit.campaigns.serving.losses import LossCounter
from adbandit.core.arrays import Array, Floats
from adbandit.core.events import SpendEvent

PLAN_SECONDS = 300.0
"""After so long with no new plan, or with a report unheard, budgets allow nothing more."""
_REPORT_SECONDS, _GREET_SECONDS, _IDLE_SECONDS = 0.5, 2.0, 60.0
_ROWS_AN_EVENT = 5000  # so that it fits into a Kafka record
_NO_PLAN = np.zeros((0, 4))


class Allowances:
    """A new process has a new name, which no plan lists. So a restart renews nothing."""

    def __init__(self, shares: Mapping[str, float]) -> None:
        self.name = f"spend-{os.urandom(8).hex()}"
        self.losses = LossCounter()
        self.exhausted = False
        """Some campaign has used up its allowance since the last plan."""
        self._shares, self._arms = dict(shares), {arm: i for i, arm in enumerate(shares)}
        self._lock = threading.Lock()
        self._tables: dict[str, Floats] = dict.fromkeys(shares, _NO_PLAN)
        self._revision, self._loaded, self._listed = 0, -math.inf, False
        self._serial, self._reported = 0, -math.inf
        self._requests = [0] * len(shares)
        self._spent: dict[tuple[int, int], list[float]] = {}
        self._unheard: deque[tuple[int, float, Array]] = deque()

    def enter(self, arm: str, now: float, counted: bool) -> tuple[Floats, bool]:
        """The arm's table of the plan, and whether its allowances still hold."""
        with self._lock:
            self._requests[self._arms[arm]] += counted
            oldest = min(self._loaded, self._unheard[0][1]) if self._unheard else self._loaded
            return self._tables[arm], now - oldest < PLAN_SECONDS

    def spend(self, arm: str, campaign: int, *expected: float) -> None:
        """One win's expected spend, charges, conversions and sales."""
        with self._lock:
            sums = self._spent.setdefault((campaign, self._arms[arm]), [0.0] * 5)
            for i, amount in enumerate((1.0, *expected)):
                sums[i] += amount
            if campaign < len(table := self._tables[arm]):
                table[campaign, ALLOWANCE] -= expected[0]
                self.exhausted |= table.item(campaign, ALLOWANCE) <= 0

    def load(self, plan: Plan | None, directory: Directory, now: float) -> None:
        """None drops the plan."""
        share, heard = plan.rankers.get(self.name, (0.0, 0)) if plan else (0.0, 0)
        tables = {arm: plan.table(arm) if plan else _NO_PLAN for arm in self._arms}
        with self._lock:
            while self._unheard and self._unheard[0][0] <= heard:
                self._unheard.popleft()
            rows = np.concatenate([self._rows(), *(rows for *_, rows in self._unheard)])
            for arm, table in tables.items():
                table[:, ALLOWANCE] = table[:, ALLOWANCE] * share if share else 0.0
                own = rows[(rows["arm"] == self._arms[arm]) & (rows["campaign"] < len(table))]
                np.subtract.at(table[:, ALLOWANCE], own["campaign"], own["spend"])
            self._tables, self._revision = tables, plan.revision if plan else 0
            self._loaded, self._listed, self.exhausted = now, bool(share), False
        self.follow(directory)

    def follow(self, directory: Directory) -> None:
        """A budget that was lowered has no allowance until a plan knows of that."""
        lowered = np.flatnonzero(directory.limits[:, 2] > self._revision)
        with self._lock:
            for table in self._tables.values():
                table[lowered[lowered < len(table)], ALLOWANCE] = 0

    def report(self, now: float, at_once: bool = False) -> list[SpendEvent]:
        """What is due. With nothing to say it still asks to be listed, or to stay so."""
        busy = any(self._requests) or bool(self._spent)
        wait = _REPORT_SECONDS if busy else _IDLE_SECONDS if self._listed else _GREET_SECONDS
        if 0 <= now - self._reported < wait and not at_once:
            return []
        events = []
        with self._lock:
            spent, requests = self._rows(), self._requests
            self._spent, self._requests, self._reported = {}, [0] * len(requests), now
            lost = self.losses.take(now, sum(requests), at_once)
            for start in range(0, max(len(spent), len(lost), 1), _ROWS_AN_EVENT):
                self._serial += 1
                own, own_lost = (rows[start : start + _ROWS_AN_EVENT] for rows in (spent, lost))
                self._remember(now, own)
                events.append(self._event(now, requests, own, own_lost))
                requests = [0] * len(requests)
        return events

    def _remember(self, now: float, rows: Array) -> None:
        # While an old report is unheard, no budget allows anything, and there is nothing to keep.
        if len(rows) and not (self._unheard and now - self._unheard[0][1] >= PLAN_SECONDS):
            self._unheard.append((self._serial, now, rows))

    def _rows(self) -> Array:
        return np.array([(*key, *sums) for key, sums in self._spent.items()], SPEND)

    def _event(self, now: float, requests: list[int], spent: Array, lost: Array) -> SpendEvent:
        return SpendEvent(
            time=now,
            request_id=self.name,
            serial=self._serial,
            arms=self._shares,
            requests=requests,
            spend=packed(spent),
            lost=packed(lost),
        )
