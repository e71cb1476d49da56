"""Ad servers that call the rankers all along, and note what they were promised."""

import itertools
import random
import threading
from collections import deque
from dataclasses import dataclass, field

import httpx

from tests.faults.cluster.bills import ADS, Bills
from tests.support.daemons import free_port
from tests.support.processes import CANDIDATES, eventually


class Ranker:
    """It keeps its port and its disk. `life` is None while it is dead, and new at each start."""

    def __init__(self, system, name):
        self._system, self.name, self._port = system, name, free_port()
        self.url, self.life = f"http://127.0.0.1:{self._port}", None

    def start(self):
        folder = self._system.folder / self.name
        self.process = self._system.start("ranker", port=self._port, data_dir=folder)
        eventually(self.process.arm)
        self.life = object()

    def kill(self):
        self.life = None
        self.process.kill()


@dataclass
class Promises:
    decisions: set = field(default_factory=set)
    """Known to have reached the outbox: a later 202 of the same process flushed them."""
    clicks: set = field(default_factory=set)
    """Those that got a 202."""
    conversions: set = field(default_factory=set)
    retractions: set = field(default_factory=set)
    """Likewise."""
    sent: set = field(default_factory=set)
    pinned: int | None = None
    rolled_back: frozenset = frozenset()
    broken: list = field(default_factory=list)


class Traffic:
    _PAUSE = 0.02
    _MOST_REQUESTS = 100_000

    def __init__(self, rankers, seed, campaigns):
        self.bills, self._candidates = Bills(), ADS if campaigns else CANDIDATES
        self.promises, self._rankers, self._stop = Promises(), rankers, threading.Event()
        self._threads = [
            threading.Thread(target=self._run, args=(one, random.Random(f"{seed} {one.name}")))
            for one in rankers
        ]
        for thread in self._threads:
            thread.start()

    def close(self):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _run(self, ranker, rng):
        unflushed, recent = [], deque(maxlen=100)
        with httpx.Client(timeout=60, trust_env=False) as http:
            for i in itertools.islice(itertools.count(), self._MOST_REQUESTS):
                if self._stop.wait(self._PAUSE):
                    return
                request_id, life = f"{ranker.name}-{i}", ranker.life
                if not (slate := self._rank(http, ranker, request_id)):
                    continue
                retried = rng.random() < 0.1
                if retried:  # the answer was lost, and either ranker gets the retry
                    slate = self._rank(http, rng.choice(self._rankers), request_id) or slate
                unflushed.append((life, request_id))
                ids = {"request_id": request_id, "ad_id": slate["ads"][0]["id"]}
                self.bills.ads[request_id] = slate["ads"][0]
                if rng.random() < 0.03:
                    recent.append(ids)
                if recent and rng.random() < 0.1:
                    self._follow_up(http, rng.choice(recent), rng)
                if rng.random() > 0.2:
                    continue
                through = rng.choice(self._rankers)
                recent.append(ids)
                # Only a token says at which try's price a click is due.
                token = slate["ads"][0].get("token") if rng.random() < 0.7 or retried else None
                named = {"token": token} if token else ids
                if self._tell(http, through, request_id, named | {"event": "click"}):
                    self.promises.clicks.add(request_id)
                    if through is ranker and ranker.life is life:
                        self.promises.decisions |= {id for at, id in unflushed if at is life}
                        unflushed = []

    def _follow_up(self, http, ids, rng):
        """Some come twice, some convert after their retraction, and some had no click."""
        event = (
            {"event": "retract"} if rng.random() < 0.3 else {"event": "conversion", "value": 2.5}
        )
        if self._tell(http, rng.choice(self._rankers), ids["request_id"], ids | event):
            promised = self.promises.conversions if "value" in event else self.promises.retractions
            promised.add(ids["request_id"])

    def _tell(self, http, ranker, request_id, body):
        answer = self._post(http, ranker, "/feedback", body)
        self.bills.note(request_id, body, bool(answer))
        return answer

    def _rank(self, http, ranker, request_id):
        promises = self.promises
        promises.sent.add(request_id)
        pinned, rolled_back = promises.pinned, promises.rolled_back
        body = {
            "request_id": request_id,
            "context": {"age": random.Random(request_id).randrange(80)},
        }
        if slate := self._post(http, ranker, "/rank", body | {"candidates": self._candidates}):
            version = slate["model_version"]
            # A pin that was lifted during the call promised nothing.
            if version in rolled_back or pinned == promises.pinned not in (None, version):
                promises.broken.append(f"{request_id} got version {version}; pinned: {pinned}")
        return slate

    def _post(self, http, ranker, path, body):
        if (life := ranker.life) is None:
            return None
        try:
            return http.post(ranker.url + path, json=body).raise_for_status().json()
        except httpx.HTTPError as error:
            if ranker.life is life:
                self.promises.broken.append(f"{path} failed on {ranker.name}: {error!r}")
            return None
