"""Connecting to the Redis primary that `registry` names, directly or through Sentinel."""

import re
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import SSLConnection, parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

from adbandit.core.errors import ConfigError

_ANSWER_SECONDS = 3.0  # a server that is silent for longer is taken for down
_TRANSFER_SECONDS = 30.0
_BAD_URL = (
    "registry: should be redis://[USER:PASSWORD@]HOST:PORT/DB, or "
    "redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/MASTER/DB, with redis-py's options "
    "after a ?; percent-encode any of @ : / ? # in the password"
)


class Primary:
    """Two clients of one server: `quick`, and `patient` for writing large values."""

    def __init__(self, url: str, answer_seconds: float = _ANSWER_SECONDS) -> None:
        self._answer_seconds = answer_seconds
        self._sentinel: Sentinel | None = None
        try:
            if "+sentinel://" in url.partition("@")[0]:
                self.quick, self.patient = self._through_sentinel(url)
            else:
                self.quick, self.patient = self._directly(url)
            # Builds a connection without opening it, which rejects unknown options now.
            pool = self.quick.connection_pool
            pool.connection_class(**pool.connection_kwargs)
        except (ValueError, TypeError, redis.RedisError):
            raise ConfigError(_BAD_URL) from None  # their messages may quote the password

    @property
    def replicated(self) -> bool:
        return self._sentinel is not None

    def deposed(self, client: redis.Redis) -> bool:
        """Whether Sentinel names another server than the one that `client` last used."""
        sentinel: Any = self._sentinel
        pool: Any = client.connection_pool
        return bool(sentinel.discover_master(pool.service_name) != pool.master_address)

    def reconnect(self) -> None:
        """The next call finds the primary afresh, by Sentinel or by its name."""
        for client in (self.quick, self.patient):
            client.connection_pool.disconnect(inuse_connections=False)

    def close(self) -> None:
        sentinels = self._sentinel.sentinels if self._sentinel else []
        for client in (self.quick, self.patient, *sentinels):
            client.close()

    def _directly(self, url: str) -> list[redis.Redis]:
        options, parts = _options(url), urlsplit(url)
        self.name = f"Redis at {parts.hostname}:{parts.port or 6379}"
        pools = [
            redis.ConnectionPool(**waiting | options) for waiting in _timeouts(self._answer_seconds)
        ]
        return [redis.Redis.from_pool(pool) for pool in pools]

    def _through_sentinel(self, url: str) -> list[redis.Redis]:
        parts = urlsplit(url.replace("[", "%5B").replace("]", "%5D"))
        login, at, hosts = parts.netloc.rpartition("@")
        master, _, database = parts.path.removeprefix("/").partition("/")
        listed = [urlsplit(f"//{unquote(host)}") for host in hosts.split(",")]
        if not master or parts.fragment or not all(one.hostname for one in listed):
            raise ValueError
        scheme = parts.scheme.removesuffix("+sentinel")
        options = _options(f"{scheme}://{login}{at}primary/{database}?{parts.query}")
        del options["host"]
        if options.pop("connection_class", None):
            options["ssl"] = True
        own = {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
        own |= {key: value for key, value in options.items() if key.startswith("ssl")}
        own |= _timeouts(min(self._answer_seconds, 1.0))[0]
        addresses = [(one.hostname, one.port or 26379) for one in listed]
        sentinel: Any = Sentinel(addresses, sentinel_kwargs=own)  # type: ignore[arg-type]
        self._sentinel = sentinel
        self.name = f"Redis {unquote(master)!r} under the Sentinels at {unquote(hosts)}"
        return [
            sentinel.master_for(unquote(master), **wait | options)
            for wait in _timeouts(self._answer_seconds)
        ]


def _options(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    if not parts.hostname or parts.fragment or not re.fullmatch(r"/?\d*", parts.path):
        raise ValueError
    options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    if options.get("connection_class") is SSLConnection:
        # redis-py before 6 would take any certificate that a trusted authority has signed.
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
    return options


def _timeouts(quick: float) -> list[dict[str, Any]]:
    # No retries: a write whose answer was lost may have happened, which the caller must see.
    once = {"socket_connect_timeout": min(quick, 1.0), "retry": Retry(NoBackoff(), 0)}
    return [once | {"socket_timeout": seconds} for seconds in (quick, _TRANSFER_SECONDS)]
