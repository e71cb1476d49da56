"""Making the plan: each arm's part of every budget, its multipliers, and its allowances."""

from collections.abc import Sequence

import msgspec
import numpy as np

from adbandit.campaigns.billing.charging import Arrival
from adbandit.campaigns.billing.ledger import Change
from adbandit.campaigns.campaign import BID, END, NO_LIMIT, START, TARGET, UNIT, Directory
from adbandit.campaigns.days import HOUR, Calendar
from adbandit.campaigns.pacing.controller import Controller, Outlook
from adbandit.campaigns.pacing.delays import Delays
from adbandit.campaigns.pacing.rankers import Rankers
from adbandit.campaigns.pacing.traffic import Traffic
from adbandit.campaigns.plan import SPEND, Plan, packed_columns, unpacked
from adbandit.campaigns.schema import MILLION
from adbandit.core.arrays import Floats, Ints
from adbandit.core.errors import FormatError
from adbandit.core.events import SpendEvent
from adbandit.core.outcomes import PER_CLICK, PER_CONVERSION, PER_IMPRESSION
from adbandit.core.stored import checkpoint

_KIND = "pacer"
_UNITS = {"impression": PER_IMPRESSION, "click": PER_CLICK, "conversion": PER_CONVERSION}
# One plan allows at most this share of a budget, or this many bids where that is more.
_SLICE, _SLICE_BIDS = 0.05, 3
_LONGEST_STEP = HOUR / 2  # a longer silence says nothing of the bids
_IDLE_SHARE = 1e-4


class Pacer:
    def __init__(self, directory: Directory, calendar: Calendar, dumped: bytes = b"") -> None:
        self._directory, self._calendar = directory, calendar
        self._rankers, self._delays = Rankers(), Delays()
        self._traffic = Traffic(calendar, {})
        self._arms: dict[str, Controller] = {}
        self._time: float | None = None
        self._steered: float | None = None
        self._day, self._requests = "", 0
        if dumped:
            self._restore(checkpoint.load(dumped, _KIND))

    def hear(self, report: SpendEvent, now: float) -> bool:
        """False for a report that was heard before."""
        rows = unpacked(report.spend, SPEND)
        if not all((np.isfinite(rows[n]) & (rows[n] >= 0)).all() for n in SPEND.names or ()):
            raise FormatError("not a valid event: its sums are impossible")
        same_split = report.arms == self._rankers.configured
        if not self._rankers.hear(report, now):
            return False
        for controller in () if same_split else self._arms.values():
            # A new test begins, and what is left is divided by the new shares.
            controller.state["lead_today"][:] = controller.state["lead_total"][:] = 0
        self._advance(now)
        self._requests += sum(report.requests)
        self._traffic.add(min(report.time, now), sum(report.requests))
        rows, today = rows[rows["campaign"] < len(self._directory)], self._calendar.day(now)
        for number, arm in enumerate(report.arms):
            self._arm(arm).expect(rows[rows["arm"] == number], report.time >= today.start)
        units = self._directory.table[rows["campaign"], UNIT].astype(int)
        self._delays.expect(units, rows["charges"])
        others = units != PER_CONVERSION  # whose conversions are not their charges
        self._delays.expect(np.full(len(rows), PER_CONVERSION), rows["conversions"] * others)
        return True

    def learn(self, now: float, changes: Sequence[Change], arrivals: Sequence[Arrival]) -> None:
        """What the ledger has just posted."""
        self._advance(now)
        shares = self._rankers.arm_shares()
        for change in changes:
            at, today = change.campaign, change.day == self._day
            for arm, controller in self._arms.items():
                state, own = controller.state, arm == change.arm
                # An arm's lead is what it has spent beyond its share of all arms' spend.
                lead = change.spend * (own - shares.get(arm, 0.0))
                state["lead_total"][at] += lead
                state["lead_today"][at] += lead * today
                if own:
                    state["cost"][at] += change.cost
                    state["sold"][at] += change.conversions
                    state["sold_for"][at] += change.sales
        if expected := [one for one in arrivals if self._is_expected(one)]:
            units = np.array([_UNITS[one.kind] for one in expected])
            self._delays.observe(units, np.array([one.delay for one in expected]))

    def plan(self, now: float, spent_today: Ints, spent_total: Ints) -> Plan:
        self._advance(now)
        self._traffic.forecast(now)
        self._rankers.forget_the_silent(now)
        count, day = len(self._directory), self._calendar.day(now)
        table, budgets = self._directory.table[:count].T, self._directory.limits[:count, :2].T
        left = (budgets - [spent_today, spent_total]).clip(min=0) / MILLION
        left, budgets = (np.where(budgets < NO_LIMIT, x, np.inf) for x in (left, budgets / MILLION))
        bids = np.where(np.isfinite(table[BID]), table[BID], 0)
        most = np.maximum(_SLICE * budgets.min(axis=0), _SLICE_BIDS * bids)
        dearest = np.where(left.min(axis=0) < table[BID], left.min(axis=0), np.inf)
        ends = np.maximum(table[END], now), np.clip(table[END], now, day.end)
        traffic = [self._traffic.between(now, end) for end in ends]
        running, step = (table[START] <= now) & (now < table[END]), self._step(now)
        shares, delays = self._rankers.arm_shares(), self._delays.weights
        arms, weights = {}, delays[:, table[UNIT].astype(int)]
        for arm, parts in self._parts(left, shares).items():
            controller = self._arms[arm]
            own = controller.calibrated(weights)
            room = (parts - controller.pending(own)).clip(min=0)
            if step:
                outlook = Outlook(running, room[0], room[1], traffic[1], traffic[0], ends[1] - now)
                controller.steer(outlook, own, step)
            multipliers = controller.multipliers(table[TARGET], own, delays[:, PER_CONVERSION])
            allowance = np.minimum(room.min(axis=0), most * max(shares[arm], _IDLE_SHARE))
            allowance /= own.sum(axis=0).clip(min=1)  # rankers count in the model's terms
            columns = multipliers, allowance, dearest, controller.usual_sale()
            arms[arm] = packed_columns(
                *(_shortened(one) if one is not dearest else one for one in columns)
            )
        revision, rankers = self._directory.revision[0], self._rankers.shares(now)
        return Plan(now, revision, rankers, arms, self._traffic.today(now))

    def dump(self) -> bytes:
        own = self._rankers, self._traffic.counts, self._time, self._steered, self._day
        state = {
            "own": np.frombuffer(msgspec.msgpack.encode((*own, list(self._arms))), np.uint8),
            "delays": self._delays.sums,
            "arms": {str(i): one.state for i, one in enumerate(self._arms.values())},
        }
        return checkpoint.dump(state, _KIND)

    def _restore(self, state: checkpoint.State) -> None:
        kind = tuple[Rankers, dict[int, int], float | None, float | None, str, list[str]]
        own = msgspec.msgpack.decode(state["own"].tobytes(), type=kind)
        self._rankers, self._traffic.counts, self._time, self._steered, self._day, arms = own
        self._delays.sums = state["delays"].copy()
        for i, arm in enumerate(arms):
            self._arms[arm] = Controller()
            self._arms[arm].state = {k: v.copy() for k, v in state["arms"][str(i)].items()}

    def _advance(self, now: float) -> None:
        seconds = 0.0 if self._time is None else now - self._time
        if 0 < seconds < 1:  # a turn has several calls, and this one is dear with many campaigns
            seconds = 0.0
        else:
            self._time = now
        new_day, self._day = self._day != (day := self._calendar.day(now).name), day
        if seconds > 0:
            self._delays.advance(seconds)
        for controller in self._arms.values():
            controller.grow(len(self._directory))
            if seconds > 0:
                controller.advance(seconds)
            if new_day:
                controller.begin_day()

    def _arm(self, name: str) -> Controller:
        if name not in self._arms:
            new = Controller()
            new.grow(len(self._directory))
            if self._arms:  # the others' multipliers are a better start than none
                for key in ("pace", "settled_pace"):
                    new.state[key] = np.mean(
                        [one.state[key] for one in self._arms.values()], axis=0
                    )
            self._arms[name] = new
        return self._arms[name]

    def _step(self, now: float) -> float:
        """The traffic that was due since the multipliers last moved; 0 until a request has come."""
        if not self._requests:
            return 0.0
        since = now if self._steered is None else min(self._steered, now)
        self._steered, self._requests = now, 0
        return max(float(self._traffic.between(max(since, now - _LONGEST_STEP), now)), 1e-9)

    def _parts(self, left: Floats, shares: dict[str, float]) -> dict[str, Floats]:
        """What each arm has left of the daily and the total budgets. Together that is `left`."""
        listed = {arm for one in self._rankers.known.values() for arm in one.arms}
        self._arms = {arm: one for arm, one in self._arms.items() if arm in listed | shares.keys()}
        if len(shares) <= 1:
            return dict.fromkeys(shares, left)
        limited = np.isfinite(left)
        amounts, parts = np.where(limited, left, 0), {}
        for arm, share in shares.items():
            leads = [self._arms[arm].state[name] for name in ("lead_today", "lead_total")]
            parts[arm] = (share * amounts - leads).clip(min=0) * (share > _IDLE_SHARE)
        # An arm that has overspent, or has lost its traffic, changes the others' parts.
        claimed = np.sum(list(parts.values()), axis=0)
        scale, spare = (amounts / (claimed + 1e-12)).clip(max=1), (amounts - claimed).clip(min=0)
        return {
            arm: np.where(limited, part * scale + spare * shares[arm], np.inf)
            for arm, part in parts.items()
        }

    def _is_expected(self, arrival: Arrival) -> bool:
        """Rankers reckon with a campaign's conversions only if its bids depend on them."""
        campaign = self._directory.campaigns[self._directory.numbers[arrival.campaign]]
        return arrival.kind == campaign.bid_per or bool(campaign.target_roas)


def _shortened(values: Floats) -> Floats:
    """Rounded down to six digits or so, which makes the plan half as large."""
    return (values.view(np.int64) & -(1 << 32)).view(np.float64)
