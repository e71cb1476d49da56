"""Where frequency caps are counted: in Redis, in an embedded file, or in memory."""

import logging
import math
from pathlib import Path
from typing import Any

import msgspec

from adbandit.core.config import Settings
from adbandit.core.errors import Unavailable
from adbandit.storage.sqlite import SqliteFile

logger = logging.getLogger(__name__)

_ANSWER_SECONDS = 0.25  # a request waits for it, and so do those behind that request
_SINCE = b"adbandit:caps:since"
_SWAP = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return false end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
redis.call('SET', KEYS[2], ARGV[4], 'NX')
return redis.call('GET', KEYS[2])
"""
_SCHEMA = (
    "CREATE TABLE caps (user BLOB PRIMARY KEY, expires REAL, value BLOB) WITHOUT ROWID",
    "CREATE INDEX expiry ON caps (expires)",
)
_EXPIRE = "DELETE FROM caps WHERE user IN (SELECT user FROM caps WHERE expires < ? LIMIT 4)"


def open_caps(settings: Settings) -> "RedisCaps | SqliteCaps":
    if settings.registry:
        return RedisCaps(settings.registry.get_secret_value())
    return SqliteCaps(settings.data_dir / "caps.db")


class RedisCaps:
    def __init__(self, url: str) -> None:
        from adbandit.storage.redis_connection import Primary

        self._primary = Primary(url, _ANSWER_SECONDS)
        self._since: bytes | None = None
        self.losses = 0
        """How often Redis was found to have lost the counts, as in a restart with no disk."""

    def get(self, user: bytes) -> bytes | None:
        value, since = self._call("mget", _key(user), _SINCE)
        self._check(since)
        return None if value is None else bytes(value)

    def swap(self, user: bytes, old: bytes | None, new: bytes, now: float, seconds: float) -> bool:
        lifetime = math.ceil(1000 * seconds)
        since = self._call("eval", _SWAP, 2, _key(user), _SINCE, old or b"", new, lifetime, now)
        if since:
            self._check(since)
        return bool(since)

    def drop(self, user: bytes) -> None:
        self._call("delete", _key(user))

    def close(self) -> None:
        self._primary.close()

    def _check(self, since: bytes | None) -> None:
        """`since` is when the first of the present counts was stored."""
        if self._since and since != self._since:
            self.losses += 1
            logger.error("Redis has lost the frequency caps' counts; they start again from zero")
        self._since = since

    def _call(self, command: str, *args: object) -> Any:
        import redis

        try:
            return getattr(self._primary.quick, command)(*args)
        except redis.RedisError as error:
            self._primary.reconnect()
            raise Unavailable(f"cannot use {self._primary.name}: {error}") from None


def _key(user: bytes) -> bytes:
    return b"adbandit:caps:" + user.hex().encode()


class SqliteCaps:
    losses = 0

    def __init__(self, path: Path) -> None:
        self._database = SqliteFile(path, 1, _SCHEMA, durable=False)

    def get(self, user: bytes) -> bytes | None:
        with self._database.transaction() as db:
            return _value(db, user)

    def swap(self, user: bytes, old: bytes | None, new: bytes, now: float, seconds: float) -> bool:
        with self._database.transaction(write=True) as db:
            if _value(db, user) != old:
                return False
            db.execute("REPLACE INTO caps VALUES (?, ?, ?)", (user, now + seconds, new))
            db.execute(_EXPIRE, (now,))
            return True

    def drop(self, user: bytes) -> None:
        with self._database.transaction(write=True) as db:
            db.execute("DELETE FROM caps WHERE user = ?", (user,))

    def close(self) -> None:
        self._database.close()


def _value(db: Any, user: bytes) -> bytes | None:
    found = db.execute("SELECT value FROM caps WHERE user = ?", (user,)).fetchone()
    return None if found is None else bytes(found[0])


class MemoryCaps:
    def __init__(self) -> None:
        self._users: dict[bytes, tuple[float, bytes]] = {}
        """For each: when its value expires, and that value."""
        self._sweep_at = 1000

    def get(self, user: bytes) -> bytes | None:
        return self._users[user][1] if user in self._users else None

    def swap(self, user: bytes, old: bytes | None, new: bytes, now: float, seconds: float) -> bool:
        self._users[user] = now + seconds, new
        if len(self._users) > self._sweep_at:
            self._users = {name: own for name, own in self._users.items() if own[0] >= now}
            self._sweep_at = 2 * len(self._users) + 1000
        return True

    def dump(self) -> bytes:
        return msgspec.msgpack.encode(self._users)

    def load(self, dumped: bytes) -> None:
        self._users = msgspec.msgpack.decode(dumped, type=dict[bytes, tuple[float, bytes]])
