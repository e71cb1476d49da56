"""One snapshot's posterior over the click rate of each candidate."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.core.arrays import Floats, Ints
from adbandit.core.config import ArmSettings
from adbandit.core.errors import FormatError
from adbandit.core.wire.schema import Features
from adbandit.model.features import Encoder
from adbandit.model.features.encoder import CONSTANT_TOKEN
from adbandit.model.features.pairs import Pairs, string_token
from adbandit.model.features.tokens import KEY_MASK, TOKEN, Tokens
from adbandit.model.snapshot import Snapshot
from adbandit.ranking.ad_cache import AdCache, Cached, TokenCache, Weighed
from adbandit.ranking.deep import DeepScorer
from adbandit.ranking.draft import Draft
from adbandit.ranking.exploration import auctions_ahead
from adbandit.ranking.index import hashes
from adbandit.ranking.noise import WideNoise
from adbandit.ranking.policies import make_policy
from adbandit.ranking.scores import LOGIT, VARIANCE, Heads, Scores
from adbandit.ranking.shortlist import rehearse
from adbandit.ranking.wide import WideScorer

_CHUNK = 256  # keeps the work in the processor's cache, and lets other requests in between
_STAMPS = count(1)  # version numbers may come again, with other weights


class Ads(NamedTuple):
    """Candidates as the scorer needs them. Equal keys promise equal ids and features."""

    ids: Sequence[str]
    keys: Sequence[Hashable] | Ints
    features: Callable[[list[int]], list[Features]]
    """Gives the features of the ads at these indices; called only for those not cached."""
    groups: Callable[[int], Iterable[range]] | None = None
    """Splits the indices into runs of at most that many, which are scored in turn."""


class Scorer:
    def __init__(self, snapshot: Snapshot, arm: ArmSettings, before: "Scorer | None" = None):
        """It shares the ads that `before` has encoded, if it would encode them alike."""
        self.version, self.model, self.trained = snapshot.version, snapshot.model, snapshot.trained
        self._horizon, self._stamp = snapshot.horizon, next(_STAMPS)
        # Seeded by the version, so that all rankers hold the same heads.
        rng = np.random.default_rng(snapshot.version)
        alike = before if before and before.encoder.state == snapshot.encoder else None
        self.encoder: Encoder = alike.encoder if alike else Encoder(snapshot.encoder)
        self._compared: TokenCache = alike._compared if alike else TokenCache()
        # `hybrid-bayes` switches its network off for as long as that predicts nothing.
        deep = snapshot.deep if snapshot.deep and not snapshot.deep.is_silent() else None
        try:
            self.pairs = Pairs(snapshot.encoder)
            models = [*filter(None, (snapshot.wide, snapshot.conversion))]
            self.wide = WideScorer(models, [arm, arm.as_regression][: len(models)])
            self._noises = [WideNoise(arm, rng)]
            self.deep = DeepScorer(deep, arm.heads, arm.strength, rng) if deep else None
            if snapshot.conversion:
                self._noises.append(WideNoise(arm.as_regression, rng))
            self.pair_weights = [
                self.wide.context_terms(self.pairs.tokens, model) for model in range(len(models))
            ]
            width = snapshot.deep.embeddings.shape[1] if snapshot.deep else 0
            layers = [weights.shape for weights in deep.weights] if deep else []
            self._shapes: object = width, layers, [model.scales.shape for model in models]
            if not (alike and alike._shapes == self._shapes):
                self._rehearse(width, make_policy(arm).samples)
        except (ValueError, IndexError) as error:
            raise FormatError(f"the model's parts do not fit together: {error}") from None
        self._cache: AdCache = (
            alike._cache if alike and alike._cache.width == width else AdCache(width)
        )

    def score(self, context: Features, ads: Ads, heads: Heads, position: int = 0) -> Scores:
        """Of clicks. `ads` is not empty."""
        return self.draft(context, ads, heads, position).clicks()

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
        keys, cache = hashes(ads.keys), self._cache
        models, pairs = len(self._noises) if conversions else 1, len(self.pairs.tokens)
        compared = CONSTANT_TOKEN + self.pairs.contexts.encode(context) if pairs else b""
        size, chunks, wides = len(keys), [], []
        evenly = (range(start, min(start + _CHUNK, size)) for start in range(0, size, _CHUNK))
        for group in ads.groups(_CHUNK) if ads.groups else evenly:
            own = keys[group.start : group.stop]
            with cache.lock:
                cached = cache.get(own, partial(self._encode, ads, group), self._weigh, self._stamp)
                parts = self.wide.score(items, cache.ads, cache.tokens, cached.rows, models)
            if pairs:
                values = self._pair_values(compared, ads, group, own)
                for part, weights in zip(parts, self.pair_weights, strict=False):
                    part[:, LOGIT] += values @ weights.real
                    part[:, VARIANCE] += values**2 @ weights.imag
            chunks.append(cached)
            wides.append(parts)
        if len(chunks) > 1:
            cached = Cached._make(map(np.concatenate, zip(*chunks, strict=True)))
            parts = np.concatenate(wides, axis=1)
        network = self.deep.given(items, cached.embedded) if self.deep else None
        return Draft(cached, parts, self._noises, network, heads, self.wide.bayesian[0])

    def _rehearse(self, width: int, heads: Heads) -> None:
        """Compiles what these weights need, so that no request has to, nor waits for the cache."""
        self._cache = AdCache(width, capacity=1)
        for key in (1, 2):  # the second evicts the first
            draft = self.draft({}, Ads([""], [key], lambda _: [{}]), heads, conversions=True)
        draft.clicks()
        rehearse(draft)

    def _pair_values(self, context: bytes, ads: Ads, group: range, keys: Ints) -> Floats:
        def encode(unknown: list[int]) -> list[bytes]:
            rows = [group[i] for i in unknown]
            described = zip(rows, ads.features(rows), strict=True)
            return [string_token(ads.ids[i]) + self.pairs.ads.encode(ad) for i, ad in described]

        tokens = self._compared.get(keys.tolist(), encode)
        return self.pairs.values(Tokens.from_rows([context]), tokens)

    def _encode(self, ads: Ads, group: range, missing: list[int]) -> tuple[Ints, Tokens]:
        rows = [group[i] for i in missing]
        features = Tokens.from_rows(self.encoder.ads.encode_all(ads.features(rows)))
        names = [f"i{ads.ids[i]}".encode() for i in rows]  # as `ad_row`, without a call for each
        digests = np.fromiter(map(xxh3_64_intdigest, names), np.uint64, len(rows))
        return digests & KEY_MASK, features

    def _weigh(self, ads: Tokens) -> Weighed:
        ahead = auctions_ahead(self._horizon, ads.items["key"][ads.starts[:-1]])
        embedded = self.deep.embed(ads) if self.deep else np.zeros((len(ads), 0), np.float32)
        return Weighed(ahead, self.wide.ad_singles(ads), embedded)
