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

models, bodies = pickle.load(sys.stdin.buffer)
compiles = 0
for policy in sys.argv[1:]:
    settings = make_settings({"arms": {"default": {"policy": policy}}, "random_share": 0.3})
    rehearse(settings)
    for model in models:
        ranker = Ranker(settings)
        ranker.load("default", model and Snapshot.from_bytes(model))
        with event.install_recorder("numba:compiler_lock") as recorder:  # loading takes it too
            for body in bodies * 3:
                assert ranker.rank(body).response.ads
        compiles += len(recorder.buffer)
print(compiles)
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
    command = [sys.executable, "-c", SCRIPT, "thompson", "passthrough", "greedy", "ucb"]
    done = subprocess.run(command, input=given, capture_output=True)
    assert done.stdout == b"0\n", done.stderr.decode()
