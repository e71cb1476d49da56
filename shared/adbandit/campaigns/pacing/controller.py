"""One arm's multipliers, for all campaigns at once (docs/pacing.md).

A budget's multiplier is steered by the expected spend, which is known at once and has little
noise. What is really charged decides how much is left, and so the rate to steer for.
"""

from typing import NamedTuple

import numpy as np

from adbandit.campaigns.days import DAY, HOUR
from adbandit.campaigns.pacing.delays import MEANS, advance
from adbandit.core.arrays import Array, Floats

_MEMORY = 7 * DAY
_HEADROOM, _LOWEST = 0.2, -12.0  # of the log multiplier; above 0 a short burst changes no bid
_RESPONSE = HOUR / 2  # of average traffic, in which no spend at all raises the bids e-fold
_FEWEST_WINS, _SLOWEST = 25, 0.1  # a response takes so many wins, but at most so much of a day
_SETTLED = 6 * HOUR
_NEVER = 3650 * DAY  # an end so far off stands for none
_LAST_HOURS = 2 * HOUR
_PRIOR_CHARGES, _PRIOR_SALES = 30, 10
_DEBT_SALES, _DEBT_SHARE = 5, 0.05  # a shortfall of this size lowers the bids e-fold

# Sums that fade. The first five are what the rankers expected, and the rest is what came.
_FADING = ("wins", "spend", "charges", "conversions", "sales", "cost", "sold", "sold_for")
_PLAIN = ("pace", "settled_pace", "new_spend", "lead_today", "lead_total")
_BY_DELAY = ("waiting_today", "waiting", "due", "waiting_sales", "due_sales")


class Outlook(NamedTuple):
    """An entry for each campaign. Traffic is in seconds of average traffic."""

    running: Array
    room_today: Floats
    room_total: Floats
    """What the arm may yet spend of each budget; infinite where there is none."""
    traffic_today: Floats
    traffic_total: Floats
    """Until the day or the campaign ends, and until the campaign does."""
    seconds_today: Floats


class Controller:
    def __init__(self) -> None:
        self.state: dict[str, Floats] = {name: np.zeros(0) for name in (*_FADING, *_PLAIN)}
        self.state |= {name: np.zeros((len(MEANS), 0)) for name in _BY_DELAY}

    def grow(self, count: int) -> None:
        if missing := count - len(self.state["pace"]):
            for name, values in self.state.items():
                first = _HEADROOM if name.endswith("pace") else 0.0
                new = np.full((*values.shape[:-1], missing), first)
                self.state[name] = np.concatenate([values, new], axis=-1)

    def expect(self, rows: Array, today: bool) -> None:
        """Rows of `plan.SPEND`, no campaign twice."""
        state, at = self.state, rows["campaign"]
        for name in _FADING[:5]:
            state[name][at] += rows[name]
        state["new_spend"][at] += rows["spend"]
        state["waiting"][:, at] += rows["spend"]
        state["waiting_today"][:, at] += rows["spend"] * today
        state["waiting_sales"][:, at] += rows["sales"]

    def advance(self, seconds: float) -> None:
        state = self.state
        advance(state["waiting"], state["due"], seconds, _MEMORY)
        advance(state["waiting_sales"], state["due_sales"], seconds, _MEMORY)
        state["waiting_today"] *= np.exp(-seconds / MEANS)
        for name in _FADING:
            state[name] *= np.exp(-seconds / _MEMORY)

    def begin_day(self) -> None:
        """The last hours' multipliers used up a remainder, and say little of a whole day."""
        self.state["pace"] = self.state["settled_pace"].copy()
        self.state["waiting_today"][:] = self.state["lead_today"][:] = 0

    def calibrated(self, weights: Floats) -> Floats:
        """The delays' weights (means, campaigns), corrected by each campaign's own charges."""
        prior = _PRIOR_CHARGES * self._mean("spend", "charges") + 1e-12
        due = (weights * self.state["due"]).sum(axis=0)
        own: Floats = (self.state["cost"].clip(min=0) + prior) / (due + prior)
        return weights * own

    def pending(self, weights: Floats) -> tuple[Floats, Floats]:
        """The spend that is on its way: of today's auctions, and of all."""
        today, total = self.state["waiting_today"], self.state["waiting"]
        return (weights * today).sum(axis=0), (weights * total).sum(axis=0)

    def steer(self, outlook: Outlook, weights: Floats, traffic: float) -> None:
        """A step of dual descent on the log multiplier, after so much traffic."""
        state = self.state
        # One charge is saved for the last hours, or a small budget would often end before them.
        saved = np.minimum(self._mean("spend", "charges"), outlook.room_today / 2)
        room = outlook.room_today - saved * (outlook.seconds_today > _LAST_HOURS)
        ends = outlook.traffic_total < _NEVER
        rate = np.minimum(
            room / (outlook.traffic_today + traffic),
            np.where(ends, outlook.room_total, np.inf)
            / np.where(ends, outlook.traffic_total + traffic, 1),
        )
        paced = np.isfinite(rate)
        rate, calibration = np.where(paced, rate, 0), weights.sum(axis=0)
        error = rate * traffic - state["new_spend"] * calibration
        wins = _FEWEST_WINS * self._mean("spend", "wins") * calibration
        response = np.minimum(_RESPONSE, outlook.traffic_today / 4)
        scale = np.maximum(rate * response, np.minimum(wins, rate * _SLOWEST * DAY))
        # The logarithm keeps a burst from sending the bids further down than it takes to end it.
        step = np.sign(error) * np.log1p(np.abs(error) / (scale + 1e-12)).clip(max=1)
        pace = state["pace"] + step * (outlook.running & (rate > 0))
        state["pace"] = np.where(paced, pace.clip(_LOWEST, _HEADROOM), _HEADROOM)
        state["settled_pace"] += (state["pace"] - state["settled_pace"]) * min(
            traffic / _SETTLED, 1
        )
        state["new_spend"][:] = 0

    def multipliers(self, targets: Floats, weights: Floats, sale_weights: Floats) -> Floats:
        """The smaller of the budget's and the target return's, since both limits must hold."""
        found: Floats = np.exp(self.state["pace"].clip(max=0))
        if targets.any():
            for_return = self._for_return(targets, weights, sale_weights)
            found = np.where(targets > 0, np.minimum(found, for_return), found)
        return found

    def usual_sale(self) -> Floats:
        return self._mean("sold_for", "sold").clip(min=0)

    def _for_return(self, targets: Floats, weights: Floats, sale_weights: Floats) -> Floats:
        """It corrects the model's bias for the campaign, and pays back any shortfall so far."""
        state, sale = self.state, self._mean("sales", "conversions") + 1e-12
        sold, due = state["sold_for"].clip(min=0), sale_weights @ state["due_sales"]
        own = (sold + _PRIOR_SALES * sale) / (due + _PRIOR_SALES * sale)
        # An error in the click rate is in the sales and in the spend alike.
        bias = own * sale_weights.sum() / weights.sum(axis=0)
        wanted = targets * (state["cost"].clip(min=0) + self.pending(weights)[1])
        surplus = sold + own * (sale_weights @ state["waiting_sales"]) - wanted
        debt = (surplus / (_DEBT_SALES * sale + _DEBT_SHARE * wanted)).clip(-3, 3)
        found: Floats = np.where(state["sales"] > 0, (bias * np.exp(debt)).clip(max=1), 1)
        return found

    def _mean(self, amount: str, count: str) -> Floats:
        mean: Floats = self.state[amount] / self.state[count].clip(min=1e-9)
        return mean
