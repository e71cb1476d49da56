"""Settings: one TOML file, each key also an `ADBANDIT_*` variable, each with a default."""

from adbandit.config.arm import ArmSettings
from adbandit.config.loading import load_settings, make_settings
from adbandit.config.settings import Settings

__all__ = ["ArmSettings", "Settings", "load_settings", "make_settings"]
