"""How the processes listen, and where they keep events and models."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    FilePath,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from adbandit.core.config.base import Duration, Section

Size = Annotated[ByteSize, Field(ge=1)]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
_HOST = r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|(?:[0-9A-Fa-f]*:){2,}[0-9A-Fa-f.]*(?:%\w+)?"
_BROKER = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?"


class KafkaSettings(Section):
    topic_prefix: str = Field(
        default="adbandit",
        pattern=r"^[A-Za-z0-9._-]{1,200}$",
        description="The topics are PREFIX.events and PREFIX.feedback.",
    )
    partitions: int = Field(default=6, ge=1, description="For each topic that adbandit creates.")
    tls: bool = Field(default=False, description="Encrypt, and verify the brokers' certificates.")
    ca_file: FilePath | None = Field(default=None, description="Default: the system's CAs.")
    cert_file: FilePath | None = Field(default=None, description="A client certificate (PEM).")
    key_file: FilePath | None = Field(default=None, description="The client certificate's key.")
    key_password: SecretStr | None = Field(default=None, description="If that key is encrypted.")
    sasl_mechanism: Mechanism | None = Field(default=None, description="Turns SASL on.")
    username: str | None = Field(default=None, description="For SASL; with OAuth, the client id.")
    password: SecretStr | None = Field(default=None, description="Likewise; the client secret.")
    token_url: str | None = Field(
        default=None, pattern=r"^https?://", description="Where OAuth gives a token for those two."
    )
    token_scope: str | None = Field(default=None, description="The scope to ask it for.")
    token_file: FilePath | None = Field(
        default=None, description="In place of `token_url`: a token that something else renews."
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        sasl = (self.sasl_mechanism, self.username, self.password)
        tokens = bool(self.token_url) + bool(self.token_file)
        if tokens != (self.sasl_mechanism == "OAUTHBEARER"):
            raise ValueError("sasl_mechanism OAUTHBEARER goes with one of token_url and token_file")
        if any(sasl) and not all(sasl) and not self.token_file:
            raise ValueError("SASL needs all of sasl_mechanism, username and password")
        if not self.tls and (self.ca_file or self.cert_file or self.key_file):
            raise ValueError("ca_file, cert_file and key_file need tls = true")
        if self.key_password and not self.cert_file:
            raise ValueError("key_password needs cert_file")
        return self


class StorageSettings(Section):
    retention: Duration = Field(
        default=7 * 86400.0,
        description="How long the embedded log, or a topic that adbandit creates, keeps events.",
    )
    log_bytes: Size = Field(
        default=ByteSize(10 * 2**30), description="Past it, the embedded log drops its oldest."
    )
    outbox_bytes: Size = Field(
        default=ByteSize(2**30), description="Disk for the events that wait for Kafka."
    )
    versions: int = Field(
        default=10,
        ge=1,
        description="Models kept for each arm, besides the serving one and warm starts.",
    )


class ServiceSettings(Section):
    """The top-level keys that only the services read."""

    data_dir: Path = Field(default=Path("adbandit-data"), description="This machine's state.")
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    port: int = Field(default=8000, ge=0, le=65535, description="The ranker's; 0 picks a free one.")
    workers: int = Field(default=1, ge=1, description="Ranker processes; one for each core.")
    api_key: SecretStr | None = Field(
        default=None, min_length=1, description="Callers send it as `Authorization: Bearer KEY`."
    )
    rank_key: SecretStr | None = Field(
        default=None,
        min_length=1,
        description="A second key, for ranking and feedback alone.",
    )
    allow_anonymous: bool = Field(
        default=False, description="Lets a process with no key listen beyond loopback."
    )
    log: SecretStr | None = Field(default=None, description="kafka://...; default: embedded.")
    registry: SecretStr | None = Field(
        default=None, description="redis://... or redis+sentinel://...; default: embedded."
    )
    kafka: KafkaSettings = KafkaSettings()
    storage: StorageSettings = StorageSettings()

    @field_validator("host")
    @classmethod
    def _is_bare(cls, host: str) -> str:
        if not re.fullmatch(_HOST, host := host.strip("[]"), re.ASCII):
            raise ValueError("should be a name or an address alone, such as 127.0.0.1 or ::1")
        return host

    @field_validator("rank_key")
    @classmethod
    def _is_another(cls, key: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if key and key == info.data.get("api_key"):
            raise ValueError("should differ from api_key, or it opens everything")
        return key

    @field_validator("log")
    @classmethod
    def _names_brokers(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not re.fullmatch(f"kafka://{_BROKER}(?:,{_BROKER})*/?", url.get_secret_value()):
            raise ValueError(
                "should be kafka://HOST:PORT[,HOST:PORT...]; credentials and topics go in [kafka]"
            )
        return url or None

    @field_validator("registry")
    @classmethod
    def _names_redis(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not re.match(r"rediss?(\+sentinel)?://", url.get_secret_value()):
            raise ValueError(
                "should be redis://HOST:PORT/DB or redis+sentinel://HOST:PORT,.../MASTER/DB, "
                "with rediss for TLS"
            )
        return url or None


class Limits(Section):
    candidates: int = Field(default=10_000, ge=1, description="In one request.")
    features: int = Field(default=256, ge=1, description="In the context, and in each ad.")
    values: int = Field(
        default=400_000,
        ge=1,
        description="Different feature values in a request's uncached ads; a list counts once "
        "for every three members.",
    )
    events: int = Field(default=150_000, ge=1, description="In one array of feedback.")
    body_bytes: Size = Field(default=ByteSize(16 * 2**20), description="The largest request.")
    queue_time: Duration = Field(
        default=0.5, description="A request that would wait longer for its turn gets a 503."
    )


class TrainerSettings(Section):
    publish_every: Duration = Field(
        default=600.0, description="The longest that something learnt stays unpublished."
    )
    click_window: Duration = Field(default=3600.0, description="Later clicks are not learnt.")
    conversion_window: Duration = Field(
        default=7 * 86400.0, description="How long a click awaits its conversion."
    )
    device: Annotated[str, AfterValidator(str.lower)] = Field(
        default="auto", description="auto (a GPU where there is one), cpu, cuda."
    )
    lease: Duration = Field(
        default=15.0, description="A standby takes over after this much silence from a trainer."
    )
    worker_timeout: Duration = Field(
        default=120.0, description="Several workers start anew if one is silent for this long."
    )
    port: int = Field(
        default=8001, ge=0, le=65535, description="Where `adbandit trainer` serves /metrics."
    )
