import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adbandit.core import events
from adbandit.core.config import make_settings
from adbandit.core.errors import FormatError, InvalidRequest, RequestTooLarge
from adbandit.core.events import FeedbackEvent, Record
from adbandit.core.wire import pieces, schema
from adbandit.core.wire.feedback import parse_feedback
from adbandit.core.wire.pieces import PIECE_BYTES
from adbandit.core.wire.problems import validate
from adbandit.core.wire.request import Request
from adbandit.ranking import Ranker
from benchmarks.speed.shapes import SHAPES
from tests.core.test_parsing import SETTINGS, bodies, mostly
from tests.support.loop import click

PADDING = b" " * PIECE_BYTES


def ranker(**limits):
    arms = {"default": {"hash_bits": 12}, "thompson": {"policy": "thompson", "hash_bits": 12}}
    return Ranker(make_settings({"arms": arms, "limits": limits}), seed=0)


def places(error):
    return [problem["loc"] for problem in error.problems]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: f"{shape.path} {shape.name}")
def test_each_shape_is_answered_or_refused_in_few_words(shape):
    call, body = getattr(ranker(), shape.path[1:]), shape.build(150_000)
    if shape.valid:
        assert call(body)
        return
    with pytest.raises(InvalidRequest) as raised:
        call(body)
    assert 0 < len(raised.value.problems) <= 20
    assert len(str(raised.value)) < 4000


texts = st.text('a\\",[]{}é', max_size=5)
trees = texts | st.sampled_from([1, None, [], [[1, 2], {"a": [3, "]"], "b": {}}], {"\\": ","}])


@given(st.lists(trees, max_size=6), st.integers(2, 30))
def test_pieces_add_up_to_the_whole(array, size):
    with patch.object(pieces, "PIECE_BYTES", size):
        cut = list(pieces.pieces(json.dumps(array).encode()))
    assert [item for piece in cut for item in json.loads(piece)] == array
    assert all(len(piece) <= size or len(json.loads(piece)) <= 1 for piece in cut)


def test_nan_is_replaced_only_outside_strings():
    body = rb'["NaN\\", NaN, "\"Infinity", -Infinity]'
    assert json.loads(pieces.well_formed(body)) == ["NaN\\", [0], '"Infinity', [0]]


@given(bodies)
def test_a_request_read_in_pieces_means_what_it_does_whole(body):
    small = json.dumps(body).encode()
    # NaN in an overridden field keeps the quick parser out.
    large = b'{"k": NaN, "k": 1,' + small[1:].replace(b"{", b"{" + PADDING)[:-1] + PADDING + b"}"

    def read():
        request = Request(large, SETTINGS.limits)
        return request, request.features(range(len(request.ids)))

    try:
        wanted = validate(schema.RANK_REQUEST, small)
    except InvalidRequest:
        with pytest.raises(InvalidRequest):
            read()
        return
    request, features = read()
    assert request.ids == [c.id for c in wanted.candidates]
    assert [c.bid for c in request.raw.candidates] == [c.bid for c in wanted.candidates]
    assert (request.context, features) == (
        wanted.context or {},
        [c.features or {} for c in wanted.candidates],
    )
    for name in ("request_id", "user_id", "k", "shadow", "reserve_price"):
        assert getattr(request.raw, name) == getattr(wanted, name)


feedback = st.fixed_dictionaries(
    {
        "request_id": mostly(st.sampled_from(["r", 7])),
        "ad_id": mostly(st.just("a")),
        "event": mostly(st.just("click")),
    },
    optional={
        "timestamp": mostly(st.sampled_from([5, 1e12, "2026-03-01", "2026-03-01T12:00+02:00"])),
        "position": mostly(st.sampled_from([0, 2.0, 2.5, 10**7])),
        "price": mostly(st.just(0.5)),
    },
)


@given(st.lists(feedback, max_size=2), st.sampled_from([None, b"", PADDING]))
def test_feedback_is_read_as_pydantic_reads_it(array, padding):
    body = array if padding is None else json.dumps(array).encode().replace(b",", b"," + padding)
    try:
        wanted = [FeedbackEvent.received(one, 1.0) for one in validate(schema.FEEDBACK_LIST, body)]
    except InvalidRequest:
        with pytest.raises(InvalidRequest):
            list(parse_feedback(body, 1.0, 10))
    else:
        found = parse_feedback(body, 1.0, 10)
        assert list(map(events.encode, found)) == list(map(events.encode, wanted))


@pytest.mark.parametrize("send", [list, lambda array: json.dumps(array).encode()])
def test_a_long_array_of_feedback_has_its_fault_placed_and_its_length_limited(send):
    clicks = [click("r", "a")] * 2000
    assert len(ranker(events=2000).feedback(send(clicks))) == 2000
    with pytest.raises(RequestTooLarge, match=r"limits\.events"):
        ranker(events=1999).feedback(send(clicks))
    with pytest.raises(InvalidRequest) as raised:
        ranker().feedback(send([*clicks, clicks[0] | {"event": "buy"}]))
    assert places(raised.value) == [["body", 2000, "event"]]


def test_python_data_with_very_many_faults_gets_their_number():
    with pytest.raises(InvalidRequest, match="30000 unknown or invalid fields"):
        ranker().feedback(click("r", "a") | dict.fromkeys(map(str, range(30_000))))


@pytest.mark.parametrize(
    ("value", "count"), [(lambda i: "same", 1), (str, 100), (lambda i: list("abcdaaa"), 200)]
)
def test_the_limit_on_values_counts_what_must_be_hashed(value, count):
    body = {"candidates": [{"id": i, "features": {"a": value(i), "b": 1}} for i in range(100)]}
    assert ranker(values=count + 1).rank(body).response.ads
    with pytest.raises(RequestTooLarge, match=r"limits\.values"):
        ranker(values=count).rank(body)


def test_groups_cover_the_candidates_and_shrink_where_features_are_large():
    large = {"a": "x" * 300_000}
    ads = [{"id": i, "features": large if i in (0, 1, 7) else {}} for i in range(10)]
    groups = list(Request({"candidates": ads}, SETTINGS.limits).groups(4))
    assert groups == [range(1), range(1, 5), range(5, 9), range(9, 10)]


def test_a_large_bare_record_is_read_or_set_aside_in_few_words():
    def decode(fields):
        return events.decode(Record("0", 0, json.dumps(fields).encode()[:-1] + PADDING + b"}", 1.0))

    assert decode(click("r", "a")).ad_id == "a"
    for fields in (dict.fromkeys(map(str, range(30_000))), {"type": "x" * 30_000}):
        with pytest.raises(FormatError) as raised:
            decode(fields)
        assert len(str(raised.value)) < 1100
