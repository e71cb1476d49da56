"""One snapshot's posterior over the click rate of each candidate."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Array
from adbandit.core.config import ArmSettings
from adbandit.core.errors import FormatError
from adbandit.core.wire.schema import Features
from adbandit.model.features import Encoder
from adbandit.model.features.encoder import CONSTANT_TOKEN, ad_row
from adbandit.model.features.pairs import Pairs, string_token
from adbandit.model.features.tokens import TOKEN, Tokens
from adbandit.model.snapshot import START_LOGIT, Snapshot, WideWeights
from adbandit.ranking.ad_cache import AdCache, AdParts, TokenCache
from adbandit.ranking.deep import DeepScorer
from adbandit.ranking.draft import Draft, WidePart
from adbandit.ranking.noise import WideNoise
from adbandit.ranking.scores import Heads, Scores
from adbandit.ranking.wide import WideScorer

_CHUNK = 256  # keeps the work in the processor's cache, and lets other requests in between
_NO_HEADS, _NO_CROSSES = np.zeros((_CHUNK, 0), np.float32), np.zeros((3, _CHUNK), np.float32)


class Ads(NamedTuple):
    """Candidates as the scorer needs them. Equal keys promise equal ids and features."""

    ids: Sequence[str]
    keys: Sequence[Hashable]
    features: Callable[[list[int]], list[Features]]
    """Gives the features of the ads at these indices; called only for those not cached."""
    groups: Callable[[int], Iterable[range]] | None = None
    """Splits the indices into runs of at most that many, which are scored in turn."""


class _Linear(NamedTuple):
    """The wide part of the model of clicks, or of conversions."""

    wide: WideScorer
    noise: WideNoise
    pair_weights: Array


class Scorer:
    def __init__(self, snapshot: Snapshot, arm: ArmSettings, before: "Scorer | None" = None):
        self.version, self.model, self.trained = snapshot.version, snapshot.model, snapshot.trained
        self.horizon = snapshot.horizon
        # Seeded by the version, so that all rankers hold the same heads.
        rng = np.random.default_rng(snapshot.version)
        self._cache, self._compared = AdCache(), TokenCache()
        self.encoder, self._tokens = Encoder(snapshot.encoder), TokenCache()
        if before and before.encoder.state == snapshot.encoder:
            self.encoder, self._tokens = before.encoder, before._tokens
            self._compared = before._compared
        # `hybrid-bayes` switches its network off for as long as that predicts nothing.
        deep = snapshot.deep if snapshot.deep and not snapshot.deep.is_silent() else None
        try:
            self.pairs = Pairs(snapshot.encoder)
            self.models = [self._linear(snapshot.wide, arm, rng)]
            self.deep = DeepScorer(deep, arm.heads, arm.strength, rng) if deep else None
            if snapshot.conversion:
                self.models.append(self._linear(snapshot.conversion, arm.as_regression, rng))
            # This also compiles what these weights need, so that no request has to.
            draft = self.draft({}, Ads([""], [None], lambda _: [{}]), True, conversions=True)
            draft.clicks()
            if network := draft.network:
                network.scorer.tangent(network.context, network.embedded)
        except (ValueError, IndexError) as error:
            raise FormatError(f"the model's parts do not fit together: {error}") from None

    def score(self, context: Features, ads: Ads, heads: Heads, position: int = 0) -> Scores:
        """Of clicks. `ads` is not empty."""
        return self.draft(context, ads, heads, position).clicks()

    def warm(self, before: "Scorer") -> Iterator[None]:
        """Work out the ads that the last version was asked for, a few at each step."""
        keys = before._cache.keys() if before._tokens is self._tokens else []
        for start in range(0, len(keys), _CHUNK // 2):
            if known := self._tokens.known(keys[start : start + _CHUNK // 2]):
                compute = partial(self._known_parts, list(known.values()))
                self._cache.get(list(known), compute, asked=False)
            yield

    def draft(
        self,
        context: Features,
        ads: Ads,
        heads: Heads,
        position: int = 0,
        conversions: bool = False,
    ) -> Draft:
        """All but the network's part. It includes `conversions` if there is a model of those."""
        items = np.frombuffer(self.encoder.context(context, position), TOKEN)
        models, pairs = self.models[: 1 + conversions], len(self.pairs.tokens)
        shared = [model.wide.context_singles(items) + START_LOGIT for model in models]
        compared = CONSTANT_TOKEN + self.pairs.contexts.encode(context) if pairs else b""
        evenly = (range(start, start + _CHUNK) for start in range(0, len(ads.ids), _CHUNK))
        chunks, embedded = [], []
        for group in ads.groups(_CHUNK) if ads.groups else evenly:
            parts = self._parts(ads, group)
            singles = parts.singles[:, : len(models)] + np.array(shared, np.complex64)
            if pairs:
                singles += self._pair_terms(compared, ads, group, models)
            chunks.append(self._score_chunk(items, singles, parts, heads))
            embedded.append(parts.embedded)
        if len(chunks) > 1:
            by_model = zip(*chunks, strict=True)
            chunks = [[WidePart(*map(np.concatenate, zip(*of, strict=True))) for of in by_model]]
            embedded = [np.concatenate(embedded)]
        network = self.deep.given(items, embedded[0]) if self.deep else None
        return Draft(chunks[0], network, heads, self.models[0].wide.bayesian)

    def _linear(self, weights: WideWeights, arm: ArmSettings, rng: np.random.Generator) -> _Linear:
        wide = WideScorer(weights)
        return _Linear(wide, WideNoise(arm, rng), wide.context_terms(self.pairs.tokens))

    def _score_chunk(
        self, context: Array, singles: Array, ads: AdParts, heads: Heads
    ) -> list[WidePart]:
        found = []
        for i, ((wide, noise, _), own) in enumerate(zip(self.models, singles.T, strict=False)):
            sums = wide.crosses(context, ads) if wide.bayesian else _NO_CROSSES[:, : len(own)]
            of_ad, spread = noise.variances(ads, i, sums[1], sums[2])
            deviations = spread if heads else _NO_HEADS[: len(own)]
            if heads is True:
                deviations = noise.deviations(ads.noise_rows[:, i], spread)
            logit, variance = own.real + sums[0], own.imag + sums[1]
            found.append(WidePart(logit, variance, of_ad, ads.id_keys, deviations))
        return found

    def _pair_terms(self, context: bytes, ads: Ads, group: range, models: list[_Linear]) -> Array:
        """As `AdParts.singles`."""

        def encode(unknown: list[int]) -> list[bytes]:
            rows = [group[i] for i in unknown]
            described = zip(rows, ads.features(rows), strict=True)
            return [string_token(ads.ids[i]) + self.pairs.ads.encode(ad) for i, ad in described]

        tokens = self._compared.get(ads.keys[group.start : group.stop], encode)
        values = self.pairs.values(Tokens.from_rows([context]), tokens)
        weights = np.column_stack([model.pair_weights for model in models])
        return np.asarray(values @ weights.real + values**2 @ weights.imag * 1j, np.complex64)

    def _parts(self, ads: Ads, group: range) -> AdParts:
        keys = ads.keys[group.start : group.stop]

        def compute(missing: list[int]) -> AdParts:
            def encode(unknown: list[int]) -> list[bytes]:
                rows = [group[missing[i]] for i in unknown]
                tokens = self.encoder.ads.encode_all(ads.features(rows))
                return list(map(ad_row, [ads.ids[i] for i in rows], tokens))

            return self._parts_of(self._tokens.get([keys[i] for i in missing], encode))

        return self._cache.get(keys, compute)

    def _known_parts(self, rows: list[bytes], missing: list[int]) -> AdParts:
        return self._parts_of(Tokens.from_rows([rows[i] for i in missing]))

    def _parts_of(self, tokens: Tokens) -> AdParts:
        id_keys, own = tokens.items["key"][tokens.starts[:-1]].astype(np.int64), []
        for wide, noise, _ in self.models:
            singles = wide.ad_singles(tokens)
            own.append((singles, *noise.ad_parts(id_keys, singles.imag)))
        singles, rows, variances = (np.array(column).T for column in zip(*own, strict=True))
        crossed = self.models[0].wide.crossed(tokens)
        embedded = self.deep.embed(tokens) if self.deep else np.zeros((len(tokens), 0), "f4")
        return AdParts(id_keys, singles, rows, variances, *crossed, embedded)
