"""MovieLens (Harper and Konstan): films are ads, and are offered as often as they were rated."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field, PositiveInt
from scipy.sparse import csr_array
from scipy.special import expit

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.errors import ConfigError
from adbandit.simulation.data.tables import read_table
from adbandit.simulation.world import START, Visit, World, WorldSpec
from adbandit.simulation.worlds.slates import level, yardsticks

_BLOCK, _FACTORS, _STEPS = 100, 4, 120
_PRECISIONS = 2.0, 6.0  # of the priors on biases, and on tastes and factors


class MovieLensSpec(WorldSpec):
    data: Path = Field(description="A MovieLens folder, with ratings.csv and movies.csv.")
    ctr: float = Field(default=0.05, gt=0, lt=1, description="Of a random offer.")
    candidates: PositiveInt = 30

    def build(self, seed: int) -> World:
        return MovieLensWorld(self, seed)


@dataclass(frozen=True)
class _Films:
    """A user's log odds for a film are the product of their rows."""

    contexts: list[dict[str, Any]]
    candidates: list[dict[str, Any]]
    users: Floats
    films: Floats
    rated: Ints


@lru_cache(maxsize=1)
def _read(data: Path) -> _Films:
    if not data.is_dir():
        raise ConfigError(f"{data} should be a folder with ratings.csv and movies.csv")
    whole, text = pa.int64(), pa.string()
    layout = {"userId": whole, "movieId": whole, "rating": pa.float64()}
    ratings = read_table(data, "ratings.csv*", layout)
    movies = read_table(data, "movies.csv*", {"movieId": whole, "title": text, "genres": text})
    about = {film["movieId"]: _features(film) for film in movies.to_pylist()}
    users, raters = np.unique(ratings["userId"], return_inverse=True)
    films, rated = np.unique(ratings["movieId"], return_inverse=True)
    features = [about.get(film, {"genres": []}) for film in films.tolist()]
    names = sorted({genre for film in features for genre in film["genres"]})
    genres = np.array([[name in film["genres"] for name in names] for film in features], float)
    left, right = _fit(raters, rated, ratings["rating"].to_numpy() >= 4, genres)
    favourites = np.argsort(-left[:, 2 : 2 + len(names)], axis=1)[:, :3].tolist()
    contexts = [
        {"user": f"u{user}", "likes": [names[i] for i in best]}
        for user, best in zip(users.tolist(), favourites, strict=True)
    ]
    ads = [{"id": f"film-{n}", "features": one} for n, one in zip(films, features, strict=True)]
    return _Films(contexts, ads, left, right, rated)


def _features(film: dict[str, Any]) -> dict[str, Any]:
    year = re.search(r"\((\d{4})\)\s*$", film["title"])
    return {"genres": film["genres"].split("|")} | ({"year": float(year[1])} if year else {})


def _fit(raters: Ints, rated: Ints, liked: Array, genres: Floats) -> tuple[Floats, Floats]:
    """A logistic factorisation, by Adagrad. Columns: two biases, the genres, free factors."""
    rng, width = np.random.default_rng(0), 2 + genres.shape[1] + _FACTORS
    left, right = (rng.normal(0, 0.1, (side.max() + 1, width)) for side in (raters, rated))
    left[:, 1], right[:, 0], right[:, 2:-_FACTORS] = 1, 1, genres
    free = np.arange(width) != 1, (np.arange(width) == 1) | (np.arange(width) >= width - _FACTORS)
    precisions, squares = np.repeat(_PRECISIONS, [2, width - 2]), [1e-3, 1e-3]
    for _ in range(_STEPS):
        errors = csr_array((liked - expit(np.vecdot(left[raters], right[rated])), (raters, rated)))
        for i, (side, pull) in enumerate(((left, errors @ right), (right, errors.T @ left))):
            slope = (pull - precisions * side) * free[i]
            squares[i] = squares[i] + slope**2
            side += 0.3 * slope / np.sqrt(squares[i])
    return left, right


class MovieLensWorld(World):
    def __init__(self, spec: MovieLensSpec, seed: int) -> None:
        super().__init__(spec, seed)
        self.requests, self._data = spec.requests or 50_000, (data := _read(spec.data))
        self._offered = min(spec.candidates, len(data.candidates))
        strangers = np.random.default_rng(0).integers(len(data.users), size=len(data.rated))
        self._level = level(np.vecdot(data.users[strangers], data.films[data.rated]), spec.ctr)

    def visits(self) -> Iterator[Visit]:
        rng, data, size = np.random.default_rng(self.seed), self._data, self._offered
        popularity = np.bincount(data.rated)
        for first in count(0, _BLOCK):
            users = rng.integers(len(data.users), size=_BLOCK)
            waits = rng.standard_exponential((_BLOCK, len(popularity)), np.float32) / popularity
            offered = rng.permuted(waits.argpartition(size - 1)[:, :size], axis=1)
            truth = expit(np.vecdot(data.users[users, None], data.films[offered]) + self._level)
            coins = rng.random(truth.shape)
            marks = yardsticks(truth, np.ones(size), self.visibility)
            for i, user in enumerate(users.tolist()):
                ads = [data.candidates[film] for film in offered[i].tolist()]
                request = {"k": 1, "context": data.contexts[user], "candidates": ads}
                time, ids = START + (first + i) / self.rate, [ad["id"] for ad in ads]
                yield Visit(time, request, ids, truth[i], coins[i], *next(marks))
