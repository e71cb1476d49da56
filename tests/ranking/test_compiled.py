"""Compiling takes seconds, so it must never fall to a request."""

import pickle
import subprocess
import sys
from dataclasses import replace

from tests.ranking.test_shortlist import request, snapshot

# In a process of its own, since other tests leave their compiled loops behind.
SCRIPT = """
import pickle, sys
from numba.core import event
from adbandit.core.config import make_settings
from adbandit.ranking import Ranker
from adbandit.model.snapshot import Snapshot
from adbandit_services.ranker.service import rehearse

def ranker(policy, model):
    made = Ranker(make_settings({"arms": {"default": {"policy": policy}}, "random_share": 0.3}))
    made.load("default", model and Snapshot.from_bytes(model))
    return made

models, bodies = pickle.load(sys.stdin.buffer)
rehearse()
rankers = [ranker(name, model) for name in ("ucb", "thompson", "greedy") for model in models]
with event.install_recorder("numba:compiler_lock") as recorder:  # loading from disk takes it too
    for serving in rankers:
        for body in bodies * 3:
            assert serving.rank(body).response.ads
print(len(recorder.buffer))
"""


def test_no_kind_of_request_compiles_anything():
    plain = request(0) | {"shadow": False}
    wide = {"context": plain["context"] | {f"c{n}": n for n in range(40)}}
    bodies = [plain, plain | wide, plain | {"explain": True}, request(0, True), request(1, True)]
    for count in (1, 2, 600):
        ads = [{"id": n, "bid": 1, "bid_per": "conversion"} for n in range(count)]
        bodies += [{"candidates": ads, "k": 2}, {"candidates": ads, "reserve_price": 1e-9}]
    models = [None, snapshot().to_bytes(), replace(snapshot(), conversion=None).to_bytes()]
    given = pickle.dumps((models, bodies))
    done = subprocess.run([sys.executable, "-c", SCRIPT], input=given, capture_output=True)
    assert done.stdout == b"0\n", done.stderr.decode()
