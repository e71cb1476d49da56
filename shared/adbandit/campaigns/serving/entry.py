"""The campaigns' ads in one auction: their bids, which are barred, and what the winners get."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.campaigns.campaign import ADVERTISER, BID, BUDGETED, CAPPED, END, START, TARGET, UNIT
from adbandit.campaigns.plan import ALLOWANCE, LEFT, MULTIPLIER, SALE
from adbandit.campaigns.schema import MILLION
from adbandit.campaigns.serving.caps import UserCaps
from adbandit.campaigns.serving.losses import CAP_REACHED, NO_BUDGET, NOT_RUNNING
from adbandit.core.arrays import Floats, Ints
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.core.events import DecisionEvent
from adbandit.core.outcomes import PER_CLICK, PER_CONVERSION
from adbandit.core.wire.request import NO_BID, RawCandidate
from adbandit.ranking.auction import Terms

if TYPE_CHECKING:
    from adbandit.campaigns.serving.bidder import Bidder

_NO_CAMPAIGN, _UNKNOWN = -1, -2
_MIXED, _SOLD, _TARGETED, _CAPS, _OTHERS, _STRANGERS, _BARRED = (1 << bit for bit in range(7))
_MOST_CLAIMS = 4  # against the same user's other requests
_NO_NUMBERS = np.zeros(0)


class Entry:
    def __init__(
        self,
        bidder: "Bidder",
        candidates: Sequence[RawCandidate],
        decision: DecisionEvent,
        shadow: bool,
    ) -> None:
        self._bidder, self._directory = bidder, bidder.directory
        self._candidates, self._decision, self._shadow = candidates, decision, shadow
        self._numbers = self._look_up()
        self._plan, self._allowed = bidder.allowances.enter(decision.arm, decision.time, not shadow)
        self._own_bids: Floats = _NO_NUMBERS
        if any([one.bid is not NO_BID for one in candidates]):  # noqa: C419  (a list is quicker)
            own = [math.inf if one.bid is NO_BID else one.bid for one in candidates]
            self._own_bids = np.array(own)
        self._bids, whole, self._found = self._terms(_NO_NUMBERS)
        """For each ad: its whole bid, that bid paced, and that cut to what the budget has left."""
        units, groups, self._barred = whole
        found = self._found
        boosts = [one.boost for one in candidates]
        self.terms = Terms(
            self._bids[:, 2].copy(),
            units if found & _MIXED else None,
            None if boosts.count(1.0) == len(boosts) else np.array(boosts),
            groups,
            self._barred if found & (_BARRED | _CAPS | _TARGETED) else None,
            conversions=bool(found & (_SOLD | _TARGETED)),
        )
        self.verdicts: Floats = np.empty((len(candidates), 2))
        self._cvr: Floats = _NO_NUMBERS
        self._caps: UserCaps | None = None
        self._claims = 0
        if found & _OTHERS:
            self._add_others(units, groups)
        if found & _STRANGERS:
            for i in np.flatnonzero(self._numbers == _UNKNOWN).tolist():
                bidder.note(f"no campaign {str(candidates[i].campaign)!r}", decision.time)
        if found & _CAPS:
            self._read_caps()

    def bid(self, cvr: Floats) -> None:
        """Set the bids that follow expected sales."""
        self._cvr = cvr
        if self._found & _TARGETED:
            values = np.array([one.value for one in self._candidates], float)
            self._bids = self._terms(np.concatenate([cvr, values]))[0]
            ours = self._numbers >= 0
            self.terms.bids[ours] = self._bids[ours, 2]
            for i in np.flatnonzero(np.isinf(self.terms.bids)).tolist():
                self.terms.bids[i], self._barred[i] = 0, NOT_RUNNING
                name = self._directory.campaigns[self._numbers[i]].id
                cause = f"no `value`, which the target return of campaign {name!r} needs"
                self._bidder.note(cause, self._decision.time)

    def claim(self, slate: Ints) -> bool:
        """Count the slate against the user's caps. False if it breaks one, whose ads are barred."""
        if (caps := self._caps) is None:
            return True
        won, counts = [], Counter[int]()
        for i, number in enumerate(self._numbers[slate].tolist()):
            if number >= 0 and (cap := (campaign := self._directory.campaigns[number]).cap):
                if counts[number] >= caps.room(campaign.id, cap):
                    further = self._numbers == number
                    further[slate[:i]] = False
                    self._barred[further] = CAP_REACHED
                    return False
                counts[number] += 1
                won.append((campaign.id, cap[1]))
        if not won or self._shadow or caps.claim(won):
            return True
        self._claims += 1
        self._read_caps()
        return False

    def count_losses(self) -> None:
        """Once `verdicts` is filled."""
        size, losses = len(self._directory), self._bidder.allowances.losses
        losses.count(size, self._numbers, self._barred, self._bids, self.verdicts)

    def award(self, slate: Ints) -> list[str | None]:
        """Complete the decision's ads, and count their expected spend. Returns their tokens."""
        decision, tokens = self._decision, self._bidder.tokens
        found: list[str | None] = [None] * len(slate)
        for i, ad in zip(slate.tolist(), decision.ads, strict=True):
            if (number := self._numbers.item(i)) < 0:
                continue
            campaign, value = self._directory.campaigns[number], self._candidates[i].value
            ad.campaign, ad.value, ad.price = campaign.id, value, round(ad.price, 6)
            if self._shadow:
                continue
            sold = campaign.target_roas or ad.bid_per == "conversion"
            conversions = ad.ctr * self._cvr.item(i) if sold and len(self._cvr) else 0.0
            charges = {None: ad.ctr, "impression": 1.0, "conversion": conversions}[ad.bid_per]
            if value is None:
                value = self._plan.item(number, SALE) if number < len(self._plan) else 0.0
            expected = ad.price * charges, charges, conversions, conversions * value
            self._bidder.allowances.spend(decision.arm, number, *expected)
            assert tokens is not None  # they are loaded before any campaign is
            found[ad.position] = tokens.seal(decision.request_id, tokens.win(decision, ad))
        return found

    def groups(self) -> list[str | int | None]:
        """Each candidate's, by name."""
        campaigns = self._directory.campaigns
        return [
            campaigns[number].periods[-1].advertiser if number >= 0 else one.group
            for number, one in zip(self._numbers.tolist(), self._candidates, strict=True)
        ]

    def _look_up(self) -> Ints:
        names = [one.campaign for one in self._candidates]
        hashes = np.fromiter(map(hash, names), np.int64, len(names))
        numbers, all_known = _find(self._directory.index, hashes, hash(None))
        for i in () if all_known else np.flatnonzero(numbers == _UNKNOWN).tolist():
            numbers[i] = self._directory.numbers.get(str(names[i]), _UNKNOWN)  # 7 is "7"
        return numbers

    def _terms(self, sales: Floats) -> tuple[Floats, Ints, int]:
        table, now = self._directory.table, self._decision.time
        return _terms(table, self._plan, self._allowed, now, self._numbers, self._own_bids, sales)

    def _add_others(self, units: Ints, groups: Ints) -> None:
        """The ads that have no campaign bid for themselves. A `group` may name an advertiser."""
        places = np.flatnonzero(self._numbers == _NO_CAMPAIGN)
        others = [self._candidates[i] for i in places.tolist()]
        own, advertisers, firsts = Terms.of(others), self._directory.advertisers, dict[str, int]()
        self.terms.bids[places] = own.bids
        if own.units is not None:
            units[places], self.terms.units = own.units, units
            self.terms.conversions |= own.conversions
        for i, one in zip(places.tolist(), others, strict=True):
            if one.group is not None:
                name = str(one.group)
                groups[i] = advertisers.get(name, firsts.setdefault(name, groups[i]))

    def _read_caps(self) -> None:
        decision, tokens = self._decision, self._bidder.tokens
        self._caps = None
        if tokens and decision.user_id is not None and self._claims < _MOST_CLAIMS:
            request = xxh3_64_intdigest(decision.request_id.encode(), decision.digest or 0)
            self._caps = self._bidder.caps.of(tokens.user(decision.user_id), request, decision.time)
        ours = np.flatnonzero((self._numbers >= 0) & (self._barred == 0))
        for i in ours[self._directory.table[self._numbers[ours], CAPPED] > 0].tolist():
            campaign = self._directory.campaigns[self._numbers[i]]
            if campaign.cap and not (self._caps and self._caps.room(campaign.id, campaign.cap) > 0):
                self._barred[i] = CAP_REACHED


@compiled_short
def _find(index: Ints, hashes: Ints, of_none: int) -> tuple[Ints, bool]:
    """The campaigns' numbers, and whether all are known."""
    numbers, mask, all_known = np.empty(len(hashes), np.int64), len(index) - 1, True
    for i, key in enumerate(hashes):
        place = key & mask
        while index[place, 1] and index[place, 0] != key:
            place = (place + 1) & mask
        numbers[i] = index[place, 1] - 1
        if numbers[i] < 0 and key != of_none:
            numbers[i], all_known = _UNKNOWN, False
    return numbers, all_known


@compiled_short
def _terms(
    table: Floats,
    plan: Floats,
    allowed: bool,
    now: float,
    numbers: Ints,
    own_bids: Floats,
    sales: Floats,
) -> tuple[Floats, Ints, int]:
    """Each ad's bids; its unit, its group and why it is barred; and what kinds of ad there are.

    `own_bids` may be empty. `sales` is empty, or has all conversion rates and then all values,
    with NaN for none.
    """
    count, found = len(numbers), 0
    bids, whole = np.zeros((count, 3)), np.zeros((3, count), np.int64)
    for i, row in enumerate(numbers):
        whole[0, i], whole[1, i] = PER_CLICK, -1 - i
        if row < 0:
            whole[2, i] = NOT_RUNNING * (row == _UNKNOWN)
            found |= _STRANGERS | _BARRED if row == _UNKNOWN else _OTHERS
            continue
        own = own_bids[i] if len(own_bids) else np.inf
        cvr, value = (sales[i], sales[count + i]) if len(sales) else (np.nan, np.nan)
        bids[i, 0], bids[i, 1], bids[i, 2], whole[2, i] = terms_of(
            table, plan, allowed, now, row, own, cvr, value
        )
        unit, target = table[row, UNIT], table[row, TARGET]
        whole[0, i], whole[1, i] = unit, table[row, ADVERTISER]
        found |= _BARRED if whole[2, i] else _CAPS * (table[row, CAPPED] > 0)
        found |= _MIXED * (unit != PER_CLICK) | _SOLD * (unit == PER_CONVERSION)
        found |= _TARGETED * (target > 0)
    return bids, whole, found


@compiled_part
def terms_of(
    table: Floats,
    plan: Floats,
    allowed: bool,
    now: float,
    row: int,
    own_bid: float,
    cvr: float,
    value: float,
) -> tuple[float, float, float, int]:
    """One campaign's bid for one ad: whole, paced, and cut to its budget; and why it is barred.

    The ad's conversion rate and value may be NaN.
    """
    planned, budgeted = row < len(plan), table[row, BUDGETED] > 0
    bid, target, barred = min(table[row, BID], own_bid), table[row, TARGET], 0
    if target and math.isnan(value) and planned and plan[row, SALE]:
        value = plan[row, SALE]
    if target and not math.isnan(cvr * value):
        bid = min(bid, cvr * value / target, 1e8)
    paced = bid * plan[row, MULTIPLIER] if planned and (budgeted or target) else bid
    cut = min(paced, plan[row, LEFT]) if planned and budgeted and bid < np.inf else paced
    if not table[row, START] <= now < table[row, END]:
        barred = NOT_RUNNING
    elif budgeted and not (allowed and planned and plan[row, ALLOWANCE] > 0):
        barred = NO_BUDGET
    # Prices are whole millionths, and none may be rounded to above its bid.
    return bid, paced, np.floor(cut * MILLION + 1e-3) / MILLION, barred
