"""Where a command writes a file."""

import gzip
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from adbandit.core.errors import AdbanditError


@contextmanager
def output(out: Path | None, usual_name: str) -> Iterator[BinaryIO]:
    """A file appears whole or not at all."""
    if out is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if not out.parent.is_dir():
        raise AdbanditError(f"cannot write {out}: there is no folder {out.parent}")
    if out.is_dir():
        raise AdbanditError(f"{out} is a folder; give --out a file, such as {out / usual_name}")
    direct = out.is_symlink() or (out.exists() and not out.is_file())  # such as /dev/stdout
    path = out if direct else out.with_name(f".{out.name}.partial")
    try:
        with gzip.open(path, "wb") if out.suffix.lower() == ".gz" else path.open("wb") as file:
            yield cast(BinaryIO, file)
        if not direct:
            path.replace(out)
    finally:
        if not direct:
            path.unlink(missing_ok=True)
