"""Reading settings from a file, the environment and flags; later ones win."""

import difflib
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from adbandit.config.arm import ArmSettings
from adbandit.config.settings import Settings
from adbandit.errors import ConfigError

PREFIX = "ADBANDIT_"
_FILE_VARIABLE = "ADBANDIT_CONFIG"


def load_settings(
    path: Path | None = None, environ: Mapping[str, str] = os.environ, **flags: object
) -> Settings:
    """`flags` are top-level keys from the command line; None means not given."""
    if path is None and environ.get(_FILE_VARIABLE):
        path = Path(environ[_FILE_VARIABLE])
    values = read_toml(path) if path else {}
    for variable, value in sorted(environ.items()):
        # Compose passes an unset variable on as an empty one.
        if variable.startswith(PREFIX) and variable != _FILE_VARIABLE and value:
            _put(values, _key_of(variable, values), value)
    return make_settings(values | {key: flag for key, flag in flags.items() if flag is not None})


def make_settings(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise ConfigError("; ".join(_explain(item) for item in error.errors())) from None


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file, also as Windows editors save it."""
    try:
        data = path.read_bytes()
        wide = data[:2] in (b"\xff\xfe", b"\xfe\xff")
        return tomllib.loads(data.decode("utf-16" if wide else "utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def _known_keys() -> list[tuple[str, ...]]:
    keys: list[tuple[str, ...]] = []
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys += [(name, inner) for inner in type(field.default).model_fields]
        elif name != "arms":
            keys.append((name,))
    return keys


def _flat(name: str) -> str:
    return name.lower().replace("__", "_").translate(str.maketrans("-.:", "___"))


def _key_of(variable: str, values: Mapping[str, Any]) -> tuple[str, ...]:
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
    raise ConfigError(f"unknown variable {variable}{_hint(variable, variables, 0.85)}")


def _put(values: dict[str, Any], key: Sequence[str], value: str) -> None:
    for section in key[:-1]:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise ConfigError(f"{section}: should be a table, as in [{section}]")
    values[key[-1]] = value


def _explain(item: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in item["loc"])
    if item["type"] != "extra_forbidden":
        message = item["msg"].removeprefix("Value error, ")
        return f"{key}: {message}" if key else str(message)
    arm = item["loc"][1] if item["loc"][0] == "arms" else "default"
    known = [".".join(parts) for parts in _known_keys()]
    known += [f"arms.{arm}.{field}" for field in ArmSettings.model_fields]
    misplaced = [name for name in known if name.split(".")[-1] == item["loc"][-1]]
    hint = f" (did you mean {misplaced[0]}?)" if misplaced else _hint(key, known, 0.8)
    return f"unknown key {key}{hint}"


def _hint(name: str, known: Sequence[str], likeness: float) -> str:
    close = difflib.get_close_matches(name.lower(), [k.lower() for k in known], 1, likeness)
    return "".join(f" (did you mean {k}?)" for k in known if k.lower() in close)
