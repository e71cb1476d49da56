"""Passing rows and findings between the workers that read one log together."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from adbandit.core.process_group import ProcessGroup
from adbandit.datasets.source import FileError


def findings(process_group: ProcessGroup, work: Callable[[], Any]) -> Iterator[Any]:
    """Each rank does its `work`, and all get the results, in order of rank and without any None.

    A `FileError` is raised on all in its turn, so they report the fault that one reader would.
    """
    results: list[tuple[Any, str | None]]
    if process_group.size == 1:
        results = [(work(), None)]
    else:
        try:
            own: tuple[Any, str | None] = _packed(work()), None
        except FileError as error:
            own = None, str(error)
        results = [(_unpacked(one), fault) for one, fault in process_group.all_gather(own)]
    for result, fault in results:
        if fault:
            raise FileError(fault)
        if result is not None:
            yield result


def exchanged(process_group: ProcessGroup, values: Sequence[Any]) -> list[Any]:
    """As `all_to_all`, for values that may also be Arrow tables, or lists of those."""
    own = process_group.rank
    sent = [None if rank == own else _packed(value) for rank, value in enumerate(values)]
    found = enumerate(process_group.all_to_all(sent))
    return [values[own] if rank == own else _unpacked(value) for rank, value in found]


def handed(process_group: ProcessGroup, path: Path | None, rank: int, copy: Path) -> Path | None:
    """One worker has a file at `path`. Returns where the worker of this `rank` now has it.

    On the same disk it gets a link. A path is in a temporary folder, so no other disk has it.
    """
    wanted = process_group.rank == rank
    (name,) = filter(None, process_group.all_gather(path and os.fsencode(path)))
    if wanted and not path:
        with suppress(OSError):
            os.link(name, copy)
    if process_group.all_gather(bool(path) or copy.exists())[rank]:
        return (path or copy) if wanted else None
    data = path.read_bytes() if path else None
    sent = [data if to == rank else None for to in range(process_group.size)]
    for found in filter(None, exchanged(process_group, sent)):
        copy.write_bytes(found)
    return copy if wanted else None


def _packed(value: Any) -> tuple[str, Any]:
    """Large values go as arrays, which a message does not copy."""
    if isinstance(value, bytes):
        return "bytes", np.frombuffer(value, np.uint8)
    if isinstance(value, list) and value and isinstance(value[0], pa.Table):
        return "tables", list(map(_packed, value))
    if not isinstance(value, pa.Table):
        return "plain", value
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), value.schema) as stream:
        stream.write(value)
    return "table", np.frombuffer(sink.getvalue(), np.uint8)


def _unpacked(packed: Sequence[Any] | None) -> Any:
    match packed:
        case "bytes", data:
            return data.tobytes()
        case "tables", tables:
            return list(map(_unpacked, tables))
        case "table", data:
            return pa.ipc.open_stream(pa.py_buffer(data)).read_all()
        case "plain", value:
            return value
    return None
