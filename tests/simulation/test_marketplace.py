from collections import Counter
from itertools import islice

import numpy as np

from adbandit.simulation.play import Game
from adbandit.simulation.respond import RandomAgent
from adbandit.simulation.worlds import load_world


def test_it_has_a_long_tail_mixed_bids_late_sales_and_bots_that_are_retracted():
    world, events, offers = load_world("marketplace").build(0), Counter(), Counter()
    agent = RandomAgent(world)
    agent.feedback = lambda body: events.update(event["event"] for event in body)
    turns = list(islice((game := Game(world, agent)).turns(), 1500))
    early = events["conversion"]
    game.deliver()
    bots = [turn for turn in turns if turn.visit.sales is None]
    assert events["retract"] == len(bots) > 5 and 0 < 2 * early < events["conversion"]
    assert not any(ad.click or ad.chance for turn in bots for ad in turn.shown)
    for visit, _, shown in turns:
        offers.update(visit.ids)
        assert sum(ad.bid * ad.chance for ad in shown) <= visit.oracle[1] + 1e-9
    assert len(offers) > 2000 and max(offers.values()) > 100 * np.median(list(offers.values()))
    assert len({ad["bid_per"] for ad in turns[0].visit.request["candidates"]}) == 3
