"""Connections and transactions. What differs between the two databases is here and in `bulk`."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    QueuePool,
    StaticPool,
    bindparam,
    create_engine,
    exc,
    make_url,
    select,
)

from adbandit.campaigns.store import tables
from adbandit.campaigns.store.location import allows_campaigns, embedded_path
from adbandit.campaigns.tokens import new_secret
from adbandit.core.config import Settings
from adbandit.core.config.service import NO_DATABASE
from adbandit.core.errors import ConfigError, FormatError, Unavailable
from adbandit.storage.locks import lock_folder, wait_for_lock

SECRET, CHANGES, CATALOGUE, POSTING, BILLER, PACER, PLAN = _STATES = (
    *("secret", "changes", "catalogue", "posting"),
    *("biller", "pacer", "plan"),
)
"""The rows of `tables.state`."""

_PATIENCE_SECONDS = 20
_POSTGRESQL = {
    "application_name": "adbandit",
    "client_encoding": "utf8",
    "connect_timeout": "3",
    # Without these, a connection to a host that has vanished would wait for hours.
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
}
# A frozen process must not keep its locks. Set in the transaction, these pass through a pooler.
_TIMEOUTS = f"""SELECT set_config('lock_timeout', '{_PATIENCE_SECONDS}s', true),
    set_config('idle_in_transaction_session_timeout', '{_PATIENCE_SECONDS}s', true)"""
_MIGRATION_LOCK = "SELECT pg_advisory_xact_lock(27409215)"
_ALEMBIC = threading.Lock()  # it keeps the running migration in a global
_GET = select(*tables.state.c["stamp", "value"]).where(tables.state.c.name == bindparam("row"))
_LOCK = _GET.with_for_update()  # SQLite leaves that out, and has one writer at a time anyway
_NEWER = _GET.where(tables.state.c.stamp != bindparam("known"))
_SET = tables.state.update().where(tables.state.c.name == bindparam("row"))


class Database:
    """It connects, and brings the tables up to date, at its first use. Threads may share it."""

    def __init__(self, engine: Engine, name: str, path: Path | None = None) -> None:
        self._engine, self.name, self._path = engine, name, path
        self._sqlite = engine.dialect.name == "sqlite"
        self._migrated, self._migrating = False, threading.Lock()

    @classmethod
    def open(cls, settings: Settings) -> Self:
        if not allows_campaigns(settings):
            raise ConfigError(NO_DATABASE)
        if settings.database is None:
            path = embedded_path(settings)
            engine = create_engine("sqlite://", creator=lambda: _connect(path), poolclass=QueuePool)
            return cls(engine, str(path), path)
        url = _parsed(settings.database.get_secret_value())
        engine = create_engine(
            url.set(drivername="postgresql+psycopg", query=_POSTGRESQL | dict(url.query)),
            connect_args={"prepare_threshold": None},  # a pooler may change the session
            isolation_level="READ COMMITTED",  # whoever has waited for a lock must see why
            pool_pre_ping=True,
            pool_timeout=5,
            hide_parameters=True,
        )
        host = f"{url.host or 'localhost'}:{url.port or 5432}"
        hosts = ",".join(url.normalized_query.get("host", [host]))
        return cls(engine, f"PostgreSQL at {hosts}")

    @classmethod
    def in_memory(cls, dumped: bytes | None = None) -> Self:
        """For one thread at a time."""
        connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        if dumped:
            connection.deserialize(dumped)
        engine = create_engine("sqlite://", creator=lambda: connection, poolclass=StaticPool)
        return cls(engine, "the campaigns' database")

    def exists(self) -> bool:
        """False for an embedded one that a transaction would create."""
        return self._path is None or self._path.exists()

    def dump(self) -> bytes:
        """Of one that is `in_memory`."""
        with self.transaction() as db:
            driver: Any = db.connection.driver_connection
            return bytes(driver.serialize())

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        """A write is durable when the block ends."""
        try:
            if not self._migrated:
                self._migrate()
            with self._begin(write) as db:
                yield db
        except (exc.DBAPIError, exc.TimeoutError, OSError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Unavailable(f"cannot use {self.name}: {cause}") from None

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _begin(self, write: bool) -> Iterator[Connection]:
        with ExitStack() as stack:
            if write and self._path:
                # Before 3.51.3, a write beside another's checkpoint can lose commits.
                turn = self._path.with_name(f"{self._path.name}-lock")
                stack.enter_context(wait_for_lock(turn, _PATIENCE_SECONDS))
            db = stack.enter_context(self._engine.begin())
            if self._sqlite:
                db.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif write:
                db.exec_driver_sql(_TIMEOUTS)
            yield db

    def _migrate(self) -> None:
        from alembic import command, config, util  # slow to import

        with self._migrating, self._begin(write=True) as db:
            if not self._sqlite:
                db.exec_driver_sql(_MIGRATION_LOCK)
            options = config.Config(attributes={"connection": db})
            options.set_main_option("script_location", "adbandit.campaigns.store:migrations")
            try:
                with _ALEMBIC:
                    command.upgrade(options, "head")
            except util.CommandError:
                raise FormatError(f"{self.name} was written by a newer release") from None
            known = set(db.scalars(select(tables.state.c.name)))
            for name in set(_STATES) - known:
                value = new_secret() if name == SECRET else b""
                db.execute(tables.state.insert(), {"name": name, "stamp": 0, "value": value})
        self._migrated = True


def get_state(db: Connection, name: str) -> tuple[float, bytes]:
    """Its stamp and its value."""
    return tuple(db.execute(_GET, {"row": name}).one())


def get_newer_state(db: Connection, name: str, stamp: float) -> tuple[float, bytes]:
    """No value if the row still has that stamp."""
    found = db.execute(_NEWER, {"row": name, "known": stamp}).one_or_none()
    return (found.stamp, found.value) if found else (stamp, b"")


def set_state(db: Connection, name: str, stamp: float, value: bytes = b"") -> None:
    db.execute(_SET, {"row": name, "stamp": stamp, "value": value})


def lock_state(db: Connection, name: str) -> tuple[float, bytes]:
    """As `get_state`, and no other writer gets the row until this transaction ends."""
    return tuple(db.execute(_LOCK, {"row": name}).one())


def _parsed(address: str) -> URL:
    # With a second @, part of the password would be taken for the host, and shown in messages.
    if address.count("@") <= 1:
        with suppress(exc.ArgumentError, ValueError):  # their messages may quote the password
            return make_url(address)
    raise ConfigError(
        "database: should be postgresql://USER:PASSWORD@HOST:PORT/NAME; "
        "percent-encode any of @ : / ? # in the password"
    )


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    # SQLite does not wait for a rival while it switches a new file to WAL.
    with lock_folder(path.parent):
        if not path.exists():
            path.touch(0o600)  # it holds the tokens' secret
        connection = sqlite3.connect(
            path, _PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    return connection
