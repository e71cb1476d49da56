import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adbandit.core.errors import InvalidRequest, RequestTooLarge
from adbandit.core.wire import schema
from adbandit.core.wire.problems import validate
from adbandit.core.wire.request import Request
from adbandit.ranking import Ranker
from tests.support.loop import ads, arm_settings

SETTINGS = arm_settings()
RANKER = Ranker(SETTINGS)

odd = st.sampled_from(
    [
        None,
        True,
        0,
        1,
        -1,
        2.0,
        0.5,
        10**30,
        10**400,
        float("nan"),
        float("inf"),
        "",
        "1",
        "é",
        "\ud800",
    ]
) | st.sampled_from([[], ["a"], [1], {}, {"a": 1}, "x" * 300])
values = st.sampled_from(["a", 3, 1.5, False, ["x", "y"], None])


def mostly(usual):
    return st.integers(0, 19).flatmap(lambda roll: odd if roll == 7 else usual)


features = mostly(st.dictionaries(st.sampled_from("abc"), mostly(values)))
candidate = st.fixed_dictionaries(
    {"id": mostly(st.sampled_from(["a", "b", "c", "7", 7, 8]))},
    optional={"bid": mostly(st.floats(0, 5)), "features": features},
)
bodies = st.fixed_dictionaries(
    {"candidates": mostly(st.lists(mostly(candidate), max_size=3))},
    optional={
        "request_id": mostly(st.just("r")),
        "user_id": mostly(st.just(5)),
        "k": mostly(st.just(2)),
        "context": features,
        "shadow": mostly(st.booleans()),
        "reserve_price": mostly(st.just(0.5)),
        "ext": mostly(st.just({"any": [1]})),
    },
)


@settings(max_examples=600)
@given(bodies, st.booleans())
def test_the_quick_parser_agrees_with_pydantic(body, as_json):
    body = json.dumps(body).encode() if as_json else body
    try:
        wanted = validate(schema.RANK_REQUEST, body)
    except InvalidRequest as error:
        with pytest.raises(InvalidRequest) as raised:
            RANKER.rank(body)
        assert not as_json or raised.value.problems == error.problems
        return
    RANKER.rank(body)
    found = Request(body, SETTINGS.limits)
    assert found.ids == [c.id for c in wanted.candidates]
    assert [c.bid for c in found.raw.candidates] == [c.bid for c in wanted.candidates]
    assert found.features(range(len(found.ids))) == [c.features or {} for c in wanted.candidates]
    assert (found.context, found.raw.k) == (wanted.context or {}, wanted.k)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        *[
            (b'{"candidates": [{"id": "a", "bid": %b}]}' % bid, "candidates.0.bid")
            for bid in (b'"NaN"', b"NaN", b"1e999", b"-1", b"true")
        ],
        (b'{"candidates": [{"id": "a", "features": {"x": 1e999}}]}', "candidates.0.features.x"),
        (b'{"candidates": [{"id": "a", "bid": 0, "features": 3}], "reserve_price": 1}', "features"),
        (b'{"candidates": [], "context": {"x": {"y": 1}}}', "context.x"),
        (b'{"candidates": [{"id": 1}, {"id": "1"}]}', "'1' is repeated"),
        (b'{"candidates": [], "kk": 1}', "body.kk"),
        (b'{"candidates": [], "arm": "nope"}', "body.arm"),
        (b'{"candidates": [], "context": {"a": "\xff"}}', "Invalid JSON"),
        (b'{"candidates": [], "ext": ' + b"[" * 100_000, "Invalid JSON"),
        (b"", "Invalid JSON"),
        (ads("a") | {"context": {"x": float("nan")}}, "context.x"),
        (ads("a") | {"context": {"x": object()}}, "context.x"),
        ({}, "candidates: Field required"),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_fault_is_named(body, named):
    with pytest.raises(InvalidRequest, match=named):
        RANKER.rank(body)


@pytest.mark.parametrize(
    "body",
    [
        ads(*range(10_001)),
        {"candidates": [0] * 10_001},
        ads("a") | {"context": {f"f{i}": 1 for i in range(257)}},
        {"candidates": [{"id": "a", "features": {f"f{i}": 1 for i in range(257)}}]},
    ],
)
def test_limits_are_enforced(body):
    with pytest.raises(RequestTooLarge, match="more than the limit"):
        RANKER.rank(body)


def test_numpy_values_are_plain_values():
    body = {"context": {"x": np.float32(1.5), "y": None}, "candidates": [{"id": np.int64(3)}]}
    request = Request(body, SETTINGS.limits)
    assert (request.context, request.ids) == ({"x": 1.5, "y": None}, ["3"])
