"""Opening and closing kafka-python's clients, so that no failure leaves a thread or a socket."""

import gc
import logging
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from kafka import KafkaProducer
from kafka.cluster import get_ip_port_afi
from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.net.compat import KafkaNetClient

from adbandit.core.config import Settings
from adbandit.core.config.service import KafkaSettings
from adbandit.core.errors import ConfigError
from adbandit.storage.kafka_oauth import OAuthTokens

T = TypeVar("T")
ANSWER_MS = 3000
"""A broker that takes longer to greet or to describe the cluster is taken for down."""
TRANSFER_MS = 10_000
FAULTS = (KafkaError, OSError)
# The library's network layer takes these options, and its clients refuse them.
_GREETING = {f"socket_connection_setup_timeout_{end}": ANSWER_MS for end in ("ms", "max_ms")}


class _LastFault(logging.Handler):
    """For a wrong password or certificate kafka-python raises a timeout, and logs the cause."""

    def __init__(self) -> None:
        super().__init__()
        self._faults: dict[bool, tuple[float, str]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection") and isinstance(record.args, tuple):
            fault = record.args[1]
            timed_out = isinstance(fault, KafkaTimeoutError) or "timed out" in str(fault)
            self._faults[timed_out] = time.monotonic(), str(fault)

    def since(self, start: float) -> str | None:
        """The deadline cuts the last try short, so any other fault goes before a timeout."""
        recent = (text for _, (when, text) in sorted(self._faults.items()) if when >= start)
        return next(recent, None)


_LAST_FAULT = _LastFault()
logging.getLogger("kafka.net.manager").addHandler(_LAST_FAULT)


class Clients:
    def __init__(self, settings: Settings) -> None:
        assert settings.log is not None
        self.brokers = settings.log.get_secret_value().removeprefix("kafka://").rstrip("/")
        self._addresses = deque(self.brokers.split(","))
        self._littered = False
        kafka = settings.kafka
        transport = "SSL" if kafka.tls else "PLAINTEXT"
        self._tokens = OAuthTokens(kafka) if kafka.sasl_mechanism == "OAUTHBEARER" else None
        self._options = {
            "client_id": "adbandit",
            "bootstrap_timeout_ms": ANSWER_MS,
            "request_timeout_ms": TRANSFER_MS,
            "reconnect_backoff_max_ms": 1000,
            "security_protocol": f"SASL_{transport}" if kafka.sasl_mechanism else transport,
            "ssl_cafile": kafka.ca_file and str(kafka.ca_file),
            "ssl_certfile": kafka.cert_file and str(kafka.cert_file),
            "ssl_keyfile": kafka.key_file and str(kafka.key_file),
            "ssl_password": _key_password(kafka),
            "sasl_oauth_token_provider": self._tokens,
            "sasl_mechanism": kafka.sasl_mechanism,
            "sasl_plain_username": kafka.username,
            "sasl_plain_password": kafka.password and kafka.password.get_secret_value(),
        }

    def open(self, kind: Callable[..., T], **options: Any) -> T:
        """Through the first broker that answers. Given all, it would wait for a frozen one."""
        if self._tokens:  # here, as the library would hide the cause of a failure
            self._tokens.token()
        for _ in range(len(self._addresses) - 1):
            with suppress(*FAULTS):
                return self._open_at(self._addresses[0], kind, options)
            self._addresses.rotate(-1)
        return self._open_at(self._addresses[0], kind, options)

    def explain(self, error: Exception, since: float) -> str:
        """`since` is the monotonic time at which the failed call began."""
        logged = _LAST_FAULT.since(since)
        cause = logged or str(error)
        if logged and "disconnected" in logged:
            cause += " (a broker hangs up when authentication fails, or if it expects TLS)"
        return f"cannot use Kafka at {self.brokers}: {cause}"

    def _open_at(self, address: str, kind: Callable[..., T], options: dict[str, Any]) -> T:
        # The library would retry a refusal until its timeout, and close none of those sockets.
        try:
            socket.create_connection(get_ip_port_afi(address)[:2], ANSWER_MS / 1000).close()
        except OSError:
            if self._littered:  # the last client leaked sockets, and services seldom run the GC
                self._littered = False
                gc.collect()
            raise
        self._littered, networks = True, []

        def network(**config: Any) -> KafkaNetClient:
            networks.append(KafkaNetClient(**config | _GREETING))
            return networks[-1]

        try:
            return kind(**self._options | options, bootstrap_servers=address, kafka_client=network)
        except BaseException:
            for one in networks:  # a constructor that raises leaves its thread running
                close(one)
            raise


def _key_password(kafka: KafkaSettings) -> str:
    """Never None, as OpenSSL would then wait for one to be typed."""
    password = kafka.key_password.get_secret_value() if kafka.key_password else ""
    try:
        if kafka.cert_file:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_cert_chain(kafka.cert_file, kafka.key_file, password)
    except ssl.SSLError as error:
        raise ConfigError(
            f"kafka.cert_file, key_file and key_password do not go together: {error}"
        ) from None
    return password


def close(client: Any) -> None:
    """Never waits for a broker, and never raises."""
    with suppress(Exception):
        if not isinstance(client, KafkaProducer):
            client.close()
            return
        try:
            client.close(timeout=0)
        except KafkaError:  # with records in flight it gives up before it stops its thread
            client._sender.force_close()
            client._sender.join(ANSWER_MS / 1000)
            client.close(timeout=0)
