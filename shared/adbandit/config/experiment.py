"""How users are split between arms."""

from adbandit.config.base import Section


class ExperimentSettings(Section):
    salt: str = "adbandit"
