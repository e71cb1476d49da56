"""Run with a release's code: calls the ranker at argv[1] through both of its clients.

Prints the slates, each of which got one click.
"""

import asyncio
import inspect
import json
import sys

from adbandit import AdbanditError, AsyncClient, Client

CANDIDATES = [{"id": "ad-0", "bid": 0.8, "features": {"topic": "topic-0"}}, {"id": 1, "bid": 0.5}]


async def answer(result):
    return await result if inspect.isawaitable(result) else result


async def refusal(call, body):
    try:
        await answer(call(body))
    except AdbanditError as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError(f"{body} was accepted")


async def use(kind, url):
    client = kind(url, timeout=60, fallback=False)
    slate = await answer(client.rank({"user_id": kind.__name__, "candidates": CANDIDATES}))
    click = {"request_id": slate.request_id, "ad_id": slate.ads[0].id, "event": "click"}
    await answer(client.feedback(click))
    await answer(client.feedback([click, click]))
    status = await answer(client.status())
    refusals = [
        await refusal(client.rank, {"candidates": [{"id": "a", "bid": -1}]}),
        await refusal(client.rank, {"candidates": [{"id": i} for i in range(10_001)]}),
        await refusal(client.feedback, click | {"event": "hover"}),
    ]
    await answer(client.close())
    return {"slate": slate.model_dump(), "arms": sorted(status["arms"]), "refusals": refusals}


if __name__ == "__main__":
    used = {kind.__name__: asyncio.run(use(kind, sys.argv[1])) for kind in (Client, AsyncClient)}
    print(json.dumps(used))
