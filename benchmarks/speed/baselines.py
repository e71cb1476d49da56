"""The rankers that a team might write instead: FastAPI and pydantic around a model.

`python -m benchmarks.speed.baselines KIND PORT`. They log no events and keep no metrics.
"""

import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any
from zlib import crc32

import fastapi
import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.speed.workload import HIDDEN, Workload

Features = dict[str, str | float]


class Candidate(BaseModel):
    id: str
    bid: float = 1.0
    features: Features = {}


class Request(BaseModel):
    request_id: str
    user_id: str
    k: int = 1
    context: Features = {}
    candidates: list[Candidate]


Model = Callable[[Request], Any]


def _tokens(features: Features) -> list[str]:
    return [
        f"{name}={value if isinstance(value, str) else int(value).bit_length()}"
        for name, value in features.items()
    ]


def network(heads: int) -> Model:
    """The same layers as adbandit's, in eager torch; with no heads, the greedy network."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    wide, embed = nn.EmbeddingBag(1 << 20, 1, mode="sum"), nn.EmbeddingBag(1 << 16, 32, mode="sum")
    sizes = [64, *HIDDEN, *([25] if heads else [])]
    bottom = nn.Sequential(*[m for pair in pairwise(sizes) for m in (nn.Linear(*pair), nn.ReLU())])
    output = nn.Linear(sizes[-1], 1)

    def hashed(rows: list[list[str]]) -> torch.Tensor:
        return torch.tensor([[crc32(token.encode()) & 0xFFFFF for token in row] for row in rows])

    @torch.inference_mode()
    def score(request: Request) -> Any:
        ads = hashed([[one.id, *_tokens(one.features)] for one in request.candidates])
        context = hashed([_tokens(request.context)])
        shared = embed(context & 0xFFFF).expand(len(ads), -1)
        units = bottom(torch.cat([shared, embed(ads & 0xFFFF)], dim=1))
        linear = wide(ads) + wide(context)
        if not heads:
            return torch.sigmoid(output(units) + linear)[:, 0].numpy()
        dropped = nn.functional.dropout(units.expand(heads, -1, -1), 0.5)
        return torch.sigmoid(output(dropped) + linear)[..., 0].topk(5, dim=0).values[-1].numpy()

    return score


def vowpal() -> Model:
    from vowpalwabbit import Workspace

    workspace = Workspace("--cb_explore_adf --squarecb -q UA -b 22 --quiet")

    def lines(request: Request) -> list[str]:
        ads = [f"|A {one.id} {' '.join(_tokens(one.features))}" for one in request.candidates]
        return [f"shared |U {' '.join(_tokens(request.context))}", *ads]

    workload = Workload(1)
    for i in range(500):
        shared, chosen, *others = lines(Request(**workload.request()))
        workspace.learn([shared, f"0:{-int(i % 10 == 0)}:0.01 {chosen}", *others])
    return lambda request: np.array(workspace.predict(lines(request)))


MODELS: dict[str, Callable[[], Model]] = {
    "torch-hybrid": lambda: network(100),
    "torch-greedy": lambda: network(0),
    "vowpal": vowpal,
}


def do_nothing() -> FastAPI:
    """Its latencies are those of the host and of the load generator."""
    app = FastAPI()

    @app.api_route("/{path}", methods=["GET", "POST"])
    async def answer(request: fastapi.Request) -> int:
        return len(await request.body())

    return app


def application(model: Model) -> FastAPI:
    app = FastAPI()

    @app.get("/readyz")
    async def ready() -> bool:
        return True

    @app.post("/rank")
    async def rank(request: Request) -> dict[str, Any]:
        scores = model(request)
        order = np.argsort(-scores * [one.bid for one in request.candidates])[: request.k]
        ads = [{"id": request.candidates[i].id, "score": float(scores[i])} for i in order]
        return {"request_id": request.request_id, "ads": ads}

    return app


if __name__ == "__main__":
    app = do_nothing() if sys.argv[1] == "nothing" else application(MODELS[sys.argv[1]]())
    uvicorn.run(app, port=int(sys.argv[2]), log_level="warning")
