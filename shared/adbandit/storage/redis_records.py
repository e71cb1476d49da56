"""The registry's records in Redis, under the keys `adbandit:{ARM}:NAME`.

A large value is split into parts, in the hash `KEY:parts`. Its own key then holds only their label.
"""

import logging
import math
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import redis

from adbandit.core.errors import StoreFull, Unavailable
from adbandit.storage.record_store import Values
from adbandit.storage.redis_connection import Primary

logger = logging.getLogger(__name__)
# Redis takes 512 MiB, but stands still for it, and drops a replica that falls 256 MiB behind.
_LARGEST_WHOLE = 64 * 2**20
_PART = 2**19  # half of the lowest limit that Redis can be given
_IN_PARTS = b"\0parts "
_STAGED_MS = 600_000
_REPLICATED = {"catalog", "last_version", "erasures"}
_REPLICA_MS = 1000
_CONNECTION_SECONDS = 10.0  # so that a reader does not stay with a primary that was cut off

# ARGV: the number of expected keys, a lifetime in ms (0: for ever), for each key a count (-1:
# absent; above 0: its parts are staged) and a value, and last whether all values are small. Redis
# refuses a script for lack of memory only at its first write. So a large write sets first, and
# changes nothing in a full Redis. A small one deletes first, so that a pin or a lease goes through.
_SWAP = """
local expected, ttl = tonumber(ARGV[1]), tonumber(ARGV[2])
local function parts(i) return tonumber(ARGV[2 * i + 1]) end
local function value(i) return parts(i) >= 0 and ARGV[2 * i + 2] end
local count = #KEYS / 3
local function stored(i) return KEYS[count + i] end
local function staged(i) return KEYS[2 * count + i] end
for i = 1, count do
  if i <= expected and redis.call('GET', KEYS[i]) ~= value(i) then return 0 end
  if parts(i) > 0 and (redis.call('HLEN', staged(i)) < parts(i)
      or not redis.call('HGET', staged(i), value(i) .. ' 0')) then
    return redis.error_reply('the parts of a large value were lost while it was written')
  end
end
if ARGV[#ARGV] == '1' then redis.call('DEL', stored(count)) end
for i = expected + 1, count do
  if value(i) then
    redis.call('SET', KEYS[i], value(i))
    if ttl > 0 then redis.call('PEXPIRE', KEYS[i], ttl) end
  end
end
for i = expected + 1, count do
  if not value(i) then redis.call('DEL', KEYS[i]) end
  if parts(i) > 0 then
    redis.call('RENAME', staged(i), stored(i))
    redis.call('PERSIST', stored(i))
  else
    redis.call('DEL', stored(i))
  end
end
return 1
"""


class RedisRecords:
    def __init__(self, url: str) -> None:
        self._primary = Primary(url)
        self._connected, self._checked = time.monotonic(), False

    def get(self, arm: str, name: str) -> bytes | None:
        key = _key(arm, name)
        with self._translating_errors():
            value = self._get(key)
            while value and value.startswith(_IN_PARTS):
                if (whole := self._gather(key, value)) is not None:
                    return whole
                value, before = self._get(key), value  # it may have been replaced meanwhile
                if value == before:
                    return b""  # which its reader takes for the damage that it is
            return value

    def swap(self, arm: str, expected: Values, changes: Values, ttl: float | None = None) -> bool:
        with self._translating_errors():
            try:
                return self._swap(arm, expected, changes, ttl)
            except redis.ReadOnlyError:  # there was a failover, and nothing is written
                self._primary.reconnect()
                return self._swap(arm, expected, changes, ttl)

    def close(self) -> None:
        self._primary.close()

    def _get(self, key: str) -> bytes | None:
        return cast(bytes | None, self._primary.quick.get(key))

    def _gather(self, key: str, label: bytes) -> bytes | None:
        client: Any = self._primary.quick
        count = int(label.split()[-1])
        parts = [client.hget(f"{key}:parts", b"%b %d" % (label, i)) for i in range(count)]
        return None if None in parts else b"".join(parts)

    def _swap(self, arm: str, expected: Values, changes: Values, ttl: float | None) -> bool:
        large = any(len(value or b"") > _PART for value in changes.values())
        client = self._primary.patient if large else self._primary.quick
        room = self._largest_whole() if large else math.inf
        keys: list[str] = []
        values: list[int | bytes] = []
        for name, value in [*expected.items(), *changes.items()]:
            keys.append(_key(arm, name))
            if value is not None and len(value) > room:
                values += self._stage(keys[-1], value)
            else:
                values += [-1 if value is None else 0, value or b""]
        keys += [f"{key}:{kind}" for kind in ("parts", "staged") for key in keys]
        values.append(int(room == math.inf))
        calls: Any = client.pipeline(transaction=False)  # WAIT must share the connection
        calls.eval(_SWAP, len(keys), *keys, len(expected), math.ceil(1000 * (ttl or 0)), *values)
        if self._primary.replicated and _REPLICATED & changes.keys():
            calls.wait(1, _REPLICA_MS)
        done, *replicas = calls.execute(raise_on_error=False)  # its own error would quote the call
        if isinstance(done, Exception):
            raise done
        if replicas and replicas != [1] and self._primary.deposed(client):
            raise redis.ConnectionError("it stopped being the primary during a write")
        return bool(done)

    def _warn_of_eviction(self) -> None:
        with suppress(redis.ResponseError):  # the user may not be allowed to ask
            found: Any = self._primary.quick.info("memory")
            if (policy := found.get("maxmemory_policy", "noeviction")) != "noeviction":
                logger.warning(
                    "%s has maxmemory-policy %s, under which it can drop models, checkpoints or "
                    "leases; set it to noeviction",
                    *(self._primary.name, policy),
                )

    def _largest_whole(self) -> int:
        with suppress(redis.ResponseError, KeyError):  # hosted servers often forbid the question
            found: Any = self._primary.quick.config_get("proto-max-bulk-len")
            return min(int(found["proto-max-bulk-len"]), _LARGEST_WHOLE)
        return _LARGEST_WHOLE

    def _stage(self, key: str, value: bytes) -> list[int | bytes]:
        """Returns the script's count and value. What is never swapped in expires."""
        client: Any = self._primary.patient
        count, staged = math.ceil(len(value) / _PART), f"{key}:staged"
        label = b"%b%b %d" % (_IN_PARTS, secrets.token_hex(8).encode(), count)
        client.delete(staged)
        for i in range(count):
            client.hset(staged, b"%b %d" % (label, i), value[i * _PART : (i + 1) * _PART])
            client.pexpire(staged, _STAGED_MS)
        return [count, label]

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        if time.monotonic() - self._connected > _CONNECTION_SECONDS:
            self._connected = time.monotonic()
            self._primary.reconnect()
        try:
            if not self._checked:
                self._warn_of_eviction()
                self._checked = True
            yield
        except redis.OutOfMemoryError as error:
            raise StoreFull(f"{self._primary.name} is full: {error}") from None
        except (redis.RedisError, OSError) as error:
            self._primary.reconnect()
            raise Unavailable(f"cannot use {self._primary.name}: {error}") from None


def _key(arm: str, name: str) -> str:
    return f"adbandit:{{{arm}}}:{name}"
