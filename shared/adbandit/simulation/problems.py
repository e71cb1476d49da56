"""Validation errors of world files and agent settings, as one line."""

import difflib
from collections.abc import Collection

from pydantic import ValidationError


def explain(error: ValidationError, known: Collection[str]) -> str:
    problems = []
    for item in error.errors():
        key = ".".join(str(part) for part in item["loc"])
        message = item["msg"].removeprefix("Value error, ")
        if item["type"] == "extra_forbidden":
            problems.append(f"unknown key {key}{hint(key, known)}")
        else:
            problems.append(f"{key}: {message}" if key else message)
    return "; ".join(problems)


def hint(name: str, known: Collection[str]) -> str:
    return "".join(
        f" (did you mean {close}?)" for close in difflib.get_close_matches(name, known, 1)
    )
