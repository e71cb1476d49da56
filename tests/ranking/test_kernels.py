"""A request's compiled loops, each against a slow and plain statement of what it computes."""

import numpy as np
import pytest
from scipy.special import expit, logit

from adbandit.core.arrays import LARGEST_LOGIT
from adbandit.core.config import ArmSettings
from adbandit.core.outcomes import PER_CONVERSION, PER_IMPRESSION
from adbandit.model.features import Tokens
from adbandit.model.features.tokens import ID, MOST_CROSSED_AD, pack
from adbandit.model.snapshot import START_LOGIT, WideWeights
from adbandit.ranking.ad_cache import AdCache, Weighed
from adbandit.ranking.auction import Auction, Terms
from adbandit.ranking.exploration import CROSS_SHARE, IN_TIME, Damping, lowest_first, reach
from adbandit.ranking.groups import GroupLimit, group_numbers, tally
from adbandit.ranking.index import Index
from adbandit.ranking.leaders import NO_GROUPS, leaders, untied_chances, untied_leaders
from adbandit.ranking.policies import Policy, make_policy
from adbandit.ranking.scores import HEADS, Scores, summed
from adbandit.ranking.shortlist import hopes_of
from adbandit.ranking.views import chances, largest
from adbandit.ranking.wide import WideScorer

BITS, FIELDS = 14, 5


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def some_scores(rng, count, heads):
    logits = rng.normal(-2, 1, count).astype(np.float32)
    variance, own = rng.uniform(0.1, 1, (2, count)).astype(np.float32)
    deviations = rng.uniform(0, 1, (count, heads)).astype(np.float32)
    return Scores(expit(logits, dtype=float), logits, variance, own, np.arange(count), deviations)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("exploration", [None, 2])
def test_the_wide_part_sums_each_ads_crosses(rng, exploration, count):
    def row(count, *first):
        """Few keys, alike in their low bits, so that tokens repeat and meet in hash tables."""
        keys = rng.integers(8, size=count) * 2048 + rng.integers(3, size=count)
        fields = [*first, *rng.integers(2, FIELDS, count - len(first))]
        tokens = zip(keys, fields, rng.random(count) < 0.8, rng.normal(size=count), strict=True)
        return b"".join(pack(*map(int, token[:3]), token[3]) for token in tokens)

    def weights():
        means, variances = rng.normal(size=2 << BITS), rng.uniform(0.1, 1, 2 << BITS)
        scales = rng.uniform(0.1, 1, (FIELDS, FIELDS))
        return WideWeights(BITS, True, scales, np.arange(2 << BITS), means, variances)

    def weigh(ads):
        return Weighed(np.zeros(len(ads)), wide.ad_singles(ads), np.zeros((len(ads), 0), "f4"))

    def total(model, terms):
        return sum(
            size * model.means[at] + size**2 * model.variances[at] * 1j for at, size in terms
        )

    def crosses(model, items):
        terms = (
            (key ^ own ^ 1 << BITS, model.scales[own_field, field] * value * own_value)
            for key, field, crossed, value in context.tolist()
            for own, own_field, _, own_value in items
            if crossed
        )
        return total(model, terms)

    models, arms = [weights(), weights()], [ArmSettings(exploration=exploration), ArmSettings()]
    wide, context, cache = WideScorer(models, arms), Tokens.from_rows([row(9, 0)]).items, AdCache(0)
    ids = [pack(key, ID, True, 1) for key in range(30)]
    others = [row(size) for size in rng.integers(26, size=30)]  # some have too many to cross
    encoded = np.arange(30, dtype=np.uint64), Tokens.from_rows(others)
    rows = cache.get(np.arange(30), lambda _: encoded, weigh, 1).rows
    parts = wide.score(context, cache.ads, cache.tokens, rows, count)
    assert len(parts) == count
    for i in range(30):
        ad = Tokens.from_rows([ids[i] + others[i]])
        items = ad.items[ad.crossed_places(MOST_CROSSED_AD)].tolist()
        for model, arm, part, single in zip(
            models, arms, parts, *wide.ad_singles(ad), strict=False
        ):
            sizes = model.scales[0, context["field"]] * context["value"]
            shared = total(model, zip(context["key"], sizes, strict=True))
            whole = START_LOGIT + shared + single + crosses(model, items)
            own, explored = single.imag, single.imag + crosses(model, items).imag
            if arm.looks_ahead:
                own = explored = own + CROSS_SHARE * crosses(model, items[:1]).imag
            wanted = whole.real, whole.imag, own, arm.strength**2 * explored
            assert part[i] == pytest.approx(wanted, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("heads", [0, 11])
def test_scores_are_the_sum_of_their_parts(rng, heads):
    deep = rng.uniform(0, 1, (7, HEADS + heads)).astype(np.float32)
    wide = rng.uniform(0, 1, (7, HEADS)).astype(np.float32)
    for other, whole in ((deep, wide + deep[:, :HEADS]), (deep[:0], wide)):
        ctr, *moments, spreads = summed(wide, other)
        assert ctr == pytest.approx(expit(whole[:, 0]))
        assert np.array(moments) == pytest.approx(whole.T[:3])
        assert spreads == pytest.approx(whole[:, 3:] ** 0.5)


@pytest.mark.parametrize("heads", [1, 11, 16, 100])
def test_a_hope_is_the_value_under_the_highest_head(rng, heads):
    scores, weights = some_scores(rng, 200, heads), rng.uniform(0.2, 2, 200)
    far = rng.uniform(0, 2, 200).astype(np.float32)
    upper = (scores.deviations - 0.9).max(axis=1) * far * (1.7 if heads == 1 else 1)
    found = hopes_of(weights, scores.logit, scores.deviations - np.float32(0.9), far)
    assert found == pytest.approx(weights * expit(scores.logit + upper), rel=1e-5)


@pytest.mark.parametrize("heads", [1, 11])
def test_a_bids_rate_strays_as_its_two_factors_do(rng, heads):
    clicks, sales = some_scores(rng, 12, heads), some_scores(rng, 12, heads)
    units, ahead = np.arange(12) % 3, rng.uniform(10, 1000, 12)
    found = Auction(Terms(np.ones(12), units), clicks, sales, ahead).rates

    def rate(more_clicks=0.0, more_sales=0.0):
        cvr = np.where(units == PER_CONVERSION, expit(logit(sales.ctr) + more_sales), 1)
        return np.where(units == PER_IMPRESSION, 0.5, expit(logit(clicks.ctr) + more_clicks) * cvr)

    slopes = (logit([rate(1e-6, 0), rate(0, 1e-6)]) - logit(rate())) / 1e-6
    slopes *= [reach(clicks, ahead), reach(sales, IN_TIME * ahead * clicks.ctr)]
    one, other = slopes[:, :, None] * [clicks.deviations, sales.deviations]
    wanted = np.hypot(one, other) if heads == 1 else one + other
    assert found.deviations == pytest.approx(wanted, rel=1e-4)
    assert found.ctr == pytest.approx(np.where(units == PER_IMPRESSION, 1, rate()))
    sold = units == PER_CONVERSION
    assert found.own_variance == pytest.approx(clicks.own_variance + sold * sales.own_variance)
    assert expit(found.logit) == pytest.approx(found.ctr, rel=1e-5)


def test_damping_shrinks_a_bonus_by_what_was_shown(rng):
    scores, damping, shown = some_scores(rng, 6, 11), Damping(), np.arange(6) * 60
    damping.spend(scores, np.arange(6).repeat(shown))
    gain = shown * (scores.ctr * (1 - scores.ctr)).clip(0.02) * scores.own_variance
    share = (gain + 1) ** -0.5 - gain / (gain + 10)
    for far in (scores.reach, rng.uniform(0, 2, 6).astype(np.float32)):
        kept = share * far if len(far) else share
        wanted = expit(scores.logit[:, None] + 2 * kept[:, None] * scores.deviations)
        found = damping.views(scores._replace(reach=far), scores.deviations, 2.0, np.float32)
        assert found == pytest.approx(wanted.T, rel=1e-4)


def test_with_no_bonus_a_view_is_the_sigmoid_at_any_logit(rng):
    logits = np.linspace(-40, 40, 4001, dtype=np.float32)
    scores = some_scores(rng, len(logits), 1)._replace(logit=logits)
    (found,) = Damping().views(scores, scores.deviations, 0.0, np.float64)
    bounded = logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT).astype(float)
    assert found == pytest.approx(expit(bounded), rel=3e-7, abs=0)
    assert (np.diff(found) >= 0).all()


@pytest.mark.parametrize("count", [1, 4, 30, 40])
def test_leaders_and_chances_are_those_of_counting(rng, count):
    scores = rng.integers(12, size=(11, 40)).astype(np.float32) / 7  # with many ties
    weights = rng.choice([0.3, 0.6, 1.1], 40).astype(np.float32)
    values = scores * weights
    assert (largest(scores, count, weights) == -np.sort(-values).T[:count]).all()
    ads, positions = values[0].argsort()[::-1][:count], np.arange(count)
    above = (values[:, :, None] > values[:, None, ads]).sum(axis=1)
    tied = (values[:, :, None] == values[:, None, ads]).sum(axis=1)
    wanted = ((above <= positions) & (positions < above + tied)) / tied
    assert chances(scores, ads, positions, weights) == pytest.approx(wanted.mean(axis=0))


@pytest.mark.parametrize("k", [2, 5, 20])
def test_ordering_a_slate_changes_none_of_its_ads(rng, k):
    rates, weights = rng.uniform(0.01, 0.1, 20), rng.uniform(0.2, 2, 20)
    bounds = rates * rng.uniform(1, 3, (11, 20))
    for bound, found in zip(bounds, lowest_first(bounds, rates, weights, k), strict=True):
        slate, others = np.split(np.argsort(-bound * weights), [k])
        assert set(np.argsort(-found * weights)[:k]) == set(slate)
        wanted = rates + 0.15 * (bound - rates)
        if len(others):
            least = 0.999 * (bound * weights)[others].max() / weights + 0.001 * bound
            wanted = wanted.clip(least, bound)
        assert found == pytest.approx(wanted)


@pytest.mark.parametrize("heads", [1, 11, 100])
@pytest.mark.parametrize("k", [1, 3, 23])
def test_thompsons_contenders_give_the_slate_of_all_ads(rng, heads, k):
    policy = make_policy(ArmSettings(policy="thompson"))
    for turn in range(20):
        scores, bids = some_scores(rng, 60, heads), rng.uniform(0.2, 2, 60) * (turn < 19)
        scores = scores._replace(deviations=scores.deviations - 0.5, reach=scores.variance * 3)
        if turn % 4 == 3:  # ads come in equal pairs, or are tied in some views
            twins = np.arange(60) // 2
            deviations = scores.deviations[twins] if turn % 8 == 3 else scores.deviations.round()
            scores, bids = scores.take(twins)._replace(deviations=deviations), bids[twins]
        policy.shown(scores, np.arange(20).repeat(10))  # until their bonuses are penalties
        (slate, view), (wanted, wanted_view) = (
            serve(policy, scores, bids, k, np.random.default_rng(turn), 0.1)
            for serve in (type(policy).serve, Policy.serve)
        )
        assert slate.ads.tolist() == wanted.ads.tolist() and slate[3:] == wanted[3:]
        assert slate.scores == pytest.approx(wanted.scores)
        assert slate.propensities == pytest.approx(wanted.propensities)
        assert view == pytest.approx(wanted_view)


@pytest.mark.parametrize("most", [None, 1, 2])
def test_leaders_are_untied_if_none_has_an_equal(rng, most):
    seen = set()
    for _ in range(200):
        values, groups = rng.integers(40, size=20) / 7, rng.integers(3, size=20)
        rule = (groups, most) if most else (NO_GROUPS, 0)
        found, best = untied_leaders(values, 4, *rule), leaders(values, 4, *rule)
        alone = np.isin(values, values[best]).sum() == len(set(values[best]))
        assert found.tolist() == best.tolist() * int(alone)
        seen.add(alone)
    assert seen == {True, False}


@pytest.mark.parametrize("most", [1, 2])
def test_untied_views_give_the_chances_of_a_group_limit(rng, most):
    values, groups = rng.normal(size=(50, 9)) + np.arange(9) / 2, np.arange(9) % 3
    slate = leaders(values[0], 4, groups, most)
    wanted = GroupLimit(groups, most).chances(values, slate, np.arange(len(slate)))
    assert untied_chances(values, slate, groups, most) == pytest.approx(wanted)
    assert not len(untied_chances(values.round(), slate, groups, most))


@pytest.mark.parametrize("odd", [[], [None, 7, None, "7"], ["a\0b", None, "a", None, "a\0b"]])
def test_groups_have_one_number_if_they_have_one_name(rng, odd):
    groups = ["".join(rng.choice(list("abé"), size)) for size in rng.integers(1, 7, 300)] + odd
    names = [i if group is None else str(group) for i, group in enumerate(groups)]
    assert tally(group_numbers(groups))[0].tolist() == list(map(names.index, names))


def test_an_index_is_as_a_dict(rng):
    index, known = Index(), {}
    for _ in range(20):
        keys = (rng.choice(2000, 100, replace=False) - 1000) * 64  # they meet in their low bits
        rows, missing = index.find(keys)
        assert rows.tolist() == [known.get(key, -1) for key in keys]
        assert missing.tolist() == np.flatnonzero(rows < 0).tolist()
        index.add(keys[missing], new := len(known) + np.arange(len(missing)))
        known.update(zip(keys[missing], new, strict=True))


def test_a_tally_counts_each_groups_earlier_entries(rng):
    groups = rng.choice(rng.integers(-(2**63), 2**63 - 1, 30), 80).tolist()
    firsts, earlier = tally(np.array(groups))
    assert firsts.tolist() == list(map(groups.index, groups))
    assert earlier.tolist() == [groups[:i].count(group) for i, group in enumerate(groups)]


@pytest.mark.parametrize("count", [1, 10, 100])
@pytest.mark.parametrize("size", [0, 1, 2, 41])
def test_leaders_are_the_first_of_a_sort_without_a_groups_later_ads(rng, count, size):
    values, groups = rng.normal(size=size), rng.integers(-4, 4, size) * 2**60
    order = np.argsort(-values)
    assert leaders(values, count, NO_GROUPS, 0).tolist() == order[:count].tolist()
    kept = [ad for i, ad in enumerate(order) if (groups[order[:i]] == groups[ad]).sum() < 2]
    assert leaders(values, count, groups, 2).tolist() == kept[:count]


@pytest.mark.parametrize("most", [None, 1, 2])
def test_a_price_matches_the_best_ad_that_could_have_had_the_slot(rng, most):
    for _ in range(50):
        clicks, bids, groups = (
            some_scores(rng, 60, 1),
            rng.uniform(1, 2, 60),
            rng.integers(5, size=60),
        )
        bids *= 10.0**groups  # so that the first groups keep all others far down the order
        auction = Auction(Terms(bids, groups=groups), clicks, max_per_group=most)
        values = bids * clicks.ctr
        slate = leaders(values * rng.uniform(0.5, 2, 60), 3, groups, most or 3)
        for position, price in enumerate(auction.second_prices(slate, 0.0)):
            full = np.bincount(groups[slate[:position]], minlength=5) >= (most or 60)
            rivals = (groups != groups[ad := slate[position]]) & ~full[groups]
            rivals[slate[:position]] = False
            assert price == pytest.approx(min(values[rivals].max() / clicks.ctr[ad], bids[ad]))
