"""Finding out which arms a running system has, for commands that read it or publish to it."""

from adbandit.core.config import Settings, make_settings
from adbandit.core.errors import ConfigError
from adbandit.evaluation.experiment.verdict import read_figures
from adbandit.storage import ModelRegistry


def choose_arm(arm: str | None, settings: Settings, flag: str = "--arm") -> str:
    arms = list(settings.arms)
    if arm is None and len(arms) == 1:
        return arms[0]
    if arm not in arms:
        problem = "there are several arms" if arm is None else f"there is no arm {arm!r}"
        raise ConfigError(f"{problem}; give {flag} one of: {', '.join(arms)}")
    return arm


def as_trained(settings: Settings, registry: ModelRegistry) -> Settings:
    """Where the settings name no arms, with those that the trainer last ran with."""
    if "arms" in settings.model_fields_set:
        return settings
    names = {*settings.arms, *(folder.name for folder in settings.data_dir.glob("arms/*"))}
    figures = [read_figures(registry.figures(name)) for name in sorted(names)]
    if not (setup := max(figures, key=lambda one: one.time or 0).setup):
        return settings
    trained = make_settings(setup)
    unset = setup.keys() - settings.model_fields_set
    return settings.model_copy(update={key: getattr(trained, key) for key in unset})
