"""Reading request bodies within a size, a time and a memory budget."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from adbandit.core.errors import Problem, RequestTooLarge
from adbandit_services.ranker.load_shedding import LARGE_BODY_BYTES, Overloaded

UPLOAD_SECONDS = 30
_LEAST_BUDGET = 64 * 2**20


class Bodies:
    """Whoever gets a body from `read` gives its bytes back to the budget with `release`."""

    def __init__(self, limit: int, source: str = "limits.body_bytes") -> None:
        self._limit, self._source = limit, source
        self._damping = max(_LEAST_BUDGET, 2 * limit)
        self._held = 0

    async def read(self, receive: Receive, declared: bytes | None) -> bytes:
        """`declared` is the Content-Length; a chunked body has none, and is counted as it comes."""
        if declared is not None and int(declared) > self._limit:
            raise self._too_large()
        chunks: list[bytes] = []
        size, more = 0, True
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                while more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    chunks.append(message.get("body", b""))
                    size += len(chunks[-1])
                    self._held += len(chunks[-1])
                    more = message.get("more_body", False)
                    self._check(size)
        except BaseException:
            self._held -= size
            raise
        return b"".join(chunks)

    def hold(self, body: bytes) -> None:
        """For one that was read elsewhere. It must be released even if this refuses it."""
        self._held += len(body)
        self._check(len(body))

    def release(self, body: bytes) -> None:
        self._held -= len(body)

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise self._too_large()
        # Small bodies have room of their own, which large ones cannot use up.
        if self._held > self._damping + (0 if size > LARGE_BODY_BYTES else _LEAST_BUDGET // 2):
            raise Overloaded

    def _too_large(self) -> RequestTooLarge:
        message = f"The body is larger than {self._limit} bytes ({self._source})"
        return RequestTooLarge([Problem(loc=["body"], msg=message, type="too_large")])
