"""One snapshot's posterior over the click rate of each candidate."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import mul
from typing import Literal, NamedTuple, TypeAlias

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
from adbandit.snapshot import START_LOGIT, Snapshot, WideWeights

_CHUNK = 256  # keeps the work in the processor's cache, and lets other requests in between
_CONTESTED = 0.04  # the c of equation 19
_NO_HEADS = np.zeros((_CHUNK, 0), np.float32)
_HERMITE = np.polynomial.hermite_e.hermegauss(7)  # quadrature for a standard normal
_NODES: list[float] = _HERMITE[0].tolist()
_WEIGHTS: list[float] = (_HERMITE[1] / _HERMITE[1].sum()).tolist()

Heads: TypeAlias = bool | Literal["spread"]
"""With "spread", `Scores.deviations` has one column: the standard deviation of the heads."""


class Ads(NamedTuple):
    """Candidates as the scorer needs them. Equal keys promise equal ids and features."""

    ids: Sequence[str]
    keys: Sequence[Hashable]
    features: Callable[[list[int]], list[Features]]
    """Gives the features of the ads at these indices; called only for those not cached."""
    groups: Callable[[int], Iterable[range]] | None = None
    """Splits the indices into runs of at most that many, which are scored in turn."""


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

    def reach(self, trials: Floats) -> Floats:
        """The posterior deviations that so many future trials of each ad can repay (19)."""
        gain = (trials * self.ctr * (1 - self.ctr)).astype(np.float32) * self.own_variance
        return np.sqrt(np.log1p(gain * gain * _CONTESTED**2) * 0.5)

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


class _Linear(NamedTuple):
    """The wide part of the model of clicks, or of conversions."""

    wide: WideScorer
    noise: WideNoise
    pair_weights: Array


class Scorer:
    def __init__(self, snapshot: Snapshot, arm: ArmSettings, before: "Scorer | None" = None):
        self.version, self.model, self.trained = snapshot.version, snapshot.model, snapshot.trained
        # Seeded by the version, so that all rankers hold the same heads.
        rng = np.random.default_rng(snapshot.version)
        self._cache, self._compared, self._strength = AdCache(), TokenCache(), arm.strength
        self._encoder, self._tokens = Encoder(snapshot.encoder), TokenCache()
        if before and before._encoder.state == snapshot.encoder:
            self._encoder, self._tokens = before._encoder, before._tokens
            self._compared = before._compared
        # `hybrid-bayes` switches its network off for as long as that predicts nothing.
        deep = snapshot.deep if snapshot.deep and not snapshot.deep.is_silent() else None
        try:
            self._pairs = Pairs(snapshot.encoder)
            self._models = [self._linear(snapshot.wide, arm, rng)]
            self._deep = DeepScorer(deep, arm.heads, arm.strength, rng) if deep else None
            if snapshot.conversion:
                self._models.append(self._linear(snapshot.conversion, arm.as_regression, rng))
            self.score_all({}, Ads([""], [None], lambda _: [{}]), True, conversions=True)
        except (ValueError, IndexError) as error:
            raise FormatError(f"the model's parts do not fit together: {error}") from None

    def score(self, context: Features, ads: Ads, heads: Heads, position: int = 0) -> Scores:
        """Of clicks. `ads` is not empty."""
        return self.score_all(context, ads, heads, position)[0]

    def score_all(
        self,
        context: Features,
        ads: Ads,
        heads: Heads,
        position: int = 0,
        conversions: bool = False,
    ) -> list[Scores]:
        """Of clicks, and then of `conversions` if there is a model of those."""
        items = np.frombuffer(self._encoder.context(context, position), TOKEN)
        models, pairs = self._models[: 1 + conversions], len(self._pairs.tokens)
        shared = [model.wide.context_singles(items) + START_LOGIT for model in models]
        first = self._deep.context_part(items) if self._deep else None
        compared = CONSTANT_TOKEN + self._pairs.contexts.encode(context) if pairs else b""
        evenly = (range(start, start + _CHUNK) for start in range(0, len(ads.ids), _CHUNK))
        chunks = []
        for group in ads.groups(_CHUNK) if ads.groups else evenly:
            parts = self._parts(ads, group)
            singles = parts.singles[:, : len(models)] + np.array(shared, np.complex64)
            if pairs:
                singles += self._pair_terms(compared, ads, group, models)
            chunks.append(self._score_chunk(items, singles, first, parts, heads))
        if len(chunks) == 1:
            return chunks[0]
        return [
            Scores(*map(np.concatenate, zip(*of, strict=True))) for of in zip(*chunks, strict=True)
        ]

    def _linear(self, weights: WideWeights, arm: ArmSettings, rng: np.random.Generator) -> _Linear:
        wide = WideScorer(weights)
        return _Linear(wide, WideNoise(weights, arm, rng), wide.context_terms(self._pairs.tokens))

    def _score_chunk(
        self, context: Array, singles: Array, first: Floats | None, ads: AdParts, heads: Heads
    ) -> list[Scores]:
        found, crosses = [], None
        for i, ((wide, noise, _), own) in enumerate(zip(self._models, singles.T, strict=False)):
            logit, variance = own.real.copy(), own.imag.copy()
            cross_variance: Floats | float = 0.0
            if wide.bayesian:
                crosses = crosses or wide.lay_out(context, ads)
                mean, cross_variance = wide.crosses(crosses)
                logit += mean
                variance += cross_variance
            deviations = _NO_HEADS[: len(logit)]
            spread = (
                noise.variances(ads.noise_variances[:, i], cross_variance) if heads else variance
            )
            if heads is True:
                deviations = noise.deviations(ads.noise_rows[:, i], spread)
            if self._deep and first is not None and not i:
                units = self._deep.bottom(first, ads.embedded)
                mean, dropout_variance = self._deep.moments(units)
                logit += mean
                variance += dropout_variance + self._deep.unlearnt_variance
                spread = spread + self._strength**2 * dropout_variance
                if heads is True:
                    deviations += units @ self._deep.deviations
            if heads == "spread":
                deviations = np.sqrt(spread)[:, None]
            # A network trained under dropout is calibrated as the mean of its heads; the Bayesian
            # models are calibrated at their mode.
            rate = sigmoid(logit) if wide.bayesian else mean_rate(logit, variance)
            of_ads = ads.singles[:, i].imag
            found.append(Scores(rate, logit, variance, of_ads, ads.id_keys, deviations))
        return found

    def _pair_terms(self, context: bytes, ads: Ads, group: range, models: list[_Linear]) -> Array:
        """As `AdParts.singles`."""

        def encode(unknown: list[int]) -> list[bytes]:
            rows = [group[i] for i in unknown]
            described = zip(rows, ads.features(rows), strict=True)
            return [string_token(ads.ids[i]) + self._pairs.ads.encode(ad) for i, ad in described]

        tokens = self._compared.get(ads.keys[group.start : group.stop], encode)
        values = self._pairs.values(Tokens.from_rows([context]), tokens)
        weights = np.column_stack([model.pair_weights for model in models])
        return np.asarray(values @ weights.real + values**2 @ weights.imag * 1j, np.complex64)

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
            own = []
            for wide, noise, _ in self._models:
                singles = wide.ad_singles(tokens)
                own.append((singles, *noise.ad_parts(id_keys, singles.imag)))
            singles, rows, variances = (np.array(column).T for column in zip(*own, strict=True))
            return AdParts(
                id_keys,
                singles,
                rows,
                variances,
                *self._models[0].wide.crossed(tokens),
                self._deep.embed(tokens) if self._deep else nothing,
            )

        return self._cache.get(keys, compute)
