import json

import pytest

from adbandit.core.config import make_settings
from adbandit.core.wire.schema import RankResponse
from adbandit.ranking import Ranker


@pytest.mark.parametrize("explain", [False, True])
def test_the_json_is_the_response_without_what_does_not_apply(explain):
    ads = [{"id": 7}, {"id": 'é"', "bid": 1e-9, "bid_per": "conversion"}]
    decided = Ranker(make_settings({})).decide({"k": 2, "candidates": ads, "explain": explain})
    unused = {"campaign", "token"} | (set() if explain else {"explanation"})
    wanted = decided.response().model_dump(exclude={"ads": {"__all__": unused}})
    assert json.loads(decided.response_json()) == wanted
    assert list(wanted) == list(RankResponse.model_fields)
    assert bool(decided.response().ads[0].explanation) == explain
