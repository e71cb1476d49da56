"""Keeping events that cannot be used, for an operator to look at."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from adbandit.storage.locks import wait_for_lock

TOO_LARGE, MALFORMED = "too-large.jsonl", "malformed.jsonl"
_FILE_BYTES = 16 * 2**20
_LOCK_SECONDS = 10


def set_aside(path: Path, lines: Iterable[bytes]) -> None:
    """Append them as JSON Lines. A full file replaces the one before it, `NAME.old`."""
    with suppress(OSError):  # they are counted all the same, and the work must go on
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size > _FILE_BYTES:
            path.replace(path.with_suffix(".old"))
        with wait_for_lock(path, _LOCK_SECONDS) as file:
            file.write(b"".join(line + b"\n" for line in lines))


def drop_lines(path: Path, unwanted: Callable[[bytes], bool]) -> None:
    """From the file, and from the one before it."""
    for own in filter(Path.exists, (path, path.with_suffix(".old"))):
        with wait_for_lock(own, _LOCK_SECONDS) as file:
            lines = own.read_bytes().splitlines(keepends=True)
            if len(kept := [line for line in lines if not unwanted(line)]) < len(lines):
                file.truncate(0)
                file.write(b"".join(kept))
