"""What comes first must not decide what can be learnt later."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from adbandit.core.texts import Texts
from adbandit.model.features import Example, outcomes_of
from adbandit.model.features.encoder import SideState
from adbandit.model.features.logged import LoggedSide
from adbandit.model.features.tokens import TOKEN, Tokens
from adbandit.model.features.vocabulary import Vocabulary
from adbandit.training.learner import Learner
from adbandit.training.rows import Rows
from tests.support.encoders import encoder_for
from tests.support.experiment import Experiment
from tests.support.loop import Market, arm_settings

SMALL = {"model": "blr", "policy": "random", "hash_bits": 16}


def truth(price, ad):
    """The two ads' rates go opposite ways, so it takes a cross."""
    return expit(-1.5 + np.log(price / 700) * (1 if ad == "a" else -1))


def prices(rng, count=None):
    return np.exp(rng.uniform(np.log(100), np.log(5000), count))


def error(predict):
    cases = [(price, ad) for price in np.geomspace(120, 4000, 12).tolist() for ad in "ab"]
    return np.mean([abs(predict(price, ad) - truth(price, ad)) for price, ad in cases])


def error_after(early, count):
    market, rng = Market(**SMALL), np.random.default_rng(1)
    body = {"candidates": [{"id": "a"}, {"id": "b"}]}
    contexts = map(early, range(count))
    market.play(count, lambda: body | {"context": next(contexts)}, lambda *_: 0.2, every=100)
    market.play(
        3000,
        lambda: body | {"context": {"price": float(prices(rng))}},
        lambda body, ad: truth(body["context"]["price"], ad.id),
    )
    return error(lambda price, ad: market.look(ad, price=price).ctr)


@pytest.mark.parametrize(
    ("early", "count"),
    [
        (lambda i: {"price": 1 + i / 200}, 200),
        (lambda i: {"price": 1e6 * i}, 200),
        (lambda i: {f"name{i}": "x"}, 400),
        (lambda _: {f"name{i}": i for i in range(250)}, 20),
        (lambda i: {"price": f"{i} euros"}, 400),
    ],
    ids=["tiny", "huge", "many names", "many numbers", "text"],
)
def test_a_number_is_learnt_as_well_after_odd_early_traffic(early, count):
    assert error_after(early, count) < 0.045


def test_a_name_that_was_a_number_is_learnt_as_a_category():
    market, rng = Market(**SMALL), np.random.default_rng(1)
    body = {"candidates": [{"id": "a"}, {"id": "b"}]}
    market.play(1500, lambda: body | {"context": {"x": rng.random()}}, lambda *_: 0.2)
    market.play(
        1500,
        lambda: body | {"context": {"x": "ab"[rng.integers(2)]}},
        lambda body, ad: 0.35 if body["context"]["x"] == ad.id else 0.05,
    )
    assert market.look("a", x="a").ctr > 3 * market.look("a", x="b").ctr


def test_a_file_sorted_by_a_number_is_learnt_as_well_as_a_shuffled_one():
    rng, learner = np.random.default_rng(0), Learner("default", arm_settings(**SMALL))
    cases = zip(np.sort(prices(rng, 6000)).tolist(), "ab" * 3000, strict=True)
    rows = [Example({"price": p}, ad, {}, rng.random() < truth(p, ad)) for p, ad in cases]
    learner.survey(outcomes_of(rows))
    parts = [outcomes_of(rows[i : i + 200]) for i in range(0, len(rows), 200)]
    learner.warm_start(lambda: parts, len(rows))
    assert (
        error(lambda p, ad: learner.predict(outcomes_of([Example({"price": p}, ad, {}, False)]))[0])
        < 0.045
    )


def test_a_new_name_changes_no_prediction():
    market = Market(**SMALL)
    body = {"candidates": [{"id": "a"}, {"id": "b"}]}
    market.play(
        1000,
        lambda: body | {"context": {"price": float(prices(market.rng))}},
        lambda body, ad: truth(body["context"]["price"], ad.id),
    )
    before = market.look("a", price=3000).ctr
    market.play(1, lambda: body | {"context": {"first": "x"}}, lambda *_: 0, every=1)
    assert market.look("a", price=3000).ctr == pytest.approx(before, rel=0.02)


def test_fields_and_scales_do_not_depend_on_the_order_of_arrival():
    rng, found = np.random.default_rng(0), []
    rows = [{f"n{i % 7}": "x", f"x{i % 2}": float(rng.normal())} for i in range(6000)]
    for order in (rows, sorted(rows, key=str, reverse=True)):
        vocabulary = Vocabulary(SideState(), [])
        for start in range(0, len(rows), 500):
            vocabulary.observe(order[start : start + 500], np.ones(500))
        vocabulary.update()
        found.append(vocabulary.fields)
    assert found[0] == found[1]


texts = st.text(',":{}[]\\a ', max_size=5)
values = st.one_of(
    texts, st.none(), st.booleans(), st.integers(), st.floats(-9, 99), st.lists(texts)
)
ENCODER = encoder_for([{"a": i, "aa": "x"} for i in range(100)])


def no_heads(rows):
    return Tokens.from_rows([b""] * rows)


@given(st.lists(st.dictionaries(texts, values), min_size=1), st.sampled_from([None, 1]))
def test_logged_json_gives_the_rankers_tokens(rows, indent):
    side, texts = ENCODER.contexts, [json.dumps(row, indent=indent).encode() for row in rows]
    found, bad = LoggedSide(side).encode_all(no_heads(len(rows)), Texts.of(texts))
    assert not bad.any()
    for i, row in enumerate(rows):
        wanted = np.frombuffer(side.encode(row), TOKEN)
        assert sorted(found.between(i, i + 1).items.tolist()) == sorted(wanted.tolist())


def test_texts_that_hold_no_features_are_told_from_the_rest():
    texts = [
        b"null",
        b"{ }",
        b'{"a":1}',
        b"0",
        b'"a:b"',
        b'[1,{"a":1}]',
        b'{"a":1,"b":{"c":1,"d":2}}',
    ]
    found, bad = LoggedSide(ENCODER.contexts).encode_all(no_heads(len(texts)), Texts.of(texts))
    assert bad.tolist() == [False] * 3 + [True] * 4
    assert found.between(0, 3).items.tobytes() == ENCODER.contexts.encode({"a": 1})


def test_endless_values_fill_no_memory_and_change_no_token(monkeypatch):
    monkeypatch.setattr("adbandit.model.features.logged._LARGEST_INDEX", 2**12)
    side = LoggedSide(ENCODER.contexts)
    for start, size in enumerate([1500, 1500, 9000, 10, 1500]):
        rows = [{"aa": f"{start}-{i}"} for i in range(size)]
        texts = Texts.of([json.dumps(row).encode() for row in rows])
        found, _ = side.encode_all(no_heads(size), texts)
        assert found.items.tobytes() == b"".join(map(ENCODER.contexts.encode, rows))
    assert len(side._index) == 2**12


@pytest.mark.parametrize(("later", "knots"), [([100, 500, 2000], (100, 2000)), ([-999], (1, 2))])
def test_a_few_new_values_replace_many_early_ones_unless_they_are_one_code(later, knots):
    rng, vocabulary = np.random.default_rng(0), Vocabulary(SideState(), [])
    for value in [rng.uniform(1, 2, 3000), *rng.choice(later, (12, 1000))]:
        vocabulary.observe([{"price": one} for one in value.tolist()], np.ones(len(value)))
        vocabulary.update()
    low, *_, high = vocabulary.fields.numbers["price"].scale.knots
    assert (low, high) == pytest.approx(knots, rel=0.05)


def test_ever_new_names_do_not_grow_the_replay_buffer():
    test = Experiment({"default": SMALL | {"replay_rows": 600}})
    learner = test.pipelines["default"].learner
    for i in range(16):
        test.play(250, context={f"n{i}": "x"})
        learner.flush()
    assert 600 <= len(Rows.from_state(learner.state()["model"]["wide"]["memory"])) <= 1500
