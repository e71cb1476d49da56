"""Columns of texts, and their keys, against lists and the hash's own library."""

from random import Random

import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.core.hashing import Keys, among, distinct
from adbandit.core.texts import Texts, joined


def test_hashes_are_the_librarys_at_every_length():
    rng = Random(0)
    values = [rng.randbytes(size) for size in [*range(260)] * 4]
    rows = np.arange(len(values)).repeat(2)
    assert Texts.of(values)[rows].hashes.tolist() == [xxh3_64_intdigest(values[i]) for i in rows]


def test_fingerprints_tell_apart_what_differs_in_one_byte_or_in_the_order_of_its_pieces():
    first, second = Random(0).randbytes(128), Random(1).randbytes(128)
    whole = first + second + b"end"
    values = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    values += [whole[:size] for size in range(len(whole) + 1)] + [second + first, first * 2]
    found = Texts.of(values * 2).fingerprints().reshape(2, -1)
    assert len(set(found[0])) == len(values) and (found[0] == found[1]).all()


def test_texts_are_taken_joined_and_compacted_like_lists():
    rng, words = np.random.default_rng(0), ["", None, "a", "straße", "商品", "long " * 40]
    rows = rng.integers(len(words), size=200)
    texts, wanted = Texts.of(words)[rows], [words[i] for i in rows]
    assert list(texts) == list(texts.compact()) == np.asarray(texts).tolist() == wanted
    assert texts[3] == wanted[3]
    parts = texts[:9], np.array(words, object), texts[:0], texts[5:]
    both = joined([{"forth": part, "back": part[::-1]} for part in parts])
    assert list(both["forth"]) == wanted[:9] + words + wanted[5:]
    assert list(both["back"]) == wanted[8::-1] + words[::-1] + wanted[:4:-1]
    assert Texts.of(words)[np.array([2, 2, 1])].compact().data == b"a"
    plain = [one or "" for one in wanted]
    assert texts.lengths().tolist() == list(map(len, plain))
    assert texts.begin("stra").tolist() == [one.startswith("stra") for one in plain]
    assert texts.among(["a", "商品"]).tolist() == [one in ("a", "商品") for one in plain]
    assert list(texts.after(texts[::-1])) == list(map(str.__add__, plain[::-1], plain))
    groups = {name: own.tolist() for name, own in Texts.of(["b", "a", "b"]).groups()}
    assert list(groups.items()) == [("a", [1]), ("b", [0, 2])]


def test_keys_keep_their_places_as_more_come():
    rng, keys, places = np.random.default_rng(0), Keys(), {}
    for size in (0, 1, 50, 3000, 10, 3000):
        batch = rng.integers(-2000, 2000, size) << 40
        assert keys.find(batch).tolist() == [places.get(key, -1) for key in batch.tolist()]
        wanted = [places.setdefault(key, len(places)) for key in batch.tolist()]
        assert keys.admit(batch).tolist() == wanted
        firsts, owners = distinct(batch)
        assert batch[firsts].tolist() == list(dict.fromkeys(batch.tolist()))
        assert (batch[firsts][owners] == batch).all()
        assert (among(batch, batch[::7]) == np.isin(batch, batch[::7])).all()
    assert keys.all.view(np.int64).tolist() == list(places)
