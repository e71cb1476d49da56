"""One snapshot's posterior over the click rate of each candidate."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.config import ArmSettings
from adbandit.core.errors import FormatError
from adbandit.core.wire.schema import Features
from adbandit.model.features import Encoder
from adbandit.model.features.encoder import CONSTANT_TOKEN, ad_row
from adbandit.model.features.pairs import Pairs, string_token
from adbandit.model.features.tokens import TOKEN, Tokens
from adbandit.model.snapshot import Snapshot
from adbandit.ranking.ad_cache import AD, AdCache, AdParts, TokenCache
from adbandit.ranking.deep import DeepScorer
from adbandit.ranking.draft import Draft
from adbandit.ranking.exploration import auctions_ahead
from adbandit.ranking.index import hashes
from adbandit.ranking.noise import WideNoise
from adbandit.ranking.policies import make_policy
from adbandit.ranking.scores import LOGIT, VARIANCE, Heads, Scores
from adbandit.ranking.shortlist import rehearse
from adbandit.ranking.wide import WideScorer, weights_table

_CHUNK = 256  # keeps the work in the processor's cache, and lets other requests in between
_WARMED = 512  # ads at a step, most of whose work leaves the GIL to requests


class Ads(NamedTuple):
    """Candidates as the scorer needs them. Equal keys promise equal ids and features."""

    ids: Sequence[str]
    keys: Sequence[Hashable] | Ints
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
        self._horizon = snapshot.horizon
        # Seeded by the version, so that all rankers hold the same heads.
        rng = np.random.default_rng(snapshot.version)
        self.encoder = Encoder(snapshot.encoder)
        self._tokens, self._compared = TokenCache(), TokenCache()
        expected = 0
        if before and before.encoder.state == snapshot.encoder:
            self.encoder, self._tokens = before.encoder, before._tokens
            self._compared, expected = before._compared, len(before._cache)
        # `hybrid-bayes` switches its network off for as long as that predicts nothing.
        deep = snapshot.deep if snapshot.deep and not snapshot.deep.is_silent() else None
        try:
            self.pairs = Pairs(snapshot.encoder)
            table = weights_table([*filter(None, (snapshot.wide, snapshot.conversion))])
            self.models = [self._linear(WideScorer(snapshot.wide, arm, table, 0), arm, rng)]
            self.deep = DeepScorer(deep, arm.heads, arm.strength, rng) if deep else None
            if snapshot.conversion:
                of_sales = WideScorer(snapshot.conversion, arm.as_regression, table, 1)
                self.models.append(self._linear(of_sales, arm.as_regression, rng))
            self._cache: AdCache = AdCache(deep.embeddings.shape[1] if deep else 0, expected)
            # This also compiles what these weights need, so that no request has to.
            needed = make_policy(arm).samples
            draft = self.draft({}, Ads([""], [None], lambda _: [{}]), needed, conversions=True)
            draft.clicks()
            rehearse(draft)
        except (ValueError, IndexError) as error:
            raise FormatError(f"the model's parts do not fit together: {error}") from None

    def score(self, context: Features, ads: Ads, heads: Heads, position: int = 0) -> Scores:
        """Of clicks. `ads` is not empty."""
        return self.draft(context, ads, heads, position).clicks()

    def warm(self, before: "Scorer") -> Iterator[None]:
        """Work out the ads that the last version was asked for, a few at each step."""
        keys = before._cache.keys().tolist() if before._tokens is self._tokens else []
        for start in range(0, len(keys), _WARMED):
            if known := self._tokens.known(keys[start : start + _WARMED]):
                compute = partial(self._known_parts, list(known.values()))
                self._cache.get(np.array(list(known)), compute, asked=False)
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
        keys = hashes(ads.keys)
        models, pairs = self.models[: 1 + conversions], len(self.pairs.tokens)
        compared = CONSTANT_TOKEN + self.pairs.contexts.encode(context) if pairs else b""
        count, chunks = len(keys), []
        evenly = (range(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK))
        for group in ads.groups(_CHUNK) if ads.groups else evenly:
            own = keys[group.start : group.stop]
            parts = self._cache.get(own, partial(self._new_parts, ads, group, own))
            wides = [model.wide.score(items, parts.records) for model in models]
            if pairs:
                values = self._pair_values(compared, ads, group, own)
                for part, model in zip(wides, models, strict=True):
                    part[:, LOGIT] += values @ model.pair_weights.real
                    part[:, VARIANCE] += values**2 @ model.pair_weights.imag
            chunks.append([*parts, *wides])
        joined = chunks[0] if len(chunks) == 1 else map(np.concatenate, zip(*chunks, strict=True))
        records, embedded, *wides = joined
        noises = [model.noise for model in models]
        network = self.deep.given(items, embedded) if self.deep else None
        return Draft(records, wides, noises, network, heads, self.models[0].wide.bayesian)

    def _linear(self, wide: WideScorer, arm: ArmSettings, rng: np.random.Generator) -> _Linear:
        return _Linear(wide, WideNoise(arm, rng), wide.context_terms(self.pairs.tokens))

    def _pair_values(self, context: bytes, ads: Ads, group: range, keys: Ints) -> Floats:
        def encode(unknown: list[int]) -> list[bytes]:
            rows = [group[i] for i in unknown]
            described = zip(rows, ads.features(rows), strict=True)
            return [string_token(ads.ids[i]) + self.pairs.ads.encode(ad) for i, ad in described]

        tokens = self._compared.get(keys.tolist(), encode)
        return self.pairs.values(Tokens.from_rows([context]), tokens)

    def _new_parts(self, ads: Ads, group: range, keys: Ints, missing: list[int]) -> AdParts:
        def encode(unknown: list[int]) -> list[bytes]:
            rows = [group[missing[i]] for i in unknown]
            tokens = self.encoder.ads.encode_all(ads.features(rows))
            return list(map(ad_row, [ads.ids[i] for i in rows], tokens))

        return self._parts_of(self._tokens.get(keys[missing].tolist(), encode))

    def _known_parts(self, rows: list[bytes], missing: list[int]) -> AdParts:
        return self._parts_of(Tokens.from_rows([rows[i] for i in missing]))

    def _parts_of(self, tokens: Tokens) -> AdParts:
        ads = np.zeros(len(tokens), AD)
        ads["id_key"] = id_keys = tokens.items["key"][tokens.starts[:-1]]
        ads["ahead"] = auctions_ahead(self._horizon, id_keys)
        for column, model in enumerate(self.models):
            ads["singles"][:, column] = model.wide.ad_singles(tokens)
        self.models[0].wide.set_crossed(ads, tokens)
        embedded = self.deep.embed(tokens) if self.deep else np.zeros((len(tokens), 0), "f4")
        return AdParts(ads, embedded)
