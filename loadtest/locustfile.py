"""An ad server under load: it ranks a simulated world's requests, and sends their clicks late."""

import os
import time

import gevent
from locust import FastHttpUser, constant_throughput, task

from adbandit.simulation.worlds import load_world

_WORLD = load_world(
    "slots", ads=3000, candidates=100, ad_lifetime="24h", late_share=0.5, click_delay="3s"
).build(seed=int(time.time()))
_VISITS = _WORLD.visits()
_KEY = os.environ.get("ADBANDIT_API_KEY")


class AdServer(FastHttpUser):
    wait_time = constant_throughput(10)
    default_headers = {"authorization": f"Bearer {_KEY}"} if _KEY else None

    @task
    def page_view(self) -> None:
        visit = next(_VISITS)
        response = self.client.post("/rank", json=visit.request)
        if response.status_code != 200:
            return
        slate = response.json()
        for ad, seen in zip(slate["ads"], _WORLD.visibility, strict=False):
            i = visit.ids.index(ad["id"])
            if visit.coins[i] < visit.truth[i] * seen:
                click = {"request_id": slate["request_id"], "ad_id": ad["id"], "event": "click"}
                gevent.spawn_later(visit.delay, self.client.post, "/feedback", json=click)
