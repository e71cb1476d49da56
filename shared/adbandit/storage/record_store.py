"""The key-value interface under the model registry. SQLite and Redis implement it."""

from collections.abc import Mapping
from typing import Protocol, TypeAlias

Values: TypeAlias = Mapping[str, bytes | None]
"""Records by name. None stands for an absent one."""


class RecordStore(Protocol):
    """Named records for each arm, with an atomic compare-and-swap."""

    def get(self, arm: str, name: str) -> bytes | None: ...

    def swap(self, arm: str, expected: Values, changes: Values, ttl: float | None = None) -> bool:
        """Make all the changes if all of `expected` holds. They expire after `ttl` seconds."""

    def close(self) -> None: ...
