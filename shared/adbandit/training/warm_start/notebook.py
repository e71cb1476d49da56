"""The work of `Bandit.train`. Its messages name keywords and tables, not flags and files."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from adbandit.core.config import Settings
from adbandit.core.config.problems import explain
from adbandit.core.errors import AdbanditError, ConfigError
from adbandit.datasets.frames import as_paths
from adbandit.datasets.log import ClickLog
from adbandit.datasets.options import FileKeys, FileOptions
from adbandit.training.pipeline import Pipeline
from adbandit.training.warm_start import TrainingPlan, check_log, learn_log

T = TypeVar("T")
logger = logging.getLogger(__name__)
_OF_THE_PLAN = ("holdout", "epochs", "negative_rate")


def train(
    pipeline: Pipeline, settings: Settings, data: object, fresh: bool, keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], str | None]:
    """Also returns why the model must not be published, if there is a reason."""
    given = {name: value for name, value in keywords.items() if value is not None}
    with TemporaryDirectory(prefix="adbandit-") as folder:

        def reworded(text: str) -> str:
            text = text.replace(f"{folder}/", "the ")
            return re.sub(
                r"(?<![\w'-])--([a-z][a-z-]*)", lambda m: f"{m[1].replace('-', '_')}=", text
            )

        def warn(text: str) -> None:
            logger.warning("%s", reworded(text))

        try:
            plan = _checked(TrainingPlan, {n: given.pop(n) for n in _OF_THE_PLAN if n in given})
            for name in given.keys() & {"clicks", "ads"}:
                given[name], *more = as_paths(given[name], Path(folder, f"table of {name}"))
                if more:
                    raise ConfigError(f"--{name} takes one table, file or folder")
            options = FileOptions(**dict(_checked(FileKeys, given))).but(
                known_categorical=settings.features.categorical, negative_rate=plan.negative_rate
            )
            log = ClickLog(as_paths(data, Path(folder, "table")), options, settings=settings)
            for text in (*log.warnings, *log.leaks()):
                warn(text)
            check_log(log, settings, warn)
        except AdbanditError as error:
            raise type(error)(reworded(str(error))) from None
        if fresh:
            pipeline.roll_back(None)
        roles = {told.column: told.role for told in log.roles}
        faults: list[str] = []
        result = learn_log(pipeline, log, plan, warn, lambda _: None, faults.append)
        for text in faults:
            warn(text)
        return result | {"columns": roles}, reworded(faults[0]) if faults else None


def _checked(kind: type[T], keywords: Mapping[str, Any]) -> T:
    try:
        return TypeAdapter(kind).validate_python(keywords)
    except ValidationError as error:
        raise ConfigError(explain(error, [*FileKeys.model_fields, *_OF_THE_PLAN])) from None
