"""The registry's records in Redis, under the keys `adbandit:{ARM}:NAME`."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast
from urllib.parse import urlsplit

import redis

from adbandit.errors import ConfigError, Unavailable
from adbandit.stores.shelf import Values

# ARGV: the number of expected keys, a lifetime in ms (0: for ever), then a flag (1: present)
# and a value for each key. Redis refuses a script for lack of memory only at its first write,
# so setting comes before deleting: a full Redis then changes nothing.
_SWAP = """
local expected, ttl = tonumber(ARGV[1]), tonumber(ARGV[2])
local function value(i) return ARGV[2 * i + 1] == '1' and ARGV[2 * i + 2] end
for i = 1, expected do
  if redis.call('GET', KEYS[i]) ~= value(i) then return 0 end
end
for i = expected + 1, #KEYS do
  if value(i) then
    redis.call('SET', KEYS[i], value(i))
    if ttl > 0 then redis.call('PEXPIRE', KEYS[i], ttl) end
  end
end
for i = expected + 1, #KEYS do
  if not value(i) then redis.call('DEL', KEYS[i]) end
end
return 1
"""
_BAD_URL = (
    "registry: should be redis://[USER:PASSWORD@]HOST:PORT/DB with redis-py's options after a ?; "
    "percent-encode any of @ : / ? # in the password"
)


class RedisShelf:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self._where = f"Redis at {parts.hostname}:{parts.port or 6379}"
            self._redis = redis.Redis.from_url(url, socket_connect_timeout=1, socket_timeout=10)
            # Builds a connection without opening it, which rejects unknown options now.
            pool = self._redis.connection_pool
            pool.connection_class(**pool.connection_kwargs)
        except (ValueError, TypeError, redis.RedisError):
            raise ConfigError(_BAD_URL) from None  # their messages may quote the password
        if not parts.hostname or parts.fragment or not re.fullmatch(r"/?\d*", parts.path):
            raise ConfigError(_BAD_URL)

    def get(self, arm: str, name: str) -> bytes | None:
        with self._talking():
            return cast(bytes | None, self._redis.get(_key(arm, name)))

    def swap(self, arm: str, expected: Values, changes: Values, ttl: float | None = None) -> bool:
        records = [*expected.items(), *changes.items()]
        keys = [_key(arm, name) for name, _ in records]
        values = [part for _, v in records for part in (int(v is not None), v or b"")]
        lifetime = math.ceil(1000 * (ttl or 0))
        with self._talking():
            return bool(
                self._redis.execute_command(  # type: ignore[no-untyped-call]
                    "EVAL", _SWAP, len(keys), *keys, len(expected), lifetime, *values
                )
            )

    def close(self) -> None:
        self._redis.close()

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            raise Unavailable(f"cannot use {self._where}: {error}") from None


def _key(arm: str, name: str) -> str:
    return f"adbandit:{{{arm}}}:{name}"
