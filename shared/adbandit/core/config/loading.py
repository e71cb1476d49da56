"""Reading settings from a file, the environment and flags; later ones win."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import BaseModel, ValidationError

from adbandit.core.config.arm import ArmSettings
from adbandit.core.config.problems import describe, hint
from adbandit.core.config.settings import Settings
from adbandit.core.config.toml import read_toml
from adbandit.core.errors import ConfigError

PREFIX = "ADBANDIT_"
_FILE_VARIABLE = "ADBANDIT_CONFIG"
# What Kubernetes tells every container of a service named adbandit, or adbandit-ANYTHING.
_SERVICE_LINK = re.compile(
    r"\w*_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://)"
)

Key: TypeAlias = tuple[str, ...]


def load_settings(
    path: Path | None = None, environ: Mapping[str, str] = os.environ, **flags: object
) -> Settings:
    """`flags` are top-level keys from the command line; None means not given."""
    if path is None and environ.get(_FILE_VARIABLE):
        path = Path(environ[_FILE_VARIABLE].strip())
    names = {"arms", *ArmSettings.model_fields, *(part for key in _known_keys() for part in key)}
    values = read_toml(path, names) if path else {}
    origins = dict.fromkeys(_leaves(values), str(path))
    for variable, value in sorted(environ.items()):
        # Compose passes an unset variable on as an empty one.
        ours = variable.startswith(PREFIX) and variable != _FILE_VARIABLE and value
        if ours and not _SERVICE_LINK.match(f"{variable}={value}"):
            _put(values, key := _key_of(variable, values), value)
            origins[key] = variable
    for name, flag in flags.items():
        if flag is not None:
            values[name], origins[name,] = flag, f"--{name.replace('_', '-')}"
    return make_settings(values, origins)


def make_settings(values: Mapping[str, Any], origins: Mapping[Key, str] | None = None) -> Settings:
    """`origins` has the file, variable or flag that gave each key, for errors to name."""
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        problems = (_explain(item, origins or {}) for item in error.errors())
        raise ConfigError("; ".join(problems)) from None


def _leaves(table: Mapping[str, Any], within: Key = ()) -> Iterator[Key]:
    for name, value in table.items():
        if value and isinstance(value, dict):
            yield from _leaves(value, (*within, name))
        else:
            yield (*within, name)


def _known_keys() -> list[Key]:
    keys: list[Key] = []
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys += [(name, inner) for inner in type(field.default).model_fields]
        elif name != "arms":
            keys.append((name,))
    return keys


def _flat(name: str) -> str:
    return name.lower().replace("__", "_").translate(str.maketrans("-.:", "___"))


def _key_of(variable: str, values: Mapping[str, Any]) -> Key:
    """A section and its key are joined by one underscore or two."""
    name = _flat(variable.removeprefix(PREFIX))
    for key in _known_keys():
        if name == "_".join(key):
            return key
    for field in sorted(ArmSettings.model_fields, key=len, reverse=True):
        if name.startswith("arms_") and name.endswith(f"_{field}"):
            arm = name.removeprefix("arms_").removesuffix(f"_{field}")
            arms = values.get("arms")
            spelt = {_flat(known): known for known in arms} if isinstance(arms, dict) else {}
            return ("arms", spelt.get(arm, arm), field)
    variables = [PREFIX + "__".join(key).upper() for key in _known_keys()]
    raise ConfigError(f"unknown variable {variable}{hint(variable, variables, 0.85)}")


def _put(values: dict[str, Any], key: Key, value: str) -> None:
    for section in key[:-1]:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise ConfigError(f"{section}: should be a table, as in [{section}]")
    values[key[-1]] = value


def _explain(item: Mapping[str, Any], origins: Mapping[Key, str]) -> str:
    # The rules that span sections have no place, and are all about arms.
    place = tuple(part for part in item["loc"] if part != "[key]") or ("arms",)
    arm = place[1] if place[0] == "arms" and len(place) > 1 else "default"
    known = [".".join(key) for key in _known_keys()]
    known += [f"arms.{arm}.{field}" for field in ArmSettings.model_fields]
    known += [name for name in Settings.model_fields if name not in known]
    given = (origin for key, origin in origins.items() if key[: len(place)] == place[: len(key)])
    where = ", ".join(dict.fromkeys(given))
    if where.startswith("--"):  # a flag stands for its key
        return describe({**item, "loc": [where]}, known)
    return f"{where}: {describe(item, known)}" if where else describe(item, known)
