"""Reading a TOML file of settings or of a world."""

import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from adbandit.core.config.problems import is_secret
from adbandit.core.config.text import as_path, fold, read_text
from adbandit.core.errors import ConfigError

_VALUE_FAULTS = ("Invalid value", "Expected newline")
_VALUE_RULES = '; values are written as in "text", "10m", 0.5 and true'


def read_toml(path: Path, known: Collection[str]) -> dict[str, Any]:
    """Keys that fold to one of the `known` names are respelt; others stay as they were typed."""
    try:
        if as_path(path).is_fifo():  # each worker reads it, and only one would get anything
            raise ConfigError(f"{path} is a pipe; write the settings to a file")
        text = read_text(as_path(path))
        return _respell(tomllib.loads(text), known, path)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}{_quote(text, str(error))}") from None


def _quote(text: str, cause: str) -> str:
    """The faulty line, with what cannot be seen spelt out."""
    number = re.search(r"at line (\d+)", cause)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    shown = "" if is_secret(line) else f" in {line[:80]!a}"
    return shown + (_VALUE_RULES if cause.startswith(_VALUE_FAULTS) else "")


def _respell(
    table: dict[str, Any], known: Collection[str], path: Path, within: str = ""
) -> dict[str, Any]:
    spelt: dict[str, Any] = {}
    for typed, value in table.items():
        # An arm's name is the user's own, and requests spell it exactly.
        key = fold(typed) if fold(typed) in known and within != "arms." else typed.strip()
        if key in spelt:
            raise ConfigError(f"{path}: {within}{key} is given twice, once as {typed!r}")
        inner = isinstance(value, dict)
        spelt[key] = _respell(value, known, path, f"{within}{key}.") if inner else value
    return spelt
