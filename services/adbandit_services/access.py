"""Who may call: the two keys, and without a key, only this machine's own callers."""

import hashlib
import hmac
import ipaddress
import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TypeAlias
from urllib.parse import urlsplit

from pydantic import SecretStr

from adbandit.core.config import Settings
from adbandit.core.errors import ConfigError

Headers: TypeAlias = Mapping[bytes, bytes]


class Access:
    def __init__(self, settings: Settings) -> None:
        self._for_all = _digests(settings.api_key)
        self._for_ranking = _digests(settings.api_key, settings.rank_key)
        self._any_host = settings.allow_anonymous
        self.needs_key = bool(self._for_ranking)

    def admits(self, headers: Headers, ranking: bool = False) -> bool:
        """`ranking` is for the routes that `rank_key` opens."""
        if not self.needs_key:
            return True
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        offered = [headers.get(b"x-api-key"), token if scheme.lower() == b"bearer" else None]
        keys = self._for_ranking if ranking else self._for_all
        # Digests are equally long, so the time taken gives away not even the key's length.
        return any(hmac.compare_digest(_digest(one), key) for one in offered if one for key in keys)

    def foreign(self, headers: Headers) -> str | None:
        """The header which shows that another site's page has made a browser send this."""
        if self.needs_key:  # which such a page does not have
            return None
        host, origin = headers.get(b"host"), headers.get(b"origin")
        # A site can point its own name at 127.0.0.1, and is then the same origin.
        if host and not self._any_host and not _is_loopback(host):
            return "host"
        # Behind a proxy, the Host is no longer the one that the browser asked for.
        if origin and headers.get(b"sec-fetch-site") != b"same-origin":
            return None if origin.partition(b"://")[2] == host else "origin"
        return None


FOREIGN = {
    "host": "With no key set, only a loopback Host is served. Have the proxy send one, or set "
    "api_key or allow_anonymous",
    "origin": "With no key set, another site's page may not call this service",
}


def refuse_open_door(settings: Settings) -> None:
    """Raises if the host is reachable from other machines, and nothing would keep them out."""
    if settings.api_key or settings.rank_key or settings.allow_anonymous:
        return
    with suppress(socket.gaierror):  # listening will name that
        found = socket.getaddrinfo(settings.host, None, type=socket.SOCK_STREAM)
        if not all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found):
            raise ConfigError(
                f"anyone who can reach {settings.host} could use this service and read its "
                "figures. Set api_key (ADBANDIT_API_KEY), or on a network that you trust, "
                "allow_anonymous (ADBANDIT_ALLOW_ANONYMOUS=true)"
            )


@lru_cache(16)
def _is_loopback(host: bytes) -> bool:
    with suppress(ValueError):
        name = (urlsplit(f"//{host.decode()}").hostname or "").rstrip(".")
        return name.rpartition(".")[2] == "localhost" or ipaddress.ip_address(name).is_loopback
    return False


def _digests(*keys: SecretStr | None) -> list[bytes]:
    return [_digest(key.get_secret_value().encode()) for key in keys if key]


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key.strip()).digest()
