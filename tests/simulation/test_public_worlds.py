"""The worlds from MovieLens and Upworthy, on files that are written in their layouts."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest

from adbandit.core.errors import ConfigError
from adbandit.simulation.worlds import load_world


def visits(world, data, count, **keys):
    return list(islice(load_world(world, data=data, **keys).build(0).visits(), count))


def test_films_are_offered_as_they_were_rated_and_users_keep_their_tastes(tmp_path):
    rng, genres = np.random.default_rng(0), ["Comedy", "Horror"]
    films = [f'{n},"Film, The ({1990 + n})",{genres[n % 2]}|Drama' for n in range(20)]
    (tmp_path / "movies.csv").write_text("\n".join(["movieId,title,genres", *films]))
    rated = [(u, n) for u in range(40) for n in range(20) if n < 10 or rng.random() < 0.2]
    rows = [f"{user},{film},{5 if user % 2 == film % 2 else 2},0" for user, film in rated]
    (tmp_path / "ratings.csv").write_text("\n".join(["userId,movieId,rating,timestamp", *rows]))
    offers, rates = Counter(), {True: [], False: []}
    for visit in visits("movielens", tmp_path, 500, candidates=4):
        user = int(visit.request["context"]["user"][1:])
        assert visit.request["context"]["likes"][0] == genres[user % 2]
        for film, truth in zip((int(name[5:]) for name in visit.ids), visit.truth, strict=True):
            offers[film < 10] += 1
            rates[user % 2 == film % 2].append(truth)
    assert offers[True] > 3 * offers[False] and np.mean(rates[True]) > 3 * np.mean(rates[False])
    assert np.mean(rates[True] + rates[False]) == pytest.approx(0.05, rel=0.15)


@pytest.mark.parametrize(
    "header", ["week,test,headline,image", "test_week,clickability_test_id,headline,eyecatcher_id"]
)
def test_headline_tests_take_turns_and_their_rates_are_shrunk(tmp_path, header):
    rows = [f'2014{t:02},t{t},"Wow, {v}",i,1000,{10 + 20 * v}' for t in range(9) for v in range(2)]
    (tmp_path / "packages.csv").write_text("\n".join([f"{header},impressions,clicks", *rows]))
    played = visits("upworthy", tmp_path, 300, live=1, life=100)
    assert list(Counter(one.request["context"]["story"] for one in played).values()) == [100] * 3
    assert [played[i].ages[0] for i in (99, 100, 250)] == [np.inf, 0, 25]  # 2 requests a second
    low, high = sorted(played[0].truth)
    assert 0.01 < low < 0.015 and 0.025 < high < 0.03
    assert played[0].request["candidates"][played[0].best]["features"]["words"] == ["wow", "1"]


def test_a_wrong_folder_or_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"ratings\.csv.*no such file"):
        visits("movielens", tmp_path, 1)
    (file := tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ConfigError, match="should have the columns week"):
        visits("upworthy", file, 1)
