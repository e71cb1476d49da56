"""World files: the built-in ones by name, or the user's own by path."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from adbandit.core.config.problems import explain
from adbandit.core.config.text import as_path, fold
from adbandit.core.config.toml import read_toml
from adbandit.core.errors import ConfigError
from adbandit.simulation.world import WorldSpec
from adbandit.simulation.worlds.budgets import BudgetsSpec
from adbandit.simulation.worlds.fitted import FittedSpec
from adbandit.simulation.worlds.logged import LoggedSpec
from adbandit.simulation.worlds.marketplace import MarketplaceSpec
from adbandit.simulation.worlds.matching import MatchingSpec
from adbandit.simulation.worlds.movielens import MovieLensSpec
from adbandit.simulation.worlds.pool import PoolSpec
from adbandit.simulation.worlds.ratings import RatingsSpec
from adbandit.simulation.worlds.synthetic import SyntheticSpec
from adbandit.simulation.worlds.traits import Side
from adbandit.simulation.worlds.upworthy import UpworthySpec

_BUILT_IN = Path(__file__).parent / "builtin"
KINDS: dict[str, type[WorldSpec]] = {
    "synthetic": SyntheticSpec,
    "marketplace": MarketplaceSpec,
    "budgets": BudgetsSpec,
    "matching": MatchingSpec,
    "fitted": FittedSpec,
    "movielens": MovieLensSpec,
    "upworthy": UpworthySpec,
    "pool": PoolSpec,
    "ratings": RatingsSpec,
    "logged": LoggedSpec,
}
_KEYS = {"kind", *Side.model_fields}.union(*(kind.model_fields for kind in KINDS.values()))


def built_in() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_world(name: str | Path, /, **overrides: object) -> WorldSpec:
    """`overrides` replace the file's keys, dotted ones inside a table; None means not given."""
    values = _read(name)
    named = values.pop("kind", "synthetic")
    if (kind := KINDS.get(fold(str(named)))) is None:
        raise ConfigError(f"world {name}: kind should be one of {', '.join(KINDS)} (got {named!r})")
    fields = kind.model_fields
    for typed, value in overrides.items():
        key = fold(typed)
        table, dot, inner = key.partition(".")
        if dot and table in fields and isinstance(default := fields[table].default, BaseModel):
            given = values.get(table, default.model_dump())
            values[table] = given | {inner: value} if isinstance(given, dict) else given
        elif value is not None:
            values[key] = value
    if "data" in fields and fields["data"].is_required() and "data" not in values:
        raise ConfigError(f"world {name} needs --data. {fields['data'].description}")
    if "data" in values and "data" not in fields:
        others = ", ".join(key for key, one in KINDS.items() if "data" in one.model_fields)
        raise ConfigError(f"world {name} reads no data; these do: {others}")
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise ConfigError(f"world {name}: {explain(error, fields)}") from None


def _read(name: str | Path) -> dict[str, Any]:
    short = name.strip().lower() if isinstance(name, str) else None
    path = _BUILT_IN / f"{short}.toml" if short in built_in() else Path(name)
    if not path.is_file():
        raise ConfigError(f"no world {name}: give a TOML file or one of {', '.join(built_in())}")
    values = read_toml(path, _KEYS)
    for key in ("data", "ads"):  # a path in a file is relative to that file
        if isinstance(values.get(key), str):
            values[key] = path.parent / as_path(values[key])
    return values
