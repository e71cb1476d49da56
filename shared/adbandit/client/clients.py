"""`/rank` and `/feedback` over HTTP, for an ad server that cannot afford to wait."""

import asyncio
import ipaddress
import json
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, Self, TypeAlias

import httpx
from pydantic import BaseModel, ValidationError

from adbandit.client import campaign_calls
from adbandit.client.abandoned import Abandoned
from adbandit.client.campaign_calls import Call, Moment
from adbandit.client.fallback import by_bid
from adbandit.core.errors import (
    AdbanditError,
    InvalidRequest,
    NotFound,
    RequestTooLarge,
    Unavailable,
)
from adbandit.core.wire.problems import validate
from adbandit.core.wire.schema import (
    ATTEMPT,
    MAX_ID_LENGTH,
    RANK_REQUEST,
    Feedback,
    RankRequest,
    RankResponse,
)

RankBody: TypeAlias = Mapping[str, Any] | RankRequest
_OneFeedback: TypeAlias = Mapping[str, Any] | Feedback
FeedbackBody: TypeAlias = _OneFeedback | Sequence[_OneFeedback]
OrdersBody: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]

FALLBACK_ARM = "fallback"
_RETRY_PAUSES = (0.1, 0.4, 1.5)  # before each further try of feedback
_SECONDS_TO_WAIT = 10.0
# A long statement takes time, and the first campaign sets up the database.
_FOR_CAMPAIGNS = httpx.Timeout(120.0, connect=_SECONDS_TO_WAIT)
_CONNECTIONS = 64
_POOL = httpx.Limits(max_connections=_CONNECTIONS, max_keepalive_connections=_CONNECTIONS)
_logger = logging.getLogger(__name__)


class _Try(NamedTuple):
    body: bytes
    request_id: object
    attempt: str


class _Base:
    def __init__(self, url: str, timeout: float, api_key: str | None, fallback: bool) -> None:
        if not timeout > 0:
            raise AdbanditError(f"timeout is in seconds and above 0, not {timeout!r}")
        self._timeout, self._fallback = timeout, fallback
        self._failing = False
        headers = {b"content-type": b"application/json"}
        if api_key := (api_key or "").strip():  # a key read from a file ends in a line break
            if not api_key.isprintable():
                raise AdbanditError("the API key has a line break or a control character in it")
            headers[b"authorization"] = f"Bearer {api_key}".encode()
        address = _address(url)
        # httpx ignores the proxy variables when it is given a transport. `trust_env=False` would
        # make it ignore SSL_CERT_FILE too.
        self._direct = _is_local(address.host)
        self._options: dict[str, Any] = {
            "base_url": address,
            "headers": headers,
            "timeout": _SECONDS_TO_WAIT,
            "limits": _POOL,
        }
        self._abandoned = Abandoned(self._connect)

    def _connect(self) -> httpx.Client:
        transport = httpx.HTTPTransport(limits=_POOL) if self._direct else None
        return httpx.Client(transport=transport, **self._options)

    def _abandon(self, tried: _Try, error: BaseException) -> None:
        """Retract this try, unless the ranker cannot have logged it, or would refuse the id."""
        unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | _Refused)
        valid = (
            type(tried.request_id) in (str, int) and 0 < len(str(tried.request_id)) <= MAX_ID_LENGTH
        )
        if valid and not unsent:
            self._abandoned.retract(tried.request_id, tried.attempt)

    def _slate(self, response: httpx.Response) -> RankResponse:
        try:
            slate = RankResponse.model_validate_json(_accepted(response).content)
        except ValidationError:
            raise Unavailable("the answer is not a slate; is this the ranker's address?") from None
        self._failing = False
        return slate

    def _fall_back(self, tried: _Try, error: Exception) -> RankResponse:
        self._abandon(tried, error)
        cause = self._cause(error)
        if not self._fallback:
            raise Unavailable(cause) from error
        if not self._failing:
            _logger.warning("ranking by bid until the ranker answers again: %s", cause)
        self._failing = True
        return RankResponse(
            # A fresh id: the ranker may yet log its own slate, and these clicks are not that one's.
            request_id=f"{FALLBACK_ARM}-{os.urandom(12).hex()}",
            arm=FALLBACK_ARM,
            model_version=0,
            randomized=False,
            ads=by_bid(validate(RANK_REQUEST, tried.body)),
        )

    def _pause_after(self, error: Exception, pauses: Iterator[float], path: str) -> float:
        if (pause := next(pauses, None)) is None:
            what = "feedback was" if path == "/feedback" else "the orders were"
            raise Unavailable(f"{what} not stored: {self._cause(error)}") from error
        return pause

    def _cause(self, error: Exception) -> str:
        if isinstance(error, TimeoutError | httpx.TimeoutException):
            return "the ranker did not answer in time"
        if isinstance(error, Unavailable):
            return str(error)
        return f"cannot reach the ranker: {str(error) or type(error).__name__}"


class Client(_Base):
    """A connection to a ranker; share one between threads.

    `rank` returns within `timeout` seconds. If the ranker is slow, down or overloaded it gives the
    candidates in order of bid, with `arm == "fallback"`; with `fallback=False` it raises instead.
    Either way it takes back the answer that it gave up on. Invalid requests and a wrong API key
    always raise.
    """

    def __init__(
        self, url: str, timeout: float = 0.5, api_key: str | None = None, fallback: bool = True
    ) -> None:
        super().__init__(url, timeout, api_key, fallback)
        self._http = self._connect()
        # httpx times each step of a call apart, so the deadline is kept from outside.
        self._calls = ThreadPoolExecutor(_CONNECTIONS, "adbandit-client")

    def rank(self, request: RankBody) -> RankResponse:
        tried = _try(request)
        call = self._calls.submit(self._post_rank, tried.body)
        try:
            return self._slate(call.result(self._timeout))
        except _FAILURES as error:
            call.cancel()
            return self._fall_back(tried, error)

    def feedback(self, events: FeedbackBody) -> None:
        """Returns once the events are durable. It retries, as a repeated event counts once."""
        self._deliver("/feedback", events)

    def status(self) -> dict[str, Any]:
        try:
            return _status(self._http.get("/status"))
        except _FAILURES as error:
            raise Unavailable(self._cause(error)) from error

    def put_campaign(self, id: str | int, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Create or replace a campaign. This and the next two speak the JSON of their routes."""
        return dict(self._call(campaign_calls.put_campaign(id, fields)))

    def campaign(self, id: str | int) -> dict[str, Any]:
        return dict(self._call(campaign_calls.campaign(id)))

    def statement(
        self, advertiser: str | None = None, since: Moment = None, until: Moment = None
    ) -> list[dict[str, Any]]:
        return list(self._call(campaign_calls.statement(advertiser, since, until)))

    def put_products(self, products: Iterable[Mapping[str, Any]]) -> dict[str, int]:
        """Add or replace these in the catalogue: all of them, or none."""
        return dict(self._call(Call("PUT", "/products", list(products))))

    def order(self, orders: OrdersBody) -> dict[str, int]:
        """One order or a list. Returns once they are durable, and retries as `feedback` does."""
        return dict(_document(self._deliver("/orders", orders)))

    def _deliver(self, path: str, events: object) -> httpx.Response:
        body, pauses = _json(events), iter(_RETRY_PAUSES)
        while True:
            try:
                return _accepted(self._http.post(path, content=body))
            except _FAILURES as error:
                time.sleep(self._pause_after(error, pauses, path))

    def _call(self, call: Call) -> Any:
        body = None if call.body is None else _json(call.body)
        try:
            sent = self._http.request(call.method, call.path, content=body, timeout=_FOR_CAMPAIGNS)
            return _document(sent)
        except _FAILURES as error:
            raise Unavailable(self._cause(error)) from error

    def close(self) -> None:
        self._calls.shutdown(wait=False, cancel_futures=True)
        self._abandoned.close()
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post_rank(self, body: bytes) -> httpx.Response:
        try:
            return self._http.post("/rank", content=body, timeout=self._timeout)
        except _STALE:
            return self._http.post("/rank", content=body, timeout=self._timeout)


class AsyncClient(_Base):
    """`Client` for asyncio."""

    def __init__(
        self, url: str, timeout: float = 0.5, api_key: str | None = None, fallback: bool = True
    ) -> None:
        super().__init__(url, timeout, api_key, fallback)
        transport = httpx.AsyncHTTPTransport(limits=_POOL) if self._direct else None
        self._http = httpx.AsyncClient(transport=transport, **self._options)

    async def rank(self, request: RankBody) -> RankResponse:
        tried = _try(request)
        try:
            async with asyncio.timeout(self._timeout):
                try:
                    response = await self._http.post("/rank", content=tried.body)
                except _STALE:
                    response = await self._http.post("/rank", content=tried.body)
            return self._slate(response)
        except _FAILURES as error:
            return self._fall_back(tried, error)
        except asyncio.CancelledError as error:  # the caller's own deadline
            self._abandon(tried, error)
            raise

    async def feedback(self, events: FeedbackBody) -> None:
        await self._deliver("/feedback", events)

    async def status(self) -> dict[str, Any]:
        try:
            return _status(await self._http.get("/status"))
        except _FAILURES as error:
            raise Unavailable(self._cause(error)) from error

    async def put_campaign(self, id: str | int, fields: Mapping[str, Any]) -> dict[str, Any]:
        return dict(await self._call(campaign_calls.put_campaign(id, fields)))

    async def campaign(self, id: str | int) -> dict[str, Any]:
        return dict(await self._call(campaign_calls.campaign(id)))

    async def statement(
        self, advertiser: str | None = None, since: Moment = None, until: Moment = None
    ) -> list[dict[str, Any]]:
        return list(await self._call(campaign_calls.statement(advertiser, since, until)))

    async def put_products(self, products: Iterable[Mapping[str, Any]]) -> dict[str, int]:
        return dict(await self._call(Call("PUT", "/products", list(products))))

    async def order(self, orders: OrdersBody) -> dict[str, int]:
        return dict(_document(await self._deliver("/orders", orders)))

    async def _deliver(self, path: str, events: object) -> httpx.Response:
        body, pauses = _json(events), iter(_RETRY_PAUSES)
        while True:
            try:
                return _accepted(await self._http.post(path, content=body))
            except _FAILURES as error:
                await asyncio.sleep(self._pause_after(error, pauses, path))

    async def _call(self, call: Call) -> Any:
        body = None if call.body is None else _json(call.body)
        try:
            sent = self._http.request(call.method, call.path, content=body, timeout=_FOR_CAMPAIGNS)
            return _document(await sent)
        except _FAILURES as error:
            raise Unavailable(self._cause(error)) from error

    async def close(self) -> None:
        await asyncio.to_thread(self._abandoned.close)
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class _Refused(Unavailable):
    """The ranker is overloaded, and has ranked nothing."""


_FAILURES = (httpx.RequestError, TimeoutError, Unavailable)
_STALE = (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError)
"""The ranker closed a kept connection; a second try opens a new one."""


def _address(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        address = httpx.URL(url.strip())
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 2**16:
            return address
    raise AdbanditError("the ranker's address should be like http://HOST:PORT, or https://...")


def _is_local(host: str) -> bool:
    """Whether it means this machine, which a proxy would take for its own."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _status(response: httpx.Response) -> dict[str, Any]:
    content = _accepted(response).content
    with suppress(ValueError):
        if isinstance(status := json.loads(content), dict) and "arms" in status:
            return status
    raise AdbanditError("the answer is not a status; is this the ranker's address?")


def _document(response: httpx.Response) -> Any:
    if kind := {404: NotFound, 503: Unavailable}.get(response.status_code):
        try:
            cause = response.json()["detail"][0]["msg"]
        except (ValueError, KeyError, TypeError):
            cause = f"the ranker answered {response.status_code}"
        raise kind(cause)
    content = _accepted(response).content
    try:
        return json.loads(content)
    except ValueError:
        raise AdbanditError("the answer is not JSON; is this the ranker's address?") from None


def _try(request: RankBody) -> _Try:
    """With a request id, so that a call that is sent twice counts once, and a name for this try."""
    body, attempt = (
        _given(request) if isinstance(request, BaseModel) else request,
        os.urandom(8).hex(),
    )
    if not isinstance(body, Mapping):
        return _Try(_json(body), None, attempt)
    fields = dict(body)
    if fields.get("request_id") is None:
        fields["request_id"] = os.urandom(16).hex()
    ext = fields.pop("ext", None)
    fields["ext"] = {**(ext or {}), ATTEMPT: attempt} if isinstance(ext, Mapping | None) else ext
    return _Try(_json(fields), json.loads(_json(fields["request_id"])), attempt)


def _given(body: BaseModel) -> dict[str, Any]:
    """Without our models' defaults: `"features": null` would take the ranker's slow path."""
    return body.model_dump(exclude_unset=type(body).__module__ == Feedback.__module__)


def _json(body: object) -> bytes:
    """NaN is sent as it is, for the ranker to refuse by name."""

    def plain(value: Any) -> object:
        if isinstance(value, BaseModel):
            return _given(value)
        for method in ("tolist", "isoformat"):
            if hasattr(value, method):
                return getattr(value, method)()
        message = f"A value of type {type(value).__name__} cannot be sent as JSON"
        raise InvalidRequest([{"loc": ["body"], "msg": message, "type": "json_invalid"}])

    return json.dumps(body, default=plain, separators=(",", ":")).encode()


def _accepted(response: httpx.Response) -> httpx.Response:
    code = response.status_code
    if response.is_success:
        return response
    if code >= 500 or code in (408, 429):
        raise (_Refused if code == 503 else Unavailable)(f"the ranker answered {code}")
    try:
        detail = response.json()["detail"]
    except (ValueError, KeyError, TypeError):
        detail = response.text[:200]
    if isinstance(detail, list):
        if code in (413, 422):
            raise (RequestTooLarge if code == 413 else InvalidRequest)(detail)
        detail = InvalidRequest(detail)
    raise AdbanditError(f"the ranker answered {code}: {detail}")
