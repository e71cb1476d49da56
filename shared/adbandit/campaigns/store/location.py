"""Where the database is. A process with no campaigns asks this, and never imports SQLAlchemy."""

from pathlib import Path

from adbandit.core.config import Settings


def embedded_path(settings: Settings) -> Path:
    return settings.data_dir / "campaigns.db"


def allows_campaigns(settings: Settings) -> bool:
    return settings.database is not None or settings.log is None


def has_database(settings: Settings) -> bool:
    """The embedded one comes into being with the first campaign."""
    if settings.database is not None:
        return True
    return allows_campaigns(settings) and embedded_path(settings).exists()
