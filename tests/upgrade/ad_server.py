"""A caller that keeps its own counts, to hold the service's counts against."""

from contextlib import suppress

import pytest

from tests.support.processes import CANDIDATES, eventually

ARMS = ("control", "new")
COUNTS = ("users", "requests", "impressions", "clicks")
_USERS = 150  # fewer than the requests, so that users return after the upgrade


class AdServer:
    def __init__(self, slates, clicked):
        """It goes on from earlier traffic: its slates, and the ids of those that were clicked."""
        self.slates, self.clicked = slates, set(clicked)

    def play(self, ranker, count):
        """Users are split by hash, and every fourth request gets a click."""
        first = len(self.slates)
        for i in range(first, first + count):
            context = {"device": f"d{i % 3}", "age": 20 + i % 40}
            slate = ranker.rank(f"r{i}", user_id=f"u{i % _USERS}", context=context)
            self.slates.append(slate)
            if i % 4 == 0:
                assert ranker.click(slate).status_code == 202
                self.clicked.add(slate["request_id"])

    def counts(self):
        """What the A/B report should say of each arm."""
        return {arm: self._counts(arm) for arm in ARMS}

    def wait_counted(self, ranker):
        """Until each arm's newest version and the A/B report hold exactly what was sent."""
        wanted = self.counts()
        learnt = {arm: {n: wanted[arm][n] for n in ("impressions", "clicks")} for arm in ARMS}

        def found():
            report = ranker.http.get("/status").json()["experiment"]
            versions = {arm: report["arms"][arm]["versions"] for arm in ARMS}
            newest = {arm: known[-1]["trained"] if known else {} for arm, known in versions.items()}
            for trained in newest.values():
                assert trained.pop("conversions", 0) == 0
            return counts_in(report), newest

        wait_equal(found, (wanted, learnt))

    def _counts(self, arm):
        slates = {i: slate for i, slate in enumerate(self.slates) if slate["arm"] == arm}
        requests, users = len(slates), {i % _USERS for i in slates}
        clicks = [slate for slate in slates.values() if slate["request_id"] in self.clicked]
        revenue = sum(slate["ads"][0]["price"] for slate in clicks)
        counts = (len(users), requests, requests, len(clicks))
        return dict(zip(COUNTS, counts, strict=True)) | {
            "revenue_per_thousand": pytest.approx(1000 * revenue / requests, rel=1e-4)
        }


def counts_in(report):
    names = (*COUNTS, "revenue_per_thousand")
    return {arm: {name: report["arms"][arm][name] for name in names} for arm in ARMS}


def wait_equal(look, wanted):
    """As `eventually`, but a failure shows the difference."""
    with suppress(AssertionError):
        eventually(lambda: look() == wanted)
    assert (found := look()) == wanted, f"{found} is not {wanted}"


def predictions(ranker, arm, version):
    """Each ad's click rate by that version, once it serves. Shadow requests count nowhere."""
    wait_equal(lambda: ranker.arm(arm)["model_version"], version)
    body = {"context": {"device": "d1", "age": 33}, "k": len(CANDIDATES)}
    slate = ranker.rank(None, arm=arm, shadow=True, **body)
    return {ad["id"]: ad["ctr"] for ad in slate["ads"]}
