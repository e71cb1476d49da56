"""A SQLite file with a format version, shared by threads and processes."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from adbandit.core.errors import FormatError, Unavailable
from adbandit.storage.locks import lock_folder, wait_for_lock

_BUSY_SECONDS = 20
_BRIEFLY_MS = 50
_PRAGMAS = ("journal_mode = WAL", f"journal_size_limit = {16 * 2**20}")


class SqliteFile:
    """Connects at first use, so that a full disk stops the work in hand and not the process."""

    def __init__(
        self,
        path: Path,
        format: int,
        schema: Sequence[str],
        pragmas: Sequence[str] = (),
        durable: bool = True,
    ) -> None:
        """Unless it is `durable`, a commit does not wait for the disk; a power cut may undo it."""
        self.path, self._turn = path, path.with_name(f"{path.name}-lock")
        self._format = format
        self._schema = schema
        self._pragmas = (*pragmas, *_PRAGMAS, f"synchronous = {'FULL' if durable else 'NORMAL'}")
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """A write is on the disk when the block ends."""
        with (
            self._lock,
            ExitStack() as stack,
            self._translating_errors(),
            self._connected(write, stack) as connection,
        ):
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if write:
                # A commit may checkpoint after it has given up SQLite's own lock. Before 3.51.3,
                # a write beside that can lose commits (the WAL-reset bug).
                stack.enter_context(wait_for_lock(self._turn, _BUSY_SECONDS))
            yield connection

    def scrub(self, rebuild: bool) -> None:
        """Empty the WAL of old pages. To `rebuild` also clears the file of what was deleted."""
        with self._translating_errors(), closing(self._connect()) as connection:
            # A writer may have SQLite's lock and wait for the turn, so this one gives way soon.
            connection.execute(f"PRAGMA busy_timeout = {_BRIEFLY_MS}")
            for statement in ["VACUUM"] * rebuild + ["PRAGMA wal_checkpoint(TRUNCATE)"]:
                deadline = time.monotonic() + _BUSY_SECONDS
                while not self._ran_alone(connection, statement):
                    if time.monotonic() > deadline:
                        raise TimeoutError("another process keeps it busy")
                    time.sleep(_BRIEFLY_MS / 1000)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise Unavailable(f"cannot use {self.path}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise FormatError(f"{self.path} is damaged: {error}") from None

    def _ran_alone(self, connection: sqlite3.Connection, statement: str) -> bool:
        with wait_for_lock(self._turn, _BUSY_SECONDS):
            try:
                return not any(busy for busy, *_ in connection.execute(statement))
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    return False
                raise

    def _connected(self, write: bool, stack: ExitStack) -> sqlite3.Connection:
        try:
            self._connection = self._connection or self._connect()
        except sqlite3.OperationalError:
            if write or not self.path.exists():
                raise
            # A full disk has no room for the index that connections share. One alone needs none.
            return stack.enter_context(closing(self._connect(alone=True)))
        return self._connection

    def _connect(self, alone: bool = False) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite does not wait for a rival while it switches a new file to WAL.
        with lock_folder(self.path.parent), ExitStack() as on_failure:
            connection = sqlite3.connect(
                self.path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            on_failure.callback(connection.close)
            if alone:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._prepare(connection)
            on_failure.pop_all()
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > self._format:
            raise FormatError(
                f"{self.path} has format {found}; this release reads up to {self._format}"
            )
        for pragma in self._pragmas:
            connection.execute(f"PRAGMA {pragma}")
        if found == 0:
            statements = ["BEGIN", *self._schema, f"PRAGMA user_version = {self._format}", "COMMIT"]
            connection.executescript(";".join(statements))
