"""One snapshot's posterior over the click rate of each candidate."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from adbandit.arrays import Array, Floats, Ints, sigmoid
from adbandit.config import ArmSettings
from adbandit.errors import FormatError
from adbandit.features import Encoder
from adbandit.features.encoder import CONSTANT_TOKEN, ad_row
from adbandit.features.pairs import Pairs, string_token
from adbandit.features.tokens import TOKEN, Tokens
from adbandit.ranking.ad_cache import AdCache, AdParts, TokenCache
from adbandit.ranking.deep import DeepScorer
from adbandit.ranking.noise import WideNoise
from adbandit.ranking.wide import WideScorer
from adbandit.schema import Features
from adbandit.snapshot import START_LOGIT, Snapshot

_CHUNK = 256  # keeps the work in the processor's cache, and lets other requests in between
_CONTESTED = 0.06  # the c of equation 19
_NO_HEADS = np.zeros((_CHUNK, 0), np.float32)
_HERMITE = np.polynomial.hermite_e.hermegauss(7)  # quadrature for a standard normal
_NODES: list[float] = _HERMITE[0].tolist()
_WEIGHTS: list[float] = (_HERMITE[1] / _HERMITE[1].sum()).tolist()


class Ads(NamedTuple):
    """Candidates as the scorer needs them. Equal keys promise equal ids and features."""

    ids: Sequence[str]
    keys: Sequence[Hashable]
    features: Callable[[list[int]], list[Features]]
    """Gives the features of the ads at these indices; called only for those not cached."""
    groups: Callable[[int], Iterable[range]] | None = None
    """Splits the indices into runs of at most that many, which are scored in turn."""

    def take(self, rows: list[int]) -> "Ads":
        ids, keys = [self.ids[i] for i in rows], [self.keys[i] for i in rows]
        return Ads(ids, keys, lambda some: self.features([rows[i] for i in some]))


class Scores(NamedTuple):
    """One row for each candidate."""

    ctr: Floats
    logit: Floats
    variance: Floats
    """Of the logit."""
    own_variance: Floats
    """The part of it that comes from the ad's own features, whatever the context."""
    id_keys: Ints
    deviations: Floats
    """(candidates, heads): each head less `logit`; no columns unless heads were asked for."""

    @property
    def heads(self) -> Floats:
        return self.deviations + self.logit[:, None]

    def take(self, rows: Ints) -> "Scores":
        return Scores._make(column[rows] for column in self)

    def worth_knowing(self, trials: Floats) -> "Scores":
        """With heads that stray as far as so many future trials of each ad can repay (19)."""
        gain = trials * (self.ctr * (1 - self.ctr) * self.own_variance)
        reach = np.sqrt(np.log1p((_CONTESTED * gain) ** 2, dtype=np.float32) / 2)
        return self._replace(deviations=self.deviations * reach[:, None])

    def uncertainty(self, row: int) -> float:
        """The posterior standard deviation of the click rate. NumPy is slower on so few numbers."""
        logit, deviation = self.logit.item(row), math.sqrt(self.variance.item(row))
        if not deviation:
            return 0.0
        rates = [0.5 + 0.5 * math.tanh((logit + deviation * node) / 2) for node in _NODES]
        mean = sum(map(mul, rates, _WEIGHTS))
        return math.sqrt(sum(map(mul, [(rate - mean) ** 2 for rate in rates], _WEIGHTS)))


def mean_rate(logit: Floats, variance: Floats) -> Floats:
    """The mean click rate under a normal logit."""
    rates: Floats = sigmoid(logit[:, None] + np.sqrt(variance)[:, None] * _NODES) @ _WEIGHTS
    return rates


class Scorer:
    def __init__(self, snapshot: Snapshot, arm: ArmSettings, before: "Scorer | None" = None):
        self.version, self.model, self.trained = snapshot.version, snapshot.model, snapshot.trained
        # Seeded by the version, so that all rankers hold the same heads.
        rng = np.random.default_rng(snapshot.version)
        self._cache = AdCache()
        self._encoder, self._tokens = Encoder(snapshot.encoder), TokenCache()
        self._compared = TokenCache()
        if before and before._encoder.state == snapshot.encoder:
            self._encoder, self._tokens = before._encoder, before._tokens
            self._compared = before._compared
        # `hybrid-bayes` switches its network off for as long as that predicts nothing.
        deep = snapshot.deep if snapshot.deep and not snapshot.deep.is_silent() else None
        try:
            self._wide = WideScorer(snapshot.wide)
            self._pairs = Pairs(snapshot.encoder) if snapshot.encoder.pairs else None
            self._pair_weights = (
                self._wide.context_terms(self._pairs.tokens) if self._pairs else None
            )
            self._noise = WideNoise(arm, rng)
            self._deep = DeepScorer(deep, arm.heads, arm.strength, rng) if deep else None
            self.score({}, Ads([""], [None], lambda _: [{}]), heads=True)
        except (ValueError, IndexError) as error:
            raise FormatError(f"the model's parts do not fit together: {error}") from None

    def score(self, context: Features, ads: Ads, heads: bool, position: int = 0) -> Scores:
        """`ads` is not empty."""
        items = np.frombuffer(self._encoder.context(context, position), TOKEN)
        shared = self._wide.context_singles(items) + START_LOGIT
        first = self._deep.context_part(items) if self._deep else None
        compared = CONSTANT_TOKEN + self._pairs.contexts.encode(context) if self._pairs else b""
        evenly = (range(start, start + _CHUNK) for start in range(0, len(ads.ids), _CHUNK))
        chunks = [
            self._score_chunk(
                items,
                shared + self._pair_terms(compared, ads, group),
                first,
                self._parts(ads, group),
                heads,
            )
            for group in (ads.groups(_CHUNK) if ads.groups else evenly)
        ]
        if len(chunks) == 1:
            return chunks[0]
        return Scores(*[np.concatenate(columns) for columns in zip(*chunks, strict=True)])

    def _score_chunk(
        self, context: Array, shared: Any, first: Floats | None, ads: AdParts, heads: bool
    ) -> Scores:
        logit, variance = ads.singles.real + shared.real, ads.singles.imag + shared.imag
        cross_variance: Floats | float = 0.0
        if self._wide.bayesian:
            mean, cross_variance = self._wide.crosses(context, ads)
            logit += mean
            variance += cross_variance
        deviations = (
            self._noise.deviations(ads, cross_variance) if heads else _NO_HEADS[: len(logit)]
        )
        if self._deep and first is not None:
            units = self._deep.bottom(first, ads.embedded)
            mean, dropout_variance = self._deep.moments(units)
            logit += mean
            variance += dropout_variance + self._deep.unlearnt_variance
            if heads:
                deviations += units @ self._deep.deviations
        # A network trained under dropout is calibrated as the mean of its heads; the Bayesian
        # models are calibrated at their mode.
        ctr = sigmoid(logit) if self._wide.bayesian else mean_rate(logit, variance)
        return Scores(ctr, logit, variance, ads.singles.imag, ads.id_keys, deviations)

    def _pair_terms(self, context: bytes, ads: Ads, group: range) -> Any:
        """For each ad, mean + variance x 1j."""
        pairs, weights = self._pairs, self._pair_weights
        if pairs is None or weights is None:
            return 0

        def encode(unknown: list[int]) -> list[bytes]:
            rows = [group[i] for i in unknown]
            described = zip(rows, ads.features(rows), strict=True)
            return [string_token(ads.ids[i]) + pairs.ads.encode(ad) for i, ad in described]

        tokens = self._compared.get(ads.keys[group.start : group.stop], encode)
        values = pairs.values(Tokens.from_rows([context]), tokens)
        return (values @ weights.real + values**2 @ weights.imag * 1j).astype(np.complex64)

    def _parts(self, ads: Ads, group: range) -> AdParts:
        keys = ads.keys[group.start : group.stop]

        def compute(missing: list[int]) -> AdParts:
            def encode(unknown: list[int]) -> list[bytes]:
                rows = [group[missing[i]] for i in unknown]
                tokens = self._encoder.ads.encode_all(ads.features(rows))
                return list(map(ad_row, [ads.ids[i] for i in rows], tokens))

            tokens = self._tokens.get([keys[i] for i in missing], encode)
            nothing = np.zeros((len(tokens), 0), np.float32)
            id_keys = tokens.items["key"][tokens.starts[:-1]].astype(np.int64)
            singles = self._wide.ad_singles(tokens)
            rows, variances = self._noise.ad_parts(id_keys, singles.imag)
            return AdParts(
                id_keys,
                singles,
                rows,
                variances,
                *self._wide.crossed(tokens),
                self._deep.embed(tokens) if self._deep else nothing,
            )

        return self._cache.get(keys, compute)


def conversion_scorer(snapshot: Snapshot, arm: ArmSettings, clicks: Scorer) -> Scorer:
    """Its `ctr` is conversions per click. It shares the tokens of the scorer of `clicks`."""
    if snapshot.conversion is None:
        return Scorer(Snapshot.untrained("blr"), arm)
    version = snapshot.version + 2**32  # so that its heads are independent of theirs
    own = replace(snapshot, version=version, wide=snapshot.conversion, deep=None)
    return Scorer(own, arm.of_conversions, clicks)
