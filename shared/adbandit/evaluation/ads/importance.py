"""Which features and crosses move a model's logit, over an arm's recent rows."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from adbandit.core.arrays import Array
from adbandit.core.config import ArmSettings
from adbandit.core.wire.schema import Features, MissingFeature
from adbandit.evaluation.ads.stats import AdStats, ParsedRow
from adbandit.evaluation.report.ads import FeatureReport, Importance
from adbandit.model.features.encoder import folded
from adbandit.model.snapshot import Snapshot
from adbandit.ranking.explain import Explainer, Source, label
from adbandit.ranking.scorer import Scorer

_UNUSED, _MOST_CROSSES = 0.01, 20  # the first is in logits
_BASE = Source(None, None)


def feature_report(
    stats: AdStats, name: str, snapshot: Snapshot, arm: ArmSettings, missing: list[MissingFeature]
) -> FeatureReport:
    rows, state = stats.read_rows(), snapshot.encoder
    parts = _logits(Scorer(snapshot, arm), rows)
    known = [Source(one, None) for one in state.context.names]
    known += [Source(None, one) for one in state.ad.names]
    whole = defaultdict(lambda: np.zeros(len(rows)), {one: np.zeros(len(rows)) for one in known})
    for source, logits in parts.items():
        for side in {Source(source.context, None), Source(None, source.ad, source.of_id)} - {_BASE}:
            whole[side] += logits
    shared = state.context.names.keys() & state.ad.names.keys()
    features = _ranked(whole, shared)
    crosses = _ranked({s: v for s, v in parts.items() if s not in whole and s != _BASE}, shared)
    return FeatureReport(
        arm=name,
        model_version=snapshot.version,
        rows=len(rows),
        features=[one for one in features if one.logit >= _UNUSED],
        crosses=[one for one in crosses if one.logit >= _UNUSED][:_MOST_CROSSES],
        unused=[one.feature for one in features if one.logit < _UNUSED],
        missing=missing,
    )


def _logits(scorer: Scorer, rows: list[ParsedRow]) -> dict[Source, Array]:
    """A cross with a feature that never varies only restates the other feature."""
    steady_own, steady_theirs = _steady([r[0] for r in rows]), _steady([r[2] for r in rows])
    one_ad = len({row[1] for row in rows}) == 1
    parts: dict[Source, Array] = defaultdict(lambda: np.zeros(len(rows)))
    for n, (context, ad_id, ad) in enumerate(rows):
        for source, logit in Explainer(scorer, context).logits(ad_id, ad).items():
            own, theirs = (name and folded(name) for name in source[:2])
            own = None if own in steady_own else own
            theirs = None if theirs in steady_theirs else theirs
            parts[Source(own, theirs, source.of_id and not one_ad)][n] += logit
    return parts


def _steady(sides: list[Features]) -> set[str]:
    """The names that have one value throughout."""
    first, *rest = [{folded(name): value for name, value in side.items()} for side in sides] or [{}]
    return {name for name, value in first.items() if all(row.get(name) == value for row in rest)}


def _ranked(parts: Mapping[Source, Array], shared: set[str]) -> list[Importance]:
    found = (Importance(feature=label(one, shared), logit=v.std()) for one, v in parts.items())
    return sorted(found, key=lambda one: -one.logit)
