"""The work of `adbandit evaluate`: find the target and the traffic, and word the result."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from adbandit.core.config import Settings, load_settings, make_settings
from adbandit.core.config.text import fold
from adbandit.core.errors import AdbanditError
from adbandit.datasets.log import ClickLog
from adbandit.datasets.options import FileOptions
from adbandit.evaluation.deployment import choose_arm
from adbandit.evaluation.off_policy.estimators import Estimate, Evaluation
from adbandit.evaluation.off_policy.from_file import FileRow, evaluate_column, evaluate_rows
from adbandit.evaluation.off_policy.from_log import Reward, evaluate_log
from adbandit.evaluation.off_policy.target import MODEL_FREE, Target
from adbandit.model.features import EncoderState
from adbandit.model.snapshot import Snapshot
from adbandit.storage import ModelRegistry, Page, replay
from adbandit.storage.opening import has_registry, open_existing_log
from adbandit_services.cli.click_files import open_and_tell
from adbandit_services.cli.messages import progress_bar, tell, warn
from adbandit_services.cli.registry import opened

_NAMES = {"replay": "replay", "ips": "IPS", "snips": "self-normalised IPS", "dr": "doubly robust"}
_EVENTS = {"ctr": "clicks", "revenue": "charges", "conversions": "conversions", "value": "sales"}


class TargetFlags(NamedTuple):
    config: Path | None
    data_dir: Path | None
    arm: str | None
    version: int | None
    policy: str | None


def on_log(flags: TargetFlags, reward: Reward) -> Evaluation:
    settings, target = _find_target(flags)
    with closing(open_existing_log(settings)) as log, progress_bar("Reading") as progress:
        ends = {name: held.stop for name, held in log.bounds().items()}
        size, done = max(sum(map(len, log.bounds().values())), 1), 0

        def read() -> Iterator[Page]:
            nonlocal done
            for page in replay(log, until=ends):
                yield page
                done += len(page.records)
                progress(done / (2 * size))

        return evaluate_log(read, settings, target, reward, time.time())


def on_files(
    paths: Sequence[Path], options: FileOptions, flags: TargetFlags, negative_rate: float
) -> Evaluation:
    if options.extra:
        with closing(_rows(open_and_tell(paths, options), "Weighing")) as rows:
            return evaluate_column(rows, options.extra[0], negative_rate)
    settings, target = _find_target(flags)
    known = target.snapshot.encoder.categorical if target.snapshot else []
    known = [*known, *settings.features.categorical]
    encoder = target.snapshot.encoder if target.snapshot else EncoderState()
    of_ads = [name for name in encoder.ad.names if name not in encoder.context.names]
    options = options.but(known_categorical=known, known_ad_features=of_ads)
    log = open_and_tell(paths, options, settings=settings)
    lacking = [name for name in encoder.ad.names if name not in map(fold, log.ad_features)]
    if lacking and target.needs_model and not log.ad_features:
        raise AdbanditError(
            f"the model knows ads by {', '.join(lacking)}, which the file lacks; "
            "give them with --ads, as for `train`"
        )
    if lacking := lacking + [n for n in encoder.context.names if n not in map(fold, log.context)]:
        warn(f"the file lacks the model's features {', '.join(lacking)}, so it ranks without them")
    if target.snapshot:
        tell("If the model has learnt these rows, the estimates are too high.")
    with closing(_rows(log, "Listing")) as first, closing(_rows(log, "Weighing")) as second:
        return evaluate_rows(iter([first, second]).__next__, target, negative_rate)


def summary(result: Evaluation) -> str:
    unit = "CTR" if result.reward == "ctr" else f"{result.reward} / 1,000 impressions"

    def line(name: str, estimate: Estimate | None, missing: str) -> str:
        if estimate is None:
            return f"  {name:<21}{'-':>9}   {missing}"
        value, low, high = (
            f"{number:.3%}" if result.reward == "ctr" else f"{1000 * number:,.2f}"
            for number in (estimate.value, estimate.low, estimate.high)
        )
        return f"  {name:<21}{value:>9}   {low} to {high}"

    lines = [
        f"Target: {result.target}.",
        f"{result.impressions:,} impressions with {result.clicks:,} {_EVENTS[result.reward]}; "
        f"effective sample size {result.effective_sample_size:,.0f}.",
        f"{unit}, with {result.confidence:.0%} intervals:",
        line("as logged", result.logged, ""),
    ]
    for key, estimate in result.estimates.items():
        missing = "needs uniformly random traffic" if key == "replay" else "no support"
        lines.append(line(_NAMES[key], estimate, missing))
    return "\n".join(lines)


def _rows(log: ClickLog, task: str) -> Generator[FileRow, None, None]:
    """Closing it takes its progress bar down, which must come before an error is printed."""
    with progress_bar(task) as progress:
        for chunk in log.chunks(propensities=True, progress=progress):
            assert chunk.propensities is not None
            yield from map(FileRow, chunk.examples, chunk.counts, chunk.propensities, chunk.extra)


def _find_target(flags: TargetFlags) -> tuple[Settings, Target]:
    settings = load_settings(flags.config, data_dir=flags.data_dir)
    if not has_registry(settings):
        return settings, _target(settings, None, flags)
    with opened(flags.config, flags.data_dir) as (settings, registry):
        return settings, _target(settings, registry, flags)


def _target(settings: Settings, registry: ModelRegistry | None, flags: TargetFlags) -> Target:
    if flags.arm is None and flags.version is None and flags.policy in MODEL_FREE:
        name, snapshot = next(iter(settings.arms)), None
    else:
        name = choose_arm(flags.arm, settings)
        snapshot = _snapshot(registry, name, flags.version)
    arm = settings.arms[name]
    policy = flags.policy or (arm.policy if snapshot or flags.arm else "random")
    values = arm.model_dump(exclude={"learn_from", "start_from"}) | {"policy": policy, "share": 1}
    values["model"] = snapshot.model if snapshot else arm.model
    checked = make_settings({"arms": {name: values}}, {("arms", name, "policy"): "--policy"})
    return Target(name, checked.arms[name], snapshot)


def _snapshot(registry: ModelRegistry | None, arm: str, version: int | None) -> Snapshot | None:
    if registry is None:
        if version is not None:
            raise AdbanditError(f"there is no version {version}, nor any model; check --data-dir")
        return None
    catalog = registry.catalog(arm)
    if (version := catalog.serving if version is None else version) is None:
        return None
    return Snapshot.from_bytes(registry.snapshot(arm, catalog.find(version).version) or b"")
