"""The bound on one user, and retractions."""

from functools import partial
from itertools import combinations, permutations

import pytest

from benchmarks.money.shop import Shop, farm, one_user
from tests.support.sales import DAY, Sales

SHOP = partial(Shop, model="blr", hash_bits=14)


@pytest.mark.slow
@pytest.mark.parametrize("clicks", [True, False])
def test_one_user_moves_a_known_ad_by_at_most_a_fifth(clicks):
    assert 0.8 < one_user(SHOP(), 0.05, clicks, 600) < 1.2


def test_the_report_leaves_a_bot_out_and_a_retraction_takes_back_only_what_came_through():
    test = Sales()
    for number in range(400):
        test.tell(test.show(user=f"u{number}"), *["click"] * (number % 20 == 0))
    early = [test.show(user="bot") for _ in range(30)]  # their clicks come late
    test.read()
    for ids in early:
        test.tell(ids, "click", "conversion")
    test.restart()
    for ids in (late := [test.show(user="bot") for _ in range(30)]):
        test.tell(ids, "click")
    test.read()
    arm = test.report().arms["default"]
    assert arm.ctr < 0.06 and arm.conversions <= 4 and "users who" in test.report().left_out[0]
    assert test.pipelines["default"].learner.trained.clicks == 80
    for ids in early[::2] + late[::2]:
        test.tell(ids, "retract")
    test.skip(DAY)
    for ids in early + late:
        test.tell(ids, "retract")
    assert test.counts() == (400, 20, 0)


@pytest.mark.parametrize("users", [None, 12])
def test_honest_heavy_users_and_nameless_traffic_count(users):
    test, clicks = Sales(), 0
    for number in range(3000):
        clicks += (clicked := test.rng.random() < 0.2)
        test.tell(test.show(user=users and f"u{number % users}"), *["click"] * clicked)
    test.read()
    arm = test.report().arms["default"]
    assert arm.impressions >= (2950 if users else 3000)
    assert arm.ctr == pytest.approx(clicks / 3000, rel=0.01)


@pytest.mark.parametrize("impressions", ["ranked", "confirmed"])
def test_in_any_order_and_however_often_a_retraction_counts_once(impressions):
    test = Sales(impressions=impressions, auction="first")
    test.tell(test.show(), "impression", "click")
    for order in permutations(["show", "click", "conversion", "retract"]):
        ids = {"request_id": test.sent + 1, "ad_id": "a"}
        for step in (*order, "retract"):
            test.tell(test.show(), "impression") if step == "show" else test.tell(ids, step)
            test.read()
    assert test.counts() == (1, 1, 0) and test.revenue() == 1
    assert test.report().retracted == 24 and not test.report().warnings


def test_any_impression_that_the_log_has_can_be_retracted_and_counts_once(caplog):
    test = Sales()
    clicked, unclicked, whole = test.show(), test.show(), test.show()
    test.tell(clicked, "conversion")
    for ids, left in [(clicked, 2), (unclicked, 1), (whole | {"ad_id": None}, 0)] * 2:
        test.skip(DAY)
        test.restart()
        test.tell(ids, "retract")
        assert test.counts() <= (left, 0, 0) and not test.report().warnings
    assert test.counts() == (0, 0, 0) and test.report().retracted == 3
    test.tell({"request_id": "unknown", "ad_id": "a"}, "retract")
    test.read()
    assert "too old" in test.report().warnings[0] and "too old" in caplog.text
    test.change({"default": {}, "later": {"learn_from": ["default"], "share": 0}})
    test.read()
    assert test.pipelines["later"].learner.trained.clicks == 0


@pytest.mark.parametrize(("clicks", "left"), [(2, (10, 2, 0)), (10, (0, 0, 0))])
def test_where_the_log_has_lost_them_clicks_do_not_go_without_their_impressions(clicks, left):
    test = Sales()
    shown = [test.show() for _ in range(10)]
    for ids in shown[:clicks]:
        test.tell(ids, "click")
    test.skip(DAY)
    test.skip(DAY)
    test.records[:-5] = [record._replace(value=b"") for record in test.records[:-5]]
    for ids in shown[::-1]:
        test.tell(ids, "retract")
        test.read()
    assert test.counts() == left and bool(test.report().warnings) == (clicks == 2)


def test_a_click_that_came_too_late_to_count_is_not_taken_back():
    test = Sales()
    ids, when = test.show(), test.clock.now
    test.tell(test.show(), "click")
    for event in ("click", "retract"):
        test.skip(10_000)
        test.tell(ids, event, timestamp=when)
    assert test.counts() == (1, 1, 0)


def test_an_ad_whose_five_hours_are_all_retracted_is_a_new_ad():
    shop, shown = SHOP(), []
    for turn in range(1500):
        for ad, every in (("target", 8), ("b", 20), ("c", 25)):
            ids = shop.show(ad)
            shown += [ids] * (ad == "target")
            if turn % every == 0:
                shop.send(ids, "click")
        shop.wait(12)
        if turn % 100 == 99:
            shop.bandit.update()
    twin = "tegrat"  # it has the same features, and was never shown
    assert shop.look("target").ctr > 1.2 * shop.look(twin).ctr
    shop.bandit.feedback([ids | {"event": "retract"} for ids in shown])
    shop.bandit.update()
    assert dict(shop.bandit.status().trained) == {
        "impressions": 3000,
        "clicks": 135,
        "conversions": 0,
    }
    target, new = shop.look("target"), shop.look(twin)
    assert (target.ctr, target.uncertainty) == pytest.approx((new.ctr, new.uncertainty), rel=0.1)
    assert 0.03 < target.ctr < 0.08


@pytest.mark.parametrize("wait", [0, DAY])
@pytest.mark.parametrize("restart", [False, True])
def test_a_rollback_does_not_bring_back_what_was_retracted(wait, restart):
    test = Sales()
    test.play(1500, {"a": 0.05}, candidates=[{"id": "a"}])
    honest = test.snapshot().trained
    for ids in (bots := [test.show() for _ in range(200)]):
        test.tell(ids, "click", "conversion")
    test.read()
    poisoned = test.snapshot()
    test.skip(wait + 1)
    for ids in bots:
        test.tell(ids, "retract")
    test.read()
    assert test.pipelines["default"].figures().has_retracted(poisoned.version)
    for _ in range(2):
        test.pipelines["default"].roll_back(poisoned)
        if restart:
            test.restart()
        test.publish()
        assert test.pipelines["default"].learner.trained == honest
        assert test.ctr("a") == pytest.approx(honest.clicks / 1500, rel=0.25)


def test_a_new_test_lists_only_what_it_has_left_out_itself():
    test = Sales()
    test.show()
    test.tell(ids := test.show(), "retract")
    test.tell(ids | {"ad_id": "unknown"}, "retract")
    test.tell(ids | {"ad_id": "other"}, "conversion")
    test.read()
    assert len(test.report().left_out) == 2 and test.report().warnings
    test.change({"default": {}}, experiment={"salt": "another"})
    test.show()
    test.read()
    report = test.report()
    assert not report.left_out + report.warnings and not report.retracted


@pytest.mark.slow
@pytest.mark.parametrize("place", [0, 150])
def test_one_huge_price_or_value_is_set_aside_and_a_new_currency_is_not(place):
    test = Sales()
    for number in range(200):
        test.tell(ids := test.show(), "click", price=999 if number == place else 1)
        test.tell(ids, "conversion", value=1e6 if number == place else 30 + number % 2 * 900)
        test.read()
    test.restart()
    said = " ".join(test.report().left_out)
    assert test.revenue() == 199 and "`price` of 1 event" in said and "`value` of 1 event" in said
    assert test.report().arms["default"].value_per_thousand < 500_000
    test.tell({"request_id": place + 1, "ad_id": "a"}, "retract")
    for _ in range(100):
        test.tell(test.show(), "click", price=100)
        test.read()
    assert test.revenue() == 10_199 and "price" not in " ".join(test.report().left_out)


@pytest.mark.parametrize(("rows", "later"), [(100_000, 0), (2000, 300)])
@pytest.mark.slow
def test_a_retracted_farm_is_as_if_it_had_never_been(rows, later):
    under, after = farm(partial(SHOP, replay_rows=rows), later, DAY)
    assert under > 5 and after == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_a_model_that_learns_by_gradient_steps_lets_go_of_a_farm_too():
    under, after = farm(partial(SHOP, model="wide-deep", policy="greedy"), 0)
    assert under > 4 and 0.5 < after < 1.5


def test_what_a_rollback_undid_is_not_taken_back_twice():
    test = Sales()
    test.play(1500, {"good": 0.1}, candidates=[{"id": "good"}])
    clean, pipeline = test.snapshot(), test.pipelines["default"]
    for ids in (bots := [test.show("good") for _ in range(200)]):
        test.tell(ids, "click")
    test.read()
    pipeline.roll_back(clean)
    for ids in bots:
        test.tell(ids, "retract")
    test.read()
    assert pipeline.learner.trained == clean.trained and not pipeline.lineage.rolled_back.clicks
    assert test.snapshot().wide.means == pytest.approx(clean.wide.means, abs=1e-4)


@pytest.mark.parametrize("wait", [0, DAY])
@pytest.mark.parametrize(("version", "rollback"), list(combinations(range(4), 2)))
def test_a_retraction_takes_back_just_what_a_rollback_left(version, rollback, wait):
    test = Sales()
    for number in range(300):
        test.tell(test.show(), *["click", "conversion"] * (number % 10 == 0))
    pipeline, bots = test.pipelines["default"], []
    for step, event in enumerate([None, "click", "conversion", "dismiss"]):
        test.skip(5)
        if step == version:
            snapshot = test.snapshot()
        if step == rollback:
            pipeline.roll_back(snapshot)
        test.clock.now += 5
        bots = bots or [test.show("b") for _ in range(20)]
        for ids in bots if event else ():
            test.tell(ids, event)
    test.skip(wait)
    for ids in bots:
        test.tell(ids, "retract")
    test.read()
    assert [count for _, count in pipeline.learner.trained] == [300, 30, 30]


@pytest.mark.parametrize("model", ["blr", "hybrid"])
@pytest.mark.parametrize("heir", ["default", "new"])
def test_a_model_that_was_rolled_back_or_inherited_keeps_an_ad_s_honest_past(model, heir):
    arms = {"default": {"model": model}}
    test = Sales(arms)
    for number in range(1600):
        test.tell(
            test.show("abcd"[number % 4]), *["click"] * (number % 16 == 0 or number % 41 == 0)
        )
    test.read()
    if heir == "default":
        test.pipelines[heir].roll_back(test.snapshot())
    for ids in (bots := [test.show("a") for _ in range(100)]):
        test.tell(ids, "click")
    test.read()
    poisoned = test.snapshot()
    if heir == "new":
        test.change(arms | {heir: {"model": model, "start_from": "default", "share": 0}})
        test.pipelines[heir].start_from(poisoned)
        test.skip(10)
    for ids in bots:
        test.tell(ids, "retract")
    test.read()
    test.ranker.load("default", test.snapshot(heir))
    assert test.ctr("a") == pytest.approx(0.27, rel=0.15)
