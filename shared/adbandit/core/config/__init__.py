"""Settings: one TOML file, each key also an `ADBANDIT_*` variable, each with a default."""

from adbandit.core.config.arm import ArmSettings
from adbandit.core.config.loading import load_settings, make_settings
from adbandit.core.config.settings import Settings

__all__ = ["ArmSettings", "Settings", "load_settings", "make_settings"]
