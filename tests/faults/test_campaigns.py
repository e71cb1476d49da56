"""Campaigns in real processes, while the biller, PostgreSQL or Redis is down."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.daemons import Postgres
from tests.support.processes import SMALL_ARMS, System, eventually
from tests.support.servers import back_end, new_database

pytestmark = pytest.mark.slow
RIVAL = {"id": "rival", "bid": 0.05, "bid_per": "impression"}


def put(ranker, id, **fields):
    body = {"advertiser": "acme", "bid": 0.1, "bid_per": "impression"} | fields
    return ranker.http.put(f"/campaigns/{id}", json=body)


def auction(ranker, campaign, **fields):
    """The campaign's ad, or None if it was the rival's."""
    body = {"candidates": [{"id": "ad", "campaign": campaign}, RIVAL]} | fields
    (ad,) = ranker.http.post("/rank", json=body).raise_for_status().json()["ads"]
    return ad if ad["id"] == "ad" else None


def click(ranker, ad):
    return ranker.http.post("/feedback", json={"token": ad["token"], "event": "click"}).status_code


def charged(ranker):
    answer = ranker.http.get("/statement")
    return answer.is_success and round(sum(row["charged"] for row in answer.json()), 6)


def two_rankers(system):
    return [system.start("ranker", data_dir=system.folder / name) for name in "ab"]


@pytest.fixture
def cluster(tmp_path):
    with (
        back_end("kafka+redis") as stores,
        closing(System(tmp_path, arms=SMALL_ARMS, **stores)) as system,
    ):
        yield system


@pytest.mark.servers
def test_with_the_biller_or_postgresql_down_rankers_spend_what_they_were_allowed(cluster):
    won = []

    def spend(ranker):
        won.extend(ads := list(filter(None, [auction(ranker, "budgeted")])))
        return len(ads)

    def win_on_each():
        for ranker in rankers:
            eventually(lambda ranker=ranker: spend(ranker))

    def check_spending_stops():
        # A plan allows a twentieth of the budget, or ten wins. A ranker has up to three quarters
        # of that, of whichever plan it last read, and its last win may go beyond.
        assert all(sum(spend(ranker) for _ in range(50)) <= 8 for ranker in rankers)
        assert all(auction(ranker, "free", shadow=True) for ranker in rankers)

    def restart_one():
        assert rankers[0].stop() == 0
        rankers[0] = cluster.start("ranker", data_dir=cluster.folder / "a")
        assert not sum(spend(rankers[0]) for _ in range(10))

    def check_the_bill(*clicked):
        total = round(sum(ad["price"] for ad in (*won, *clicked)), 6)
        eventually(lambda: charged(rankers[1]) == total)

    with Postgres(cluster.folder / "postgresql") as postgres:
        cluster.configure(database=postgres.url)
        rankers, biller = two_rankers(cluster), cluster.start("biller", "--port=0")
        put(rankers[0], "free", bid=1000, bid_per="click").raise_for_status()
        put(rankers[0], "budgeted", total_budget=10).raise_for_status()
        win_on_each()
        check_the_bill()

        biller.kill()
        check_spending_stops()
        restart_one()
        biller = cluster.start("biller", "--port=0")
        win_on_each()
        ads = [auction(ranker, "free") for ranker in rankers]

        postgres.kill()
        biller.says("billing fails: cannot use PostgreSQL")
        assert put(rankers[1], "other").status_code == 503
        check_spending_stops()
        restart_one()
        assert [click(ranker, ad) for ranker in rankers for ad in ads] == [202] * 4

        postgres.start()
        win_on_each()
        check_the_bill(*ads)
        assert biller.stop() == 0
    for process in cluster.processes:
        assert "sesame" not in process.output and "Traceback" not in process.output


@pytest.mark.servers
def test_a_cap_holds_across_rankers_and_is_never_silently_off(cluster, own_redis):
    def check_held_back():
        for ranker in rankers:
            assert not any(auction(ranker, "capped", user_id=f"new-{i}") for i in range(5))
            assert auction(ranker, "plain", user_id="new")
            eventually(lambda ranker=ranker: ranker.metric("adbandit_caps_down"))
            assert "frequency cap are held back" in ranker.http.get("/status").text

    def check_serving(user):
        for ranker in rankers:
            users = (f"{user}-{i}" for i in range(10**6))
            eventually(lambda r=ranker, u=users: auction(r, "capped", user_id=next(u)))

    with new_database() as database:
        cluster.configure(database=database, registry=own_redis.url)
        rankers = two_rankers(cluster)
        put(rankers[0], "plain").raise_for_status()
        put(rankers[0], "capped", cap={"impressions": 3, "per": "1d"}).raise_for_status()
        check_serving("first")
        counts = []
        with ThreadPoolExecutor(8) as pool:
            for user in range(10):
                calls = [pool.submit(auction, r, "capped", user_id=user) for r in rankers * 8]
                counts.append(sum(bool(call.result()) for call in calls))
        assert max(counts) == 3

        own_redis.freeze()
        check_held_back()
        own_redis.thaw()
        check_serving("thawed")
        assert not auction(rankers[0], "capped", user_id=counts.index(3))
        assert not rankers[0].metric("adbandit_caps_lost_total")

        own_redis.kill()
        check_held_back()
        own_redis.start()
        check_serving("emptied")
        eventually(lambda: all(ranker.metric("adbandit_caps_lost_total") for ranker in rankers))


def test_serve_starts_a_biller_with_the_first_campaign_and_again_when_it_dies(embedded):
    service = embedded.start("serve")
    put(service, "c", total_budget=10).raise_for_status()
    for total in (0.05, 0.1):
        eventually(lambda: auction(service, "c"))
        eventually(lambda total=total: charged(service) == total)
        (biller,) = service.children("biller")
        biller.kill()
