"""Where events and models live: embedded in SQLite files, or on Kafka and Redis.

Opening a store never touches the network. A call that cannot be served now raises `Unavailable`.
"""

from adbandit.storage.catalog import Catalog, Version
from adbandit.storage.log import EventLog, Page, replay
from adbandit.storage.opening import open_log, open_registry
from adbandit.storage.publisher import Publisher
from adbandit.storage.registry import LeaseHeld, LeaseLost, ModelRegistry

__all__ = [
    "Catalog",
    "EventLog",
    "LeaseHeld",
    "LeaseLost",
    "ModelRegistry",
    "Page",
    "Publisher",
    "Version",
    "open_log",
    "open_registry",
    "replay",
]
