"""The keys that tell a world how to read a click file. They mean what `train`'s flags mean."""

import re
from pathlib import Path

from pydantic import Field

from adbandit.files.log import ClickLog
from adbandit.files.options import FileKeys, FileOptions
from adbandit.files.source import FileError
from adbandit.simulation.world import WorldSpec


class ClickFileSpec(FileKeys, WorldSpec):
    data: Path = Field(description="The click file.")

    @property
    def options(self) -> FileOptions:
        return FileOptions(**self.model_dump(include=set(FileKeys.model_fields)))


def open_log(data: Path, options: FileOptions) -> ClickLog:
    """Every run opens the file, so its warnings are left for the command to give once."""
    try:
        return ClickLog([data], options)
    except FileError as error:
        raise FileError(with_keys(str(error))) from None


def with_keys(message: str) -> str:
    """The readers' messages name `train`'s flags, which are keys here."""
    message = re.sub(r"(?<=add )--(ignore) |--(decimal) (?=[.,])", r"--set \1\2=", message)
    for key in FileKeys.model_fields:
        message = re.sub(rf"--{key.replace('_', '-')}\b", f"--set {key}=...", message)
    return message
