"""Keeping malformed records for an operator to look at."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from adbandit.core.events import Record
from adbandit.core.forgetting import Forgotten
from adbandit.storage.rejects import set_aside

logger = logging.getLogger(__name__)
_VALUE_BYTES = 16 * 1024


def keep_rejects(path: Path, rejects: Sequence[tuple[Record, str]], forgotten: Forgotten) -> None:
    rejects = [
        (record, reason)
        for record, reason in rejects
        if record.time > forgotten.latest or not forgotten.named_in(_text(record))
    ]
    if not rejects:
        return
    first, reason = rejects[0]
    logger.warning(
        "%d malformed event(s) set aside in %s; the first, at offset %d of %s: %.200r",
        *(len(rejects), path, first.offset, first.partition, reason),
    )
    set_aside(path, (_line(record, reason) for record, reason in rejects))


def _line(record: Record, reason: str) -> bytes:
    return json.dumps(record._asdict() | {"value": _text(record), "reason": reason[:1000]}).encode()


def _text(record: Record) -> str:
    return record.value[:_VALUE_BYTES].decode(errors="backslashreplace")
