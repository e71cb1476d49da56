"""A matrix of users' ratings of ads, from a Coat or an ADS-16 folder."""

import csv
import html
import io
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from adbandit.core.arrays import Ints
from adbandit.core.config.text import read_text
from adbandit.core.errors import ConfigError
from adbandit.core.wire.schema import Value

_CATEGORIES, _ADS_EACH, _FORMAT_EACH = 20, 15, 5
_PRIVATE = ("name", "paypal", "zip", "post", "mail")  # in a header: never a feature


@dataclass(frozen=True)
class Ratings:
    users: list[dict[str, Value]]
    ads: list[dict[str, Value]]
    stars: Ints
    """(users, ads), from 1 to 5; 0 is not rated."""


@lru_cache(maxsize=1)
def read_ratings(folder: Path) -> Ratings:
    if (folder / "train.ascii").is_file():
        return _coat(folder)
    if files := sorted(folder.rglob("U*-RT.csv"), key=lambda path: path.name):
        return _ads16(files)
    raise ConfigError(f"{folder} is not a folder of Coat (train.ascii) or ADS-16 (U0001-RT.csv)")


def _matrix(path: Path) -> Ints:
    try:
        return np.loadtxt(path, dtype=int, ndmin=2)
    except ValueError as error:
        raise ConfigError(f"{path} is not a matrix of whole numbers: {error}") from None


def _coat(folder: Path) -> Ratings:
    chosen, random = _matrix(folder / "train.ascii"), _matrix(folder / "test.ascii")
    users, ads = _coat_side(folder, "user"), _coat_side(folder, "item")
    if not chosen.shape == random.shape == (len(users), len(ads)):
        raise ConfigError(f"{folder}: the ratings are not {len(users)} users x {len(ads)} coats")
    return Ratings(users, ads, np.where(random > 0, random, chosen))


def _coat_side(folder: Path, side: str) -> list[dict[str, Value]]:
    stem = folder / "user_item_features" / f"{side}_features"
    labels = [line.split(":", 1) for line in Path(f"{stem}_map.txt").read_text().splitlines()]
    return [
        {f"{side}_{labels[i][0]}": labels[i][1] for i in np.flatnonzero(row)}
        for row in _matrix(Path(f"{stem}.ascii"))
    ]


def _ads16(files: list[Path]) -> Ratings:
    ads: list[dict[str, Value]] = [
        {"ad_category": f"Cat{category}", "ad_format": f"format{ad // _FORMAT_EACH}"}
        for category in range(_CATEGORIES)
        for ad in range(_ADS_EACH)
    ]
    stars = np.array([_ads16_stars(path) for path in files])
    return Ratings([_ads16_user(path) for path in files], ads, stars)


def _rows(path: Path) -> list[list[str]]:
    reader = csv.reader(io.StringIO(read_text(path)), delimiter=";")
    rows = [[html.unescape(cell).strip() for cell in row] for row in reader if any(row)]
    if len(rows) < 2:
        raise ConfigError(f"{path} should have a header and at least one row")
    return rows


def _ads16_stars(path: Path) -> list[int]:
    cells = [cell.replace(" ", "").split(",") for cell in _rows(path)[-1] if cell]
    stars = [star for cell in cells for star in cell]
    if [len(cell) for cell in cells] != [_ADS_EACH] * _CATEGORIES or set(stars) - set("12345"):
        raise ConfigError(
            f"{path}: the last row should have {_CATEGORIES} cells of {_ADS_EACH} ratings (1-5)"
        )
    return [int(star) for star in stars]


def _ads16_user(ratings: Path) -> dict[str, Value]:
    inf, pref, b5 = (
        _rows(ratings.with_name(ratings.name.replace("-RT", f"-{part}")))
        for part in ("INF", "PREF", "B5")
    )
    features: dict[str, Value] = {}
    for name, cell in zip(inf[0], inf[1], strict=False):
        if cell and not any(word in name.lower() for word in _PRIVATE):
            features[name] = int(cell) if cell.isdecimal() else _choices(cell)
    features |= {name: _choices(cell) for name, cell in zip(pref[0], pref[1], strict=False)}
    # Five possible answers: each is a category, as in the paper's one-hot encoding.
    return features | {f"B5-{row[0]}": row[1] for row in b5[1:] if len(row) > 1}


def _choices(cell: str) -> list[str]:
    return [choice.strip() for choice in cell.split(",") if choice.strip()]
