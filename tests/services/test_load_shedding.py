import asyncio
import threading
import time

import pytest

from adbandit_services.ranker.load_shedding import LARGE_BODY_BYTES, Lane, LoadShedder, Overloaded


def test_a_small_body_is_not_stuck_behind_a_large_one():
    async def both():
        shedder, small_done = LoadShedder(60), threading.Event()
        large = shedder.run(lambda _: small_done.wait(30), bytes(LARGE_BODY_BYTES + 1))
        return await asyncio.gather(large, shedder.run(lambda _: small_done.set(), b""))

    assert asyncio.run(both())[0] is True


def test_a_stalled_lane_refuses_newcomers_at_once_and_then_recovers():
    async def enter(lane):
        async with lane:
            return "served"

    async def stall():
        lane = Lane(patience=0.05)
        async with lane:
            waiter = asyncio.create_task(enter(lane))
            await asyncio.sleep(0)
            await asyncio.sleep(0.1)
            with pytest.raises(Overloaded):
                await enter(lane)
        with pytest.raises(Overloaded):
            await waiter
        return await enter(lane)

    assert asyncio.run(stall()) == "served"


def test_small_bodies_take_turns_and_those_behind_a_stall_are_refused():
    async def stall():
        shedder = LoadShedder(0.05)
        calls = [shedder.run(lambda _: time.sleep(0.1), b""), shedder.run(len, b"late")]
        first, late = await asyncio.gather(*calls, return_exceptions=True)
        assert first is None and isinstance(late, Overloaded)
        return await shedder.run(len, b"again")

    async def in_turn():
        shedder, done = LoadShedder(60), []
        calls = [
            shedder.run(done.append, b"a"),
            shedder.run(int, b"b"),
            shedder.run(done.append, b"c"),
        ]
        found = await asyncio.gather(*calls, return_exceptions=True)
        return done, type(found[1])

    assert asyncio.run(stall()) == 5
    assert asyncio.run(in_turn()) == ([b"a", b"c"], ValueError)
