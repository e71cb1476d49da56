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

NO_DATABASE = (
    "with Kafka, campaigns need a database that all machines share; set `database` "
    "(ADBANDIT_DATABASE) to postgresql://USER:PASSWORD@HOST:PORT/NAME"
)

Size = Annotated[ByteSize, Field(ge=1)]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
_HOST = r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|(?:[0-9A-Fa-f]*:){2,}[0-9A-Fa-f.]*(?:%\w+)?"
_BROKER = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?"


PARTITIONS = 24


class KafkaSettings(Section):
    topic_prefix: str = Field(
        default="adbandit",
        pattern=r"^[A-Za-z0-9._-]{1,200}$",
        description="The topics are PREFIX.events and PREFIX.feedback.",
    )
    partitions: int = Field(
        default=PARTITIONS,
        ge=1,
        description="The number of partitions of each topic that adbandit creates. A trainer's "
        f"workers share the log best with a multiple of {PARTITIONS}.",
    )
    tls: bool = Field(
        default=False, description="Encrypts connections, and verifies the brokers' certificates."
    )
    ca_file: FilePath | None = Field(
        default=None, description="The certificate authorities to trust. By default, the system's."
    )
    cert_file: FilePath | None = Field(default=None, description="A client certificate (PEM).")
    key_file: FilePath | None = Field(default=None, description="The client certificate's key.")
    key_password: SecretStr | None = Field(
        default=None, description="The password of `key_file`, if it is encrypted."
    )
    sasl_mechanism: Mechanism | None = Field(
        default=None,
        description="Turns SASL on: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.",
    )
    username: str | None = Field(
        default=None, description="The SASL user name, or the OAuth client id."
    )
    password: SecretStr | None = Field(
        default=None, description="The SASL password, or the OAuth client secret."
    )
    token_url: str | None = Field(
        default=None, pattern=r"^https?://", description="The OAuth endpoint that issues tokens."
    )
    token_scope: str | None = Field(default=None, description="The OAuth scope to request.")
    token_file: FilePath | None = Field(
        default=None,
        description="Instead of `token_url`: a file with a token that another program renews.",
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
        default=ByteSize(10 * 2**30),
        description="The size at which the embedded log starts to delete its oldest events.",
    )
    outbox_bytes: Size = Field(
        default=ByteSize(2**30),
        description="The disk space for events that are waiting to be sent to Kafka.",
    )
    versions: int = Field(
        default=10,
        ge=1,
        description="The versions kept for each arm, besides the serving one and warm starts.",
    )


class ServiceSettings(Section):
    """The top-level keys that only the services read."""

    data_dir: Path = Field(
        default=Path("adbandit-data"),
        description="The folder for this machine's databases and other state.",
    )
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    port: int = Field(
        default=8000, ge=0, le=65535, description="The ranker's port; 0 picks a free one."
    )
    workers: int = Field(
        default=1, ge=1, description="The number of ranker processes. Use one for each core."
    )
    api_key: SecretStr | None = Field(
        default=None,
        min_length=1,
        description="The key for all routes, sent as `Authorization: Bearer KEY`.",
    )
    rank_key: SecretStr | None = Field(
        default=None,
        min_length=1,
        description="A second key, valid only for `/rank`, `/feedback`, `/orders` and `/v2`.",
    )
    allow_anonymous: bool = Field(
        default=False,
        description="Lets a process without a key listen on addresses other than loopback.",
    )
    log: SecretStr | None = Field(
        default=None,
        description="The event log's address, `kafka://...`. By default the log is embedded.",
    )
    registry: SecretStr | None = Field(
        default=None,
        description="The registry's address, `redis://...` or `redis+sentinel://...`. By default "
        "the registry is embedded.",
    )
    database: SecretStr | None = Field(
        default=None,
        description="The address of the database of campaigns and bills, `postgresql://...`. By "
        "default it is embedded.",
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

    @field_validator("database")
    @classmethod
    def _names_postgresql(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not re.match(r"postgres(ql)?(\+psycopg)?://", url.get_secret_value()):
            raise ValueError("should be postgresql://USER:PASSWORD@HOST:PORT/NAME")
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
    candidates: int = Field(default=10_000, ge=1, description="The most candidates in one request.")
    features: int = Field(
        default=256, ge=1, description="The most features in the context, and in each ad."
    )
    values: int = Field(
        default=400_000,
        ge=1,
        description="The most distinct feature values in a request's uncached ads. Every three "
        "members of a list count as one value.",
    )
    events: int = Field(default=150_000, ge=1, description="The most events in one feedback call.")
    body_bytes: Size = Field(default=ByteSize(16 * 2**20), description="The largest request body.")
    queue_time: Duration = Field(
        default=0.5,
        description="Load shedding: a request that would queue for longer than this gets a 503.",
    )


class TrainerSettings(Section):
    publish_every: Duration = Field(
        default=600.0,
        description="The longest interval between versions, while there is traffic to learn.",
    )
    click_window: Duration = Field(
        default=3600.0,
        description="How long an impression waits for its click. Later clicks are not learnt.",
    )
    conversion_window: Duration = Field(
        default=7 * 86400.0, description="How long a click waits for its conversion."
    )
    device: Annotated[str, AfterValidator(str.lower)] = Field(
        default="auto",
        description="Where torch trains the network: `cpu` or `cuda`. `auto` is the CPU, even "
        "beside a GPU, as training on a GPU has not been measured.",
    )
    lease: Duration = Field(
        default=15.0,
        description="A standby takes over when the active trainer has been silent for this long.",
    )
    worker_timeout: Duration = Field(
        default=120.0,
        description="All of a trainer's workers restart if one is silent for this long.",
    )
    port: int = Field(
        default=8001,
        ge=0,
        le=65535,
        description="The port on which `adbandit trainer` serves `/metrics`.",
    )
