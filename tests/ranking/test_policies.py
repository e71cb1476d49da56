from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adbandit.core.config import ArmSettings
from adbandit.ranking.policies import Ucb, make_policy

POLICIES = ["ucb", "thompson", "greedy", "epsilon", "random", "passthrough"]


@st.composite
def cases(draw):
    """Few distinct values, so that ties are common."""
    count = draw(st.integers(1, 5))
    arm = ArmSettings(policy=draw(st.sampled_from(POLICIES)), heads=3, ucb_rank=2, epsilon=0.3)
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    ctr, heads = rng.choice([0.1, 0.2], count), rng.choice([-1.0, 0.0], (count, 3))
    bids = rng.choice([0.0, 1.0, 1.0, 2.0], count)
    return arm, make_policy(arm).views(ctr, heads), bids, draw(st.sampled_from([0, 0.01, 0.5]))


def by_enumeration(arm, views, bids, share):
    """(candidates, positions): every view under every order of breaking ties."""
    count = len(bids)
    chances = np.zeros((count, count))
    for view in views:
        for order in permutations(range(count)):
            ranked = sorted(order, key=lambda ad: -view[ad] * bids[ad])
            chances[range(count) if arm.policy == "passthrough" else ranked, range(count)] += 1
    own = {"random": 1, "epsilon": arm.epsilon}.get(arm.policy, 0)
    chances = (1 - own) * chances / chances.sum(axis=0) + own / count
    return (1 - share) * chances + share / count


@given(cases(), st.integers(1, 5), st.integers(0, 100))
def test_propensities_follow_their_definition(case, k, seed):
    arm, views, bids, share = case
    slate = make_policy(arm).choose(views, bids, k, np.random.default_rng(seed), share)
    wanted = by_enumeration(*case)
    assert len(slate.ads) == len(set(slate.ads)) == min(k, len(bids))
    assert slate.propensities == pytest.approx(wanted[slate.ads, range(len(slate.ads))])
    assert ((slate.propensities > 0) & (slate.propensities <= 1)).all()
    own = make_policy(arm).propensities(views, bids, 0)
    assert (1 - share) * own + share / len(bids) == pytest.approx(wanted[:, 0])


@pytest.mark.parametrize("policy", POLICIES)
def test_slates_are_drawn_as_often_as_their_propensities_say(policy):
    arm, rng = ArmSettings(policy=policy), np.random.default_rng(0)
    views = make_policy(arm).views(np.array([0.1, 0.2, 0.2, 0.05]), rng.normal(size=(4, 100)))
    bids, seen = np.array([1.0, 1.0, 1.0, 2.0]), np.zeros((4, 2))
    for _ in range(3000):
        seen[make_policy(arm).choose(views, bids, 2, rng, 0.2).ads, [0, 1]] += 1 / 3000
    assert seen == pytest.approx(by_enumeration(arm, views, bids, 0.2)[:, :2], abs=0.03)


def test_ucb_takes_the_fifth_largest_head():
    heads = np.random.default_rng(0).permutation(100)[None] * 1.0
    assert Ucb(ArmSettings()).upper_bound(heads) == [95]
