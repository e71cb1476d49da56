"""Finding the arms and their registry, for the commands that look at a running system."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from adbandit.config import Settings, load_settings, make_settings
from adbandit.errors import AdbanditError, ConfigError
from adbandit.evaluation.experiment import read_figures
from adbandit.stores import ModelRegistry, open_registry
from adbandit.stores.opening import has_registry


@contextmanager
def opened(config: Path | None, data_dir: Path | None) -> Iterator[tuple[Settings, ModelRegistry]]:
    """Where the settings name no arms, those that the trainer last ran with are used."""
    settings = load_settings(config, data_dir=data_dir)
    if not has_registry(settings):
        raise AdbanditError(f"there are no models in {settings.data_dir}; check --data-dir")
    with closing(open_registry(settings)) as registry:
        yield _as_trained(settings, registry), registry


def settings_in_force(config: Path | None, data_dir: Path | None) -> Settings:
    """As `opened` has them, also where there is no registry yet."""
    if not has_registry(settings := load_settings(config, data_dir=data_dir)):
        return settings
    with opened(config, data_dir) as (settings, _):
        return settings


def choose_arm(arm: str | None, settings: Settings) -> str:
    arms = list(settings.arms)
    if arm is None and len(arms) == 1:
        return arms[0]
    if arm not in arms:
        problem = "there are several arms" if arm is None else f"there is no arm {arm!r}"
        raise ConfigError(f"{problem}; give --arm one of: {', '.join(arms)}")
    return arm


def _as_trained(settings: Settings, registry: ModelRegistry) -> Settings:
    if "arms" in settings.model_fields_set:
        return settings
    names = {*settings.arms, *(folder.name for folder in settings.data_dir.glob("arms/*"))}
    figures = [read_figures(registry.figures(name)) for name in sorted(names)]
    if not (setup := max(figures, key=lambda one: one.time or 0).setup):
        return settings
    trained = make_settings(setup)
    unset = setup.keys() - settings.model_fields_set
    return settings.model_copy(update={key: getattr(trained, key) for key in unset})
