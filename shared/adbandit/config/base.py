"""What every section of the settings is made of."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*"


def parse_duration(value: object) -> object:
    """Seconds from "250ms", "10m" or "1h30m"; a bare number is seconds already."""
    if not isinstance(value, str):
        return value
    if re.fullmatch(f"(?:{_PART})+", text := value.lower()):
        return sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, text))
    try:
        return float(text)
    except ValueError:
        raise ValueError('should be a duration such as "500ms", "30s", "10m" or "1h"') from None


def _split(value: object) -> object:
    """An environment variable gives a list as `a,b` or `["a", "b"]`."""
    if not isinstance(value, str):
        return value
    return [item.strip(" \"'") for item in value.strip(" []").split(",") if item.strip()]


Duration = Annotated[float, Field(gt=0), BeforeValidator(parse_duration)]
Share = Annotated[float, Field(ge=0, le=1)]
Listed = BeforeValidator(_split)


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )
