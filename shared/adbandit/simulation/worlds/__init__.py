"""World files: the built-in ones by name, or the user's own by path."""

from pathlib import Path

from pydantic import ValidationError

from adbandit.config.loading import read_toml
from adbandit.errors import ConfigError
from adbandit.simulation.problems import explain
from adbandit.simulation.world import WorldSpec
from adbandit.simulation.worlds.fitted import FittedSpec
from adbandit.simulation.worlds.logged import LoggedSpec
from adbandit.simulation.worlds.pool import PoolSpec
from adbandit.simulation.worlds.ratings import RatingsSpec
from adbandit.simulation.worlds.synthetic import SyntheticSpec

_BUILT_IN = Path(__file__).parent / "builtin"
KINDS: dict[str, type[WorldSpec]] = {
    "synthetic": SyntheticSpec,
    "fitted": FittedSpec,
    "pool": PoolSpec,
    "ratings": RatingsSpec,
    "logged": LoggedSpec,
}


def built_in() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_world(name: str | Path, /, **overrides: object) -> WorldSpec:
    """`overrides` replace the file's keys; None means not given."""
    path = _BUILT_IN / f"{name}.toml" if name in built_in() else Path(name)
    if not path.is_file():
        raise ConfigError(f"no world {name}: give a TOML file or one of {', '.join(built_in())}")
    values = read_toml(path)
    for key in ("data", "ads"):  # a path in a file is relative to that file
        if isinstance(values.get(key), str):
            values[key] = path.parent / Path(values[key]).expanduser()
    for key, value in overrides.items():
        table, dot, inner = key.partition(".")
        if dot and isinstance(values.setdefault(table, {}), dict):
            values[table][inner] = value
        elif value is not None:
            values[key] = value
    kind = str(values.pop("kind", "synthetic"))
    if kind not in KINDS:
        raise ConfigError(f"world {name}: kind should be one of {', '.join(KINDS)}")
    if "data" in KINDS[kind].model_fields and "data" not in values:
        about = KINDS[kind].model_fields["data"].description
        raise ConfigError(f"world {name} needs --data. {about}")
    try:
        return KINDS[kind].model_validate(values)
    except ValidationError as error:
        raise ConfigError(f"world {name}: {explain(error, KINDS[kind].model_fields)}") from None
