"""Forgetting a user, in real processes: every byte is searched for what is left."""

import json
import random
import signal
import time
from contextlib import ExitStack, closing
from urllib.parse import quote

import pytest

from adbandit.core.events import Message
from tests.support.processes import SMALL_ARMS, System, eventually
from tests.support.servers import back_end, new_database
from tests.support.traces import (
    CONTEXT,
    USER,
    files_with_traces,
    has_trace,
    keys_with_traces,
    tables_with_traces,
)

KEY = {"authorization": "Bearer all"}
CANDIDATES = [{"id": "shoe", "campaign": "c"}, {"id": "rival", "bid": 0.5}]
PAGES = ("/", "/status", "/metrics", "/ads", "/ad?id=shoe", "/campaigns", "/statement", "/bills")


class Site:
    """An ad server with one campaign, which is charged for each click."""

    def __init__(self, system, ranker):
        self.system, self.rng, self.shown, self.clicks = system, random.Random(0), 0, 0
        self.paid = 0
        self.use(ranker)
        ranker.http.put("/campaigns/c", json={"advertiser": "acme", "bid": 100}).raise_for_status()

    def use(self, ranker):
        self.ranker = ranker
        ranker.http.headers.update(KEY)

    def show(self, user=USER, context=CONTEXT):
        body = {"user_id": user, "context": context, "candidates": CANDIDATES}
        (ad,) = self.ranker.http.post("/rank", json=body).raise_for_status().json()["ads"]
        self.shown += 1
        assert ad["id"] == "shoe"
        return ad

    def click(self, ad, paid=True):
        body = {"token": ad["token"], "event": "click"}
        self.ranker.http.post("/feedback", json=body).raise_for_status()
        self.clicks, self.paid = self.clicks + 1, self.paid + paid

    def play(self, count):
        """Every tenth request is the user's. Returns one of those that has no click."""
        for n in range(count):
            user = f"other-{self.shown}"
            context = {"visitor": user, "town": "Oslo", "income": self.rng.uniform(0, 1e5)}
            ad = self.show() if n % 10 == 5 else self.show(user, context)
            if n == 5 or n % 10 == 0:
                self.click(ad, paid=n != 5 or self.shown < 10)
        return self.show()

    def totals(self):
        """Once the biller and the trainer have read all."""

        def read():
            bills = self.ranker.http.get("/statement").json()
            arm = self.ranker.http.get("/status").json()["experiment"]["arms"]["default"]
            counts = [(one["impressions"], one["clicks"]) for one in (arm, *bills)]
            names = "requests", "users", "impressions", "clicks", "revenue_per_thousand"
            done = counts == [(self.shown, self.clicks), (self.shown, self.paid)]
            return done and (bills, {name: arm[name] for name in names})

        return eventually(read)

    def forget(self):
        assert self.ranker.http.delete(f"/users/{quote(USER, safe='')}").status_code == 202

    def run(self, *args, **values):
        command = self.system.start(*args, **values)
        assert command.popen.wait(120) == 0, command.output
        return command.output

    def exported(self, *flags):
        self.run("export", *flags, "--out", out := self.system.folder / "export.jsonl")
        return out.read_bytes()

    def traces(self):
        """The places that have any."""
        system, settings = self.system, self.system.settings
        running = [one.popen for one in system.processes if one.popen.poll() is None]
        running += [child for one in running for child in one.children(recursive=True)]
        found = files_with_traces(settings.data_dir, running)
        if settings.registry:
            found |= keys_with_traces(settings.registry.get_secret_value())
        if settings.database:
            found |= tables_with_traces(settings.database.get_secret_value())
        return found

    def wait_until_clean(self):
        try:
            eventually(lambda: not self.traces())
        finally:
            assert not self.traces()


def open_system(tmp_path, **values):
    usual = {"api_key": "all", "rank_key": "ranking", "candidate_sample": 0.5}
    arms = {"default": SMALL_ARMS["default"] | {"model": "blr", "policy": "greedy"}}
    return closing(System(tmp_path, arms=arms, trainer={"lease": "20s"}, **usual | values))


def break_an_event(system):
    with system.log() as log:
        broken = json.dumps({"type": "decision", "user_id": USER, "context": CONTEXT})
        log.append([Message("a", broken.encode()[:-9]), Message("b", b'{"user_id": "other-1"')])


@pytest.mark.slow
def test_a_running_service_forgets_a_user_and_keeps_all_else(tmp_path):
    with open_system(tmp_path) as system:
        site = Site(system, system.start("serve"))
        break_an_event(system)
        unclicked = site.play(200)
        site.ranker.wait_trained(site.shown, site.clicks)
        before, found = site.totals(), " ".join(site.traces())
        for place in ("events.db", "models.db", "outcomes.db", "malformed.jsonl", "nameless"):
            assert place in found

        http = site.ranker.http
        assert (
            http.delete("/users/a", headers={"authorization": "Bearer ranking"}).status_code == 401
        )
        for id in ("", "x" * 257, "%ff"):
            assert http.delete(f"/users/{id}").status_code == 422
        assert http.get("/users/a").status_code == 405
        site.forget()
        site.wait_until_clean()
        assert site.totals() == before
        assert "other-1" in (tmp_path / "data/arms/default/malformed.jsonl").read_text()
        assert not any(has_trace(http.get(page).raise_for_status().content) for page in PAGES)

        site.click(unclicked, paid=False)  # it follows the user's paid click within the hour
        site.show(context={"town": "Bergen"})
        site.ranker.wait_trained(site.shown, site.clicks)
        assert site.totals()[0][0]["charged"] == before[0][0]["charged"]
        events = list(map(json.loads, site.exported().splitlines()))
        theirs = [one["context"] for one in events if one.get("user_id") == USER]
        assert theirs == [{"town": "Bergen"}]
        others = [one for one in events if one.get("user_id") != USER]
        assert len(others) == 180 + 20 and not has_trace(json.dumps(others).encode())
        assert sum(one.get("context", {}).get("town") == "Oslo" for one in others) == 180


@pytest.mark.release
def test_a_shopper_s_searches_and_orders_go_while_serving_goes_on_and_the_sale_stays(tmp_path):
    with open_system(tmp_path) as system:
        site = Site(system, system.start("serve"))
        http, capped = site.ranker.http, {"impressions": 1, "per": "1d"}
        http.put("/products", json=[{"id": "boot", "title": "Boot"}]).raise_for_status()
        for id, fields in {"boots": {"products": ["boot"]}, "capped": {"cap": capped}}.items():
            http.put(f"/campaigns/{id}", json={"advertiser": "acme", "bid": 1} | fields)

        def wins_capped():
            body = {"user_id": USER, "candidates": [{"id": "hat", "campaign": "capped"}]}
            return bool(http.post("/rank", json=body).raise_for_status().json()["ads"])

        def winners():
            auction = {"type": "listings", "slots": 1, "searchQuery": "boot"}
            auction["geoTargeting"] = {"location": CONTEXT["town"]}  # and it names no user
            answer = http.post("/v2/auctions", json={"auctions": [auction]}).raise_for_status()
            return answer.json()["results"][0]["winners"]

        def sales():
            return http.get("/campaigns/boots").json()["sales"]

        def buy(order_id):
            items = [{"product_id": "boot", "price": 30}]
            body = {"order_id": order_id, "user_id": USER, "items": items}
            http.post("/orders", json=body).raise_for_status()

        assert eventually(wins_capped) and not wins_capped()
        (winner,) = eventually(winners)
        click = {"id": "1", "occurredAt": time.time(), "opaqueUserId": USER}
        click["resolvedBidId"] = winner["resolvedBidId"]
        http.post("/v2/events", json={"clicks": [click]}).raise_for_status()
        buy("first")
        eventually(lambda: sales() == 30 and site.traces())

        site.forget()
        eventually(lambda: site.show(f"other-{site.shown}", {}) and not site.traces())
        assert sales() == 30 and not has_trace(site.exported())
        assert wins_capped()
        buy("second")
        eventually(lambda: sales() == 60)
        assert site.ranker.metric("adbandit_events_dropped_total") == 0


@pytest.mark.release
def test_the_command_alone_erases_and_those_who_were_behind_count_each_event_once(tmp_path):
    with open_system(tmp_path) as system:
        site = Site(system, system.start("ranker"))
        others = [system.start("trainer"), system.start("biller", "--port=0")]
        site.play(100)
        site.ranker.wait_trained(site.shown, site.clicks)
        (first,), _ = site.totals()
        for process in others:
            process.stop(signal.SIGKILL)
        site.play(100)
        eventually(lambda: len(system.logged()[0]) == site.shown)
        site.ranker.stop(signal.SIGKILL)
        assert site.traces()
        assert "Forgot 1 user" in site.run("forget", "--user", USER)
        assert not site.traces()

        site.use(system.start("serve"))
        (bill,), arm = site.totals()
        assert arm["users"] == 181 and bill["credited"] == 0 and bill["charged"] > first["charged"]
        site.ranker.wait_trained(site.shown, site.clicks)
        assert not site.traces()
        rows = list(map(json.loads, site.exported("--labelled").splitlines()))
        assert len(rows) == 180 and all(row["context"]["town"] == "Oslo" for row in rows)


@pytest.mark.release
@pytest.mark.servers
@pytest.mark.parametrize("workers", [1, 2])
def test_a_cluster_forgets_and_a_stopped_machine_erases_when_it_starts(tmp_path, workers):
    with ExitStack() as stack:
        stores = stack.enter_context(back_end("kafka+redis"))
        database = stack.enter_context(new_database())
        system = stack.enter_context(open_system(tmp_path, database=database, **stores))
        here, away = ({"data_dir": tmp_path / "data" / name} for name in ("here", "away"))
        site = Site(system, system.start("ranker", **here))
        system.start("biller", "--port=0", **here)
        trainer = system.start("trainer", **away)
        break_an_event(system)
        site.play(100)
        site.ranker.wait_trained(site.shown, site.clicks)
        assert trainer.stop() == 0
        trainer = system.start("trainer", "--workers", workers, **here)
        unclicked = site.play(100)
        site.ranker.wait_trained(site.shown, site.clicks)
        before = site.totals()
        assert {"adbandit:{default}:checkpoint", "adbandit:{default}:ads"} <= site.traces()

        said = site.run("forget", "--user", USER, data_dir=tmp_path / "laptop")
        assert "until its retention ends, by 20" in said and not (tmp_path / "laptop").exists()
        eventually(lambda: all(place.startswith("away/") for place in site.traces()))
        assert site.traces() and site.totals() == before
        assert not has_trace(site.exported())

        # The one that takes over reads the user's events from Kafka again.
        trainer.kill()
        system.start("trainer", **away)
        site.click(unclicked, paid=False)
        site.ranker.wait_trained(site.shown, site.clicks)
        site.wait_until_clean()
        assert site.totals()[1]["users"] == before[1]["users"] == 181
