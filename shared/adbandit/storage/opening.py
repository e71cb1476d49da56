"""Opening the stores that the settings name. Kafka's and Redis's clients are imported on demand."""

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError
from adbandit.storage.erasures import ScreenedLog, read_forgotten
from adbandit.storage.log import EventLog
from adbandit.storage.registry import ModelRegistry
from adbandit.storage.sqlite_log import SqliteLog
from adbandit.storage.sqlite_records import SqliteRecords

_EVENTS, _MODELS, OUTBOX = "events.db", "models.db", "outbox.db"


def open_embedded_log(settings: Settings) -> SqliteLog:
    storage = settings.storage
    return SqliteLog(settings.data_dir / _EVENTS, storage.retention, storage.log_bytes)


def open_log(settings: Settings) -> EventLog:
    if settings.log is None:
        return open_embedded_log(settings)
    from adbandit.storage.kafka_log import KafkaLog

    return KafkaLog(settings)


def open_existing_log(settings: Settings) -> EventLog:
    """For a reader, to whom a mistyped name must not look like an empty log.

    It fails if it cannot learn who is forgotten.
    """
    forgotten = read_forgotten(settings)
    if settings.log is not None:
        from adbandit.storage.kafka_log import KafkaLog

        return ScreenedLog(KafkaLog(settings, create=False), forgotten)
    if not (settings.data_dir / _EVENTS).exists():
        raise AdbanditError(f"there is no event log in {settings.data_dir}; check --data-dir")
    return ScreenedLog(open_log(settings), forgotten)


def has_registry(settings: Settings) -> bool:
    """For a reader, as opening the embedded one would create it."""
    return settings.registry is not None or (settings.data_dir / _MODELS).exists()


def open_registry(settings: Settings) -> ModelRegistry:
    if settings.registry is None:
        return _on_disk(settings)
    from adbandit.storage.redis_records import RedisRecords

    store = RedisRecords(settings.registry.get_secret_value())
    return ModelRegistry(store, settings.storage.versions, settings.arms)


def open_local_copy(settings: Settings) -> ModelRegistry | None:
    """This machine's copy of what Redis holds. The embedded registry needs none."""
    return None if settings.registry is None else _on_disk(settings)


def open_models_on_disk(settings: Settings) -> ModelRegistry | None:
    """The embedded registry or the copy of Redis, if this machine has either."""
    return _on_disk(settings) if (settings.data_dir / _MODELS).exists() else None


def scrub_models(settings: Settings) -> None:
    """Rid this machine's file of models of the checkpoints that have been replaced."""
    if (path := settings.data_dir / _MODELS).exists():
        SqliteRecords(path).scrub()


def _on_disk(settings: Settings) -> ModelRegistry:
    return ModelRegistry(SqliteRecords(settings.data_dir / _MODELS), settings.storage.versions)
