"""`python -m benchmarks.campaigns [PART...]`: pacing, returns, spike, arms, cpu or storefront."""

from collections.abc import Iterator

import numpy as np

from benchmarks.campaigns import cases, cpu, pacing, storefront
from benchmarks.table import Line, print_parts

_SEEDS, _RUNS = range(3), range(20)


def _pacing() -> Iterator[Line]:
    week = pacing.Week(*np.sum([pacing.week(seed) for seed in _SEEDS], axis=0))
    yield Line("Value, over dropping a spent campaign", week.value / week.dropping, least=1.2)
    yield Line("over the best fixed multipliers", week.value / week.hindsight, least=0.97)
    yield Line("Budgets spent", 100 * week.spent / week.budgets, "%", least=97)
    yield Line("Still winning in the last two hours", 100 * week.lasting / week.days, "%", least=95)
    yield Line("Given away", 100 * week.given_away / week.charged, "%", most=0.5)


def _returns() -> Iterator[Line]:
    found = np.concatenate([cases.returns(seed) for seed in _SEEDS[:2]])
    label = f"Of {len(found)} campaigns with 50 sales, those at 90% of their target return"
    yield Line(label, 100 * (found >= 0.9).mean(), "%", least=90)
    yield Line("Their median return over the target", float(np.median(found)))


def _spike() -> Iterator[Line]:
    given_away, charged = np.sum([cases.spike(seed) for seed in _SEEDS], axis=0)
    yield Line("Given away in a tenfold spike", 100 * given_away / charged, "%", most=2)


def _arms() -> Iterator[Line]:
    named, revenues = zip(*map(cases.faster_arm_wins, _RUNS), strict=True)
    yield Line("Runs that name the faster arm", 100 * np.mean(named), "%", most=5)
    fast, slow = (sum(one[arm] for one in revenues) for arm in ("fast", "slow"))
    yield Line("Its revenue over the other's", fast / slow)


if __name__ == "__main__":
    parts = {"pacing": _pacing, "returns": _returns, "spike": _spike, "arms": _arms}
    parts |= {"cpu": cpu.measure, "storefront": storefront.measure}
    print_parts(parts)
