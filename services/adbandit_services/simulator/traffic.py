"""Play a world against a running ranker."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from adbandit.client.clients import FALLBACK_ARM, Client
from adbandit.core.errors import Unavailable
from adbandit.simulation.play import Game
from adbandit.simulation.world import WorldSpec
from adbandit_services.simulator.display import Display
from adbandit_services.simulator.live import LiveAgent, wait_until_ready
from adbandit_services.simulator.scoreboard import Scoreboard

_TIMEOUT = 10.0  # a busy machine should slow the traffic, not turn it into fallbacks
_PATIENCE = 60.0


@dataclass(frozen=True)
class Plan:
    """With neither `requests` nor `seconds`, the world's own length. Infinite seconds: for ever."""

    world: WorldSpec
    seed: int = 0
    rate: float | None = None
    requests: int | None = None
    seconds: float | None = None


def run_traffic(
    url: str, api_key: str | None, plan: Plan, check: Callable[[], None] = lambda: None
) -> Scoreboard:
    """Ends by itself or at Ctrl-C. `check` is called all along, and may raise."""
    board = Scoreboard()
    with suppress(KeyboardInterrupt), Client(url, _TIMEOUT, api_key) as client:
        world = plan.world.build(plan.seed)
        wait_until_ready(client, math.inf if plan.seconds == math.inf else _PATIENCE, check)
        requests = plan.requests or (math.inf if plan.seconds else world.requests)
        rate = plan.rate or world.rate
        started, done = time.monotonic(), 0.0
        with Display(board) as display:
            for seed in count(plan.seed + 1):  # a world made from a file ends, and is begun again
                agent = LiveAgent(client, world, rate, plan.seconds or requests / rate)
                game = Game(world, agent)
                try:
                    for turn in game.turns():
                        board.add(turn)
                        check()
                        elapsed = (time.monotonic() - started) / (plan.seconds or math.inf)
                        done = max(elapsed, board.requests / requests)
                        display.show(done or None)
                        if done >= 1:
                            break
                finally:
                    agent.paced = False
                    game.deliver()  # or the last ads would look as if nobody clicked them
                if done >= 1:
                    break
                world = plan.world.build(seed)
        agent.campaigns.tell()
    if list(board.arms) == [FALLBACK_ARM]:
        raise Unavailable("the ranker answered no request")
    return board
