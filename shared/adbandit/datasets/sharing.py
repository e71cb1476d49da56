"""Passing rows and findings between the workers that read one log together."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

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
    """As `all_to_all`, for values that may also be Arrow tables."""
    own = process_group.rank
    sent = [None if rank == own else _packed(value) for rank, value in enumerate(values)]
    found = enumerate(process_group.all_to_all(sent))
    return [values[own] if rank == own else _unpacked(value) for rank, value in found]


def handed(process_group: ProcessGroup, path: Path | None, rank: int, copy: Path) -> Path | None:
    """One worker has a file at `path`. Returns where the worker of this `rank` now has it."""
    wanted = process_group.rank == rank
    data = path.read_bytes() if path and not wanted else None
    sent = process_group.all_to_all(
        [data if to == rank else None for to in range(process_group.size)]
    )
    for found in filter(None, sent):
        copy.write_bytes(found)
    return (path or copy) if wanted else None


def _packed(value: Any) -> tuple[bool, Any]:
    if not isinstance(value, pa.Table):
        return False, value
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), value.schema) as stream:
        stream.write(value)
    return True, memoryview(sink.getvalue())


def _unpacked(packed: Sequence[Any] | None) -> Any:
    is_table, value = packed or (False, None)
    return pa.ipc.open_stream(value).read_all() if is_table else value
