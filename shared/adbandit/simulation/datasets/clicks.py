"""The keys that tell a world how to read a click file. They mean what `train`'s flags mean."""

import logging
import re
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from adbandit.config.base import Listed
from adbandit.files.log import ClickLog
from adbandit.files.options import FileOptions
from adbandit.files.source import FileError
from adbandit.simulation.world import WorldSpec

Names = Annotated[tuple[str, ...], Listed]


class ClickFileSpec(WorldSpec):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a column may be given by its number

    data: Path = Field(description="The click file.")
    format: str | None = None
    columns: Names = ()
    decimal: str | None = None
    label: str | None = None
    click_value: str | None = None
    ad_id: str | None = None
    position: str | None = None
    propensity: str | None = None
    ad_features: Names = ()
    ads: Path | None = Field(default=None, description="A file of ad features, joined by id.")
    categorical: Names = ()
    ignore: Names = ()

    @property
    def options(self) -> FileOptions:
        keys = set(ClickFileSpec.model_fields) - set(WorldSpec.model_fields) - {"data"}
        return FileOptions(**self.model_dump(include=keys))


def open_log(data: Path, options: FileOptions) -> ClickLog:
    try:
        log = ClickLog([data], options)
    except FileError as error:
        raise FileError(_with_keys(str(error))) from None
    for warning in log.warnings:
        logging.getLogger(__name__).warning(_with_keys(warning))
    return log


def _with_keys(message: str) -> str:
    """The readers' messages name `train`'s flags, which are keys here."""
    for key in ClickFileSpec.model_fields:
        message = re.sub(rf"--{key.replace('_', '-')}\b", f"--set {key}=...", message)
    return message
