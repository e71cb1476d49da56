"""Text as people save and type it, in settings and in click files alike."""

import codecs
import io
import json
import os
from pathlib import Path
from typing import IO


def fold(name: str) -> str:
    """Names that differ only in case, spaces or hyphens are one name."""
    return "_".join(name.casefold().replace("-", " ").split())


def as_path(typed: str | Path) -> Path:
    return Path(os.path.expanduser(str(typed).strip()))  # noqa: PTH111 (that one can raise)


def as_text(data: IO[bytes]) -> IO[str]:
    """UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark, and any line end."""
    head = data.read(8)
    data.seek(0)
    return io.TextIOWrapper(data, json.detect_encoding(head), "adbandit.cp1252")


def _windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# The first byte that is not UTF-8 can lie gigabytes in, so no sample could choose the encoding.
codecs.register_error("adbandit.cp1252", _windows_1252)
