"""Finding the arms and their registry, for the commands that look at a running system."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from adbandit.core.config import Settings, load_settings
from adbandit.core.errors import AdbanditError
from adbandit.evaluation.deployment import as_trained
from adbandit.storage import ModelRegistry, open_registry
from adbandit.storage.opening import has_registry


@contextmanager
def opened(config: Path | None, data_dir: Path | None) -> Iterator[tuple[Settings, ModelRegistry]]:
    settings = load_settings(config, data_dir=data_dir)
    if not has_registry(settings):
        raise AdbanditError(f"there are no models in {settings.data_dir}; check --data-dir")
    with closing(open_registry(settings)) as registry:
        yield as_trained(settings, registry), registry


def settings_in_force(config: Path | None, data_dir: Path | None) -> Settings:
    """As `opened` has them, also where there is no registry yet."""
    if not has_registry(settings := load_settings(config, data_dir=data_dir)):
        return settings
    with opened(config, data_dir) as (settings, _):
        return settings
