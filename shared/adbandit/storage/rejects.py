"""Keeping events that cannot be used, for an operator to look at."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_FILE_BYTES = 16 * 2**20


def set_aside(path: Path, lines: Iterable[bytes]) -> None:
    """Append them as JSON Lines. A full file replaces the one before it, `NAME.old`."""
    with suppress(OSError):  # they are counted all the same, and the work must go on
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size > _FILE_BYTES:
            path.replace(path.with_suffix(".old"))
        with path.open("ab") as file:
            file.writelines(line + b"\n" for line in lines)
