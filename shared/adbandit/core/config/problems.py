"""Turning pydantic's errors about settings, world files and agents into messages for the user."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ValidationError

_SECRET = re.compile(r"api.?key|password|\b(log|registry)\b|://", re.IGNORECASE)


def explain(error: ValidationError, known: Collection[str]) -> str:
    return "; ".join(describe(item, known) for item in error.errors())


def describe(item: Mapping[str, Any], known: Collection[str]) -> str:
    """One of pydantic's errors, with its key and value. `known` keys are dotted."""
    key = ".".join(str(part) for part in item["loc"] if part != "[key]")
    if item["type"] == "extra_forbidden":
        misplaced = [name for name in known if name.split(".")[-1] == item["loc"][-1]]
        return f"unknown key {key}{hint(misplaced[0] if misplaced else key, known)}"
    message: str = item["msg"].removeprefix("Value error, ")
    if item["type"] in ("model_type", "dict_type"):
        message = f"should be a table, as in [{'arms.NAME' if key.startswith('arms') else key}]"
    elif key.startswith("arms.") and item["type"] == "string_pattern_mismatch":
        message = "an arm's name is a letter or digit, then up to 63 of those or of _ . : -"
    value = item["input"]
    if not isinstance(value, dict | list) and not is_secret(f"{key} {value}"):
        message += f" (got {value if isinstance(value, int | float) else str(value)!r})"
    return f"{key}: {message}" if key else message


def hint(name: str, known: Collection[str], likeness: float = 0.75) -> str:
    spelt = {other.lower(): other for other in known}
    close = difflib.get_close_matches(name.lower(), spelt, 1, likeness)
    return f" (did you mean {spelt[close[0]]}?)" if close else ""


def is_secret(text: str) -> bool:
    """Whether a setting, as it was typed, may hold a credential, which no message must repeat."""
    return bool(_SECRET.search(text))
