"""Off-policy evaluation on a click file with propensities."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from adbandit.core.errors import AdbanditError
from adbandit.core.events import LoggedCandidate
from adbandit.core.wire.schema import Features
from adbandit.evaluation.off_policy.estimators import Estimators, Evaluation, Observation
from adbandit.evaluation.off_policy.target import Target
from adbandit.model.features import Example
from adbandit.ranking.scorer import Ads

_MOST_ADS = 10_000
_ROWS_AT_ONCE = 10_000
_EQUAL_BID = LoggedCandidate("", 1.0)


class FileRow(NamedTuple):
    example: Example
    times: int
    """The impressions that it stands for."""
    propensity: float
    target: float
    """The target's chance of the same choice, where a column has it."""


def evaluate_column(rows: Iterable[FileRow], column: str, negative_rate: float = 1.0) -> Evaluation:
    def samples() -> Iterator[Observation]:
        for number, (example, times, propensity, chance) in enumerate(rows):
            if not 0 <= chance <= 1:
                cause = f"{chance!r} is no probability from 0 to 1"
                raise AdbanditError(f"row {number + 1:,} of column {column!r}: {cause}")
            yield Observation(
                number, propensity, chance, True, example.click, example.click, times=times
            )

    return _evaluate(samples(), f"the policy in column {column}", negative_rate)


def evaluate_rows(
    rows: Callable[[], Iterable[FileRow]],
    target: Target,
    negative_rate: float = 1.0,
) -> Evaluation:
    """The target chooses among all ads of the file, at equal bids. `rows` is read twice."""
    if target.arm.policy == "passthrough":
        raise AdbanditError("a file has no order of candidates for passthrough to keep")
    features = _catalogue((row.example for row in rows()), target.needs_model)
    ids, listed = list(features), list(features.values())
    ads = Ads(ids, ids, lambda wanted: [listed[i] for i in wanted])
    places: dict[str | None, int] = {ad: place for place, ad in enumerate(ids)}
    samples = (
        _sample(number, example, propensity, target, ads, places[example.ad_id])._replace(
            times=times
        )
        for number, (example, times, propensity, _) in enumerate(rows())
    )
    return _evaluate(samples, str(target), negative_rate)


def _catalogue(examples: Iterable[Example], ranked: bool) -> dict[str, Features]:
    features: dict[str, Features] = {}
    slots = 0
    for number, example in enumerate(examples):
        slots = max(slots, example.position + 1)
        if example.ad_id is None:
            raise AdbanditError(
                f"row {number + 1:,} names no ad: give the ad's column with --ad-id, or the "
                "target's probabilities with --target"
            )
        if (known := features.setdefault(example.ad_id, example.ad)) != example.ad and ranked:
            name = min(n for n in {*known, *example.ad} if known.get(n) != example.ad.get(n))
            raise AdbanditError(
                f"the ad feature {name!r} of {example.ad_id!r} varies by row, so its value for the "
                "ads that a row did not show is unknown: "
                "give the target's probabilities with --target"
            )
        if len(features) > _MOST_ADS:
            raise AdbanditError(
                f"the file has over {_MOST_ADS:,} ads, too many to be each row's candidates: "
                "give the target's probabilities with --target"
            )
    if slots > len(features):
        raise AdbanditError(
            f"the file has {slots:,} positions, and only {len(features):,} ads to fill them: "
            "check --ad-id and --position, or give the target's probabilities with --target"
        )
    return features


def _sample(
    number: int, example: Example, propensity: float, target: Target, ads: Ads, shown: int
) -> Observation:
    click, count = float(example.click), len(ads.ids)
    if target.snapshot is None:
        return Observation(number, propensity, 1 / count, True, click, click)
    chances, _, rates = target.choose(example.context, ads, [_EQUAL_BID] * count, example.position)
    assert rates is not None
    expected = float(chances @ rates)
    return Observation(
        number, propensity, chances[shown], True, click, click, rates[shown], expected
    )


def _evaluate(samples: Iterable[Observation], target: str, negative_rate: float) -> Evaluation:
    estimators, least, most = Estimators(negative_rate), 1.0, 0.0
    for chunk in _chunks(samples):
        estimators.add(chunk)
        propensities = [sample.propensity for sample in chunk]
        least, most = min(least, *propensities), max(most, *propensities)
    result = estimators.result(target, "ctr")
    if most > 1.001 * least or least > 0.5:  # replay is biased on any log but a uniform one
        result.estimates["replay"] = None
    return result


def _chunks(samples: Iterable[Observation]) -> Iterator[Sequence[Observation]]:
    remaining = iter(samples)
    while chunk := list(islice(remaining, _ROWS_AT_ONCE)):
        yield chunk
