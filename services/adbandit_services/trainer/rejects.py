"""Keeping malformed records for an operator to look at."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from adbandit.events import Record

logger = logging.getLogger(__name__)
_FILE_BYTES = 16 * 2**20
_VALUE_BYTES = 16 * 1024


def set_aside(path: Path, rejects: Sequence[tuple[Record, str]]) -> None:
    """Append them as JSON Lines. A full file replaces the one before it, `NAME.old`."""
    first, reason = rejects[0]
    logger.warning(
        "%d malformed event(s) set aside in %s; the first, at offset %d of %s: %.200r",
        *(len(rejects), path, first.offset, first.partition, reason),
    )
    with suppress(OSError):  # they are counted and still in the log; training must go on
        if path.exists() and path.stat().st_size > _FILE_BYTES:
            path.replace(path.with_suffix(".old"))
        with path.open("a") as file:
            for record, reason in rejects:
                value = record.value[:_VALUE_BYTES].decode(errors="backslashreplace")
                line = record._asdict() | {"value": value, "reason": reason[:1000]}
                print(json.dumps(line), file=file)
