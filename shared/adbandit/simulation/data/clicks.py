"""The keys that tell a world how to read a click file. They mean what `train`'s flags mean."""

import re
from pathlib import Path

from pydantic import Field, PositiveInt

from adbandit.core.arrays import Floats
from adbandit.datasets.log import ClickLog
from adbandit.datasets.options import FileKeys, FileOptions
from adbandit.datasets.source import FileError
from adbandit.simulation.world import WorldSpec


class ClickFileSpec(FileKeys, WorldSpec):
    data: Path = Field(description="The click file.")

    @property
    def options(self) -> FileOptions:
        return FileOptions(**self.model_dump(include={*FileKeys.model_fields, "negative_rate"}))


class TruthSpec(ClickFileSpec):
    """For a world whose truth is fitted to the file."""

    negative_rate: float = Field(
        default=1.0, gt=0, le=1, description="The share of non-clicks that the file kept."
    )
    rows: PositiveInt = Field(default=1_000_000, description="Only the first are used.")

    def calibrated(self, fitted: Floats) -> Floats:
        """Dropping non-clicks has multiplied the odds by 1 / `negative_rate`."""
        if self.negative_rate == 1:
            return fitted
        return fitted / (fitted + (1 - fitted) / self.negative_rate)


def open_clicks(data: Path, options: FileOptions) -> ClickLog:
    """Every run opens the file, so its warnings are left for the command to give once."""
    try:
        log = ClickLog([data], options)
    except FileError as error:
        raise FileError(with_keys(str(error))) from None
    if log.rows != log.length:
        raise FileError(f"{data} has rows of counts, and a world needs a row for each impression")
    return log


def with_keys(message: str) -> str:
    """The readers' messages name `train`'s flags, which are keys here."""
    message = re.sub(r"(?<=add )--(ignore) |--(decimal) (?=[.,])", r"--set \1\2=", message)
    for key in FileKeys.model_fields:
        message = re.sub(rf"--{key.replace('_', '-')}\b", f"--set {key}=...", message)
    return message
