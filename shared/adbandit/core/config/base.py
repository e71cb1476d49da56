"""The base class of every section of the settings, and field types such as `Duration`."""

import re
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from adbandit.core.config.text import as_path, fold

_UNITS = {
    "ms": 0.001,
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}
_PART = rf"\s*(\d*\.?\d+)\s*({'|'.join(_UNITS)})(?![a-z])"
_VERBATIM = ("password", "key_password", "salt")


def parse_duration(value: object) -> object:
    """Seconds from "250ms", "10m" or "1h30m"; a bare number is seconds already."""
    if not isinstance(value, str):
        return value
    if re.fullmatch(f"(?:{_PART})+", text := value.strip().lower()):
        return sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, text))
    try:
        return float(text)
    except ValueError:
        raise ValueError('should be a duration such as "500ms", "30s", "10m" or "1h"') from None


def _split(value: object) -> object:
    """An environment variable gives a list as `a,b` or `["a", "b"]`. A lone item is a list too."""
    if isinstance(value, int):
        return [value]
    if not isinstance(value, str):
        return value
    items = re.sub(r"^\s*\[(.*)\]\s*$", r"\1", value).split(",")
    return [item.strip(" \"'") for item in items if item.strip()]


Duration = Annotated[float, Field(gt=0), BeforeValidator(parse_duration)]
Share = Annotated[float, Field(ge=0, le=1)]
Listed = BeforeValidator(_split)


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: object, info: ValidationInfo) -> object:
        """Forgive stray spaces and a keyword's letter case."""
        kinds = _alternatives(cls.model_fields[str(info.field_name)].annotation)
        if isinstance(value, bool) and bool not in kinds:
            raise ValueError("takes no true or false")  # pydantic would read true as 1
        if isinstance(value, list | tuple):
            return [item.strip() if isinstance(item, str) else item for item in value]
        if isinstance(value, str | Path) and Path in kinds:
            return as_path(value)
        if not isinstance(value, str) or info.field_name in _VERBATIM:
            return value
        keywords = {fold(word): word for word in kinds if isinstance(word, str)}
        return keywords.get(fold(value), value.strip())


def _alternatives(annotation: Any) -> list[Any]:
    """The types and the keywords that an annotation allows."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _alternatives(inner[0])
    if origin in (Literal, Union, UnionType):
        return [one for part in inner for one in _alternatives(part)]
    return [annotation]
