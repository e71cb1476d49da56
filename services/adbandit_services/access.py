"""The optional API key."""

import hashlib
import hmac

from pydantic import SecretStr


class ApiKey:
    def __init__(self, key: SecretStr | None) -> None:
        self.required = key is not None
        self._digest = _digest(key.get_secret_value().encode() if key else b"")

    def admits(self, authorization: bytes, x_api_key: bytes = b"") -> bool:
        """Takes the values of those two headers."""
        scheme, _, token = authorization.partition(b" ")
        offered = [x_api_key, token] if scheme.lower() == b"bearer" else [x_api_key]
        # Digests are equally long, so the time taken gives away not even the key's length.
        matches = [hmac.compare_digest(_digest(one), self._digest) for one in offered if one]
        return not self.required or any(matches)


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key.strip()).digest()
