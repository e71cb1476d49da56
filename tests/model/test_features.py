import gc
import sys
from collections import defaultdict

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adbandit.core.config.text import fold
from adbandit.core.texts import Texts
from adbandit.model.features import Encoder, EncoderState, Tokens
from adbandit.model.features.encoder import ad_row, id_tokens
from adbandit.model.features.members import tally
from adbandit.model.features.numbers import Scale
from adbandit.model.features.tokens import MOST_FIELDS, OTHER, key_of, pack
from adbandit.model.features.values import Feature
from tests.support.encoders import encoder_for


def adapted():
    rows = [{"age": 18 + i % 50, "zip": i, "os": "ios", "tags": ["a"]} for i in range(200)]
    return encoder_for(rows, ["zip"])


@pytest.fixture
def encoder():
    return adapted()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"age": 30, "os": "ios"}, {"os": "ios", "age": 30}),
        ({"age": 30}, {"age": 30.0}),
        ({"OS ": "ios", "Zip": 7}, {"os": "ios", "zip": "7"}),
        ({"Site Id": "a", "Top-Slot": 2}, {"site_id": "a", "top_slot": 2}),
        ({"os": None}, {}),
        ({"tags": []}, {}),
        ({"tags": ["a", "b", "a"]}, {"tags": ["b", "a"]}),
        ({"tags": ["a"]}, {"tags": "a"}),
        ({"zip": 7.0}, {"zip": "7"}),
        ({"os": True}, {"os": "true"}),
    ],
)
def test_these_mean_the_same(encoder, one, other):
    assert encoder.context(one) == encoder.context(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"age": 30}, {"age": "30"}),
        ({"age": 1}, {"age": True}),
        ({"age": 0}, {}),
        ({"zip": "007"}, {"zip": 7}),
        ({"zip": 2**70}, {"zip": 2**70 + 1}),
        ({"os": "a"}, {"tags": "a"}),
    ],
)
def test_these_differ(encoder, one, other):
    assert encoder.context(one) != encoder.context(other)


values = st.one_of(
    st.sampled_from([None, True, False, 0, 1, 1.0, 30, 30.5, 2**70, "1", "true", "", ["a"], []]),
    st.floats(-100, 100),
)


@given(
    st.lists(st.dictionaries(st.sampled_from(["age", "Age", "zip", "os", "new"]), values)),
    st.integers(1, 8),
)
def test_rows_encoded_together_are_as_if_encoded_alone(rows, times):
    together, alone = adapted().contexts, adapted().contexts
    assert together.encode_all(rows * times) == [alone.encode(row) for row in rows] * times


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (40.7, 0.01), (1e9, 1e6), (-5, 1e-6)])
def test_a_scale_finds_the_unit_of_a_number(centre, spread):
    values = np.random.default_rng(0).normal(size=500)
    scale = Scale.fit(dict.fromkeys((centre + spread * values).tolist(), 1))
    scores = [scale.score(centre + spread * z) for z in (-1.5, 0, 1.5)]
    assert scores == pytest.approx([-1.5, 0, 1.5], abs=0.25)


finite = st.floats(allow_nan=False, allow_infinity=False)


@given(st.dictionaries(st.floats(-1e300, 1e300), st.integers(1, 10**6), min_size=2), finite, finite)
def test_any_scale_is_bounded_and_keeps_order(counts, one, other):
    scale = Scale.fit(counts)
    assert -4 <= scale.score(min(one, other)) <= scale.score(max(one, other)) + 1e-9 <= 4.001


def test_endless_names_do_not_grow_the_model():
    rows = [{f"name{i}": j} for i in range(400) for j in range(100)]
    encoder = encoder_for(rows)
    assert Tokens.from_rows([encoder.context(r) for r in rows]).items["field"].max() < MOST_FIELDS
    assert encoder.context({"name399": "a"}) != encoder.context({"name399": "b"})


def live_features():
    gc.collect()
    return sum(type(one) is Feature for one in gc.get_objects())


def test_endless_names_and_values_fill_no_memory_and_change_no_token(encoder):
    features, blocks = live_features(), sys.getallocatedblocks()
    wanted = encoder.context({"os": "ios", "age": 30})
    for i in range(250_000):
        encoder.context({"os": f"v{i}"})
    gc.collect()
    assert sys.getallocatedblocks() - blocks <= 2 * 100_000  # a value, and its token
    for i in range(2500):
        encoder.context({f"name{i}": None})
    assert live_features() - features <= 600
    assert encoder.context({"os": "ios", "age": 30}) == wanted


@pytest.mark.parametrize("name", ["n{i}", "n", "N-" * 600, "Ab \t-" * 15_000], ids=len)
@pytest.mark.parametrize("kind", [str, float, lambda i: [f"{i}"], lambda i: [f"{i}", "z"]])
def test_many_or_long_names_and_values_hash_as_the_format_says(name, kind):
    rows = [{name.format(i=i): kind(i)} for i in range(700 if "{" in name else 12)]
    for i, row in enumerate(Encoder(EncoderState()).ads.encode_all(rows)):
        texts = kind(i) if isinstance(kind(i), list) else [i]
        keys = [key_of(f"a{fold(name.format(i=i))}\0={text}") for text in texts]
        assert row == b"".join(pack(key, OTHER, False, 1.0) for key in keys)


@given(st.lists(st.text("a\né ") | st.none()))
def test_a_column_has_the_tokens_of_its_values(values):
    side, ids = Encoder(EncoderState()).contexts, [ad_row(one, b"") for one in values]
    wanted = [side.encode({"os": value}) for value in values]
    found = side.encode_column("os", values)
    assert [found.between(n, n + 1).items.tobytes() for n in range(len(found))] == wanted
    assert id_tokens(Texts.of(values)).items.tobytes() == b"".join(ids)


def test_members_are_counted_as_decoding_counts_them_with_a_names_strings_as_one():
    rng, values = np.random.default_rng(0), [1, 2.5, True, "x", 'y,":', ["a", "b"], [0.5]]
    rows = [
        {name: values[rng.integers(7)] for name in ("a", 'b"', "c,") if rng.random() < 0.6}
        for _ in range(300)
    ]

    def kind(name, value):
        return name, "text" if isinstance(value, str) else repr(value)

    weights, wanted = rng.random(300), defaultdict(lambda: np.zeros(2))
    for row, weight in zip(rows, weights, strict=True):
        for member in row.items():
            wanted[kind(*member)] += 1, weight
    members, *sums = tally(Texts.of(list(map(msgspec.json.encode, rows))), weights)
    kinds = [kind(*msgspec.json.decode(one).popitem()) for one in members]
    assert sorted(kinds) == sorted(wanted)
    assert np.transpose(sums) == pytest.approx(np.array([wanted[one] for one in kinds]))
