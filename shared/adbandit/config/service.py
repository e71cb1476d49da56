"""How the processes listen, and where they keep events and models."""

from pathlib import Path

from pydantic import Field, SecretStr

from adbandit.config.base import Duration, Section


class ServiceSettings(Section):
    """The top-level keys that only the services read."""

    data_dir: Path = Path("adbandit-data")
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    workers: int = Field(default=1, ge=1)
    api_key: SecretStr | None = None
    log: SecretStr | None = Field(default=None, description="kafka://...; default: embedded.")
    registry: SecretStr | None = Field(default=None, description="redis://...; default: embedded.")


class Limits(Section):
    candidates: int = Field(default=10_000, ge=1)
    features: int = Field(default=256, ge=1, description="In the context, and in each ad.")
    body_bytes: int = Field(default=16 * 2**20, ge=1)


class TrainerSettings(Section):
    publish_every: Duration = 600.0
    click_window: Duration = 3600.0
    device: str = Field(default="auto", description="auto (a GPU where there is one), cpu, cuda.")
