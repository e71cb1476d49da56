"""Tolerant reading of names, paths and text encodings, for settings and click files."""

import os
from pathlib import Path

from charset_normalizer import from_bytes

_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def fold(name: str) -> str:
    """Names that differ only in case, spaces or hyphens are one name."""
    return "_".join(name.casefold().replace("-", " ").split())


def as_path(typed: str | Path) -> Path:
    return Path(os.path.expanduser(str(typed).strip()))  # noqa: PTH111 (that one can raise)


def is_wide(data: bytes) -> bool:
    """UTF-16 and UTF-32 are full of zero bytes, where other text may have a stray one."""
    marked = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return marked or data.count(0) > max(1, len(data) / 50)


def encoding_of(data: bytes) -> str | None:
    """The first of UTF-8 and Windows-1252 that can read it; UTF-16 or UTF-32 if it is wide."""
    names = _WIDE if is_wide(data) else _NARROW
    found = from_bytes(data or b" ", cp_isolation=names, threshold=100, preemptive_behaviour=False)
    fitting = [name for match in found for name in match.could_be_from_charset]
    return next(iter(fitting if names is _WIDE else sorted(fitting, key=names.index)), None)


def read_text(path: Path) -> str:
    """With or without a byte-order mark, and with any line end."""
    return path.read_text(encoding_of(path.read_bytes()) or "latin-1").lstrip("\ufeff")
