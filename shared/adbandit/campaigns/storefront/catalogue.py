"""A ranker's copy of the products, indexed by term, and of which campaigns promote each."""

import threading
import time
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from adbandit.campaigns.storefront.ad_file import AdFile
from adbandit.campaigns.storefront.lists import Lists, grown
from adbandit.campaigns.storefront.words import word_term, words
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.events import NO_FEATURES
from adbandit.core.wire.request import RawCandidate, Request
from adbandit.ranking.index import Index, hashes

BUCKETS = 2**18
"""Terms share so many lists, so whoever reads one checks its members' own terms."""
STOCKED, PRICE, CLICKS, SALES = range(4)
"""The columns of `facts`. The last two are the rates that it was last scored with, or 0."""
_MOST_NOTED = 8192
_CANDIDATES = msgspec.json.Decoder(list[RawCandidate])
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Promotion(NamedTuple):
    """What one campaign promotes."""

    number: int
    id: str
    products: list[str]
    keywords: list[str]


class Catalogue:
    """A product is a row, and a campaign its number. One thread writes, and readers take `lock`.

    A product that is deleted, or only named by a campaign, has a row with no ad.
    """

    def __init__(
        self, folder: Path | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`folder` is for a temporary file."""
        self.lock, self._rows, self.folder = threading.Lock(), Index(), folder
        self.revisions: list[tuple[int, float]] = [(0, 0.0), (0, 0.0)]
        """Of the products and of the campaigns, as `Directory.revision`."""
        self.ads, self._clock = AdFile(folder), clock
        self.facts: Floats = np.zeros((0, 4), np.float32)
        self.scored: Ints = np.zeros(0, np.int64)
        """When each was last a candidate, by the clock of `Retrieval`; 0 for never."""
        self.values: Floats = np.zeros(0, np.float32)
        """The rough value that `Retrieval` last gave each; 0 if none since it changed."""
        self.signatures: Ints = np.zeros(0, np.int64)
        """The `signature` of all its terms, which rules out most products at a glance."""
        self.terms, self.campaigns = Lists(np.int32), Lists(np.int32)
        """Each product's. Of a term it keeps the lower half; the signature has some of the rest."""
        self.promoted, self.keywords = Lists(np.int32), Lists(np.int64)
        """Each campaign's. A keyword is its words' terms, and then 0."""
        self.endings: list[bytes] = []
        """For each campaign, what makes a product's ad its candidate."""
        self.with_term, self.with_keyword = Lists(np.int32, BUCKETS), Lists(np.int32, BUCKETS)
        """The products, and the campaigns, in each bucket."""
        self._changed: Ints = np.zeros(0, np.int64)
        self._changed_at: Floats = np.zeros(0)

    @property
    def empty(self) -> bool:
        return not len(self._rows)

    def find(self, ids: Sequence[str]) -> Ints:
        """Their rows, or -1."""
        return self._rows.find(hashes(ids))[0]

    def put_products(self, changed: Sequence[Sequence[Any]]) -> None:
        """Each is as a `StoredProduct` without its `fields`. Requests wait for it, so give few."""
        ids, ads, packed, prices, stocked = zip(*changed, strict=True)
        rows = self._rows_of(list(ids))
        terms = np.frombuffer(b"".join(packed), np.int64)
        owners = rows.repeat(counts := np.array([len(one) // 8 for one in packed]))
        signatures = np.zeros(len(rows), np.int64)
        np.bitwise_or.at(signatures, np.arange(len(rows)).repeat(counts), signature(terms))
        terms = terms.astype(np.int32)
        # Most changes are of the price or the stock, and a common term's list is long.
        moved = rows[self.terms.differ(rows, counts, terms)]
        new = np.isin(owners, moved)
        owners, terms = owners[new], terms[new]
        self.terms.make_room(owners)
        self.with_term.make_room(terms % BUCKETS)
        with self.lock:
            self.ads.write(rows, ads)
            if len(old := self.terms.joined(moved)):
                self.with_term.remove(old % BUCKETS, _mask(moved, len(self.facts)))
            self.terms.clear(moved)
            self.terms.add(owners, terms)
            self.with_term.add(terms % BUCKETS, owners)
            self.facts[rows, STOCKED], self.facts[rows, PRICE] = stocked, prices
            self.signatures[rows] = signatures
            self._note(rows)

    def put_promotions(self, changed: Sequence[Promotion]) -> None:
        numbers = np.array([one.number for one in changed])
        count = int(numbers.max()) + 1
        rows = self._rows_of([id for one in changed for id in one.products])
        promoters = numbers.repeat([len(one.products) for one in changed])
        keywords = [(one.number, _terms_of(text)) for one in changed for text in one.keywords]
        owners = np.array([number for number, _ in keywords], np.int64)
        buckets = np.array([terms[0] % BUCKETS for _, terms in keywords], np.int64)
        terms = np.fromiter(chain.from_iterable(own for _, own in keywords), np.int64)
        of_terms = owners.repeat([len(own) for _, own in keywords])
        additions = [
            (self.promoted, promoters, rows),
            (self.campaigns, rows, promoters),
            (self.keywords, of_terms, terms),
            (self.with_keyword, buckets, owners),
        ]
        for lists, keys, _ in additions:
            lists.make_room(keys, count * (lists in (self.promoted, self.keywords)))
        with self.lock:
            self.endings += [b""] * (count - len(self.endings))
            replaced = _mask(numbers, len(self.endings))
            self.campaigns.remove(self.promoted.joined(numbers), replaced)
            self.with_keyword.remove(self.keywords.joined(numbers) % BUCKETS, replaced)
            self.promoted.clear(numbers)
            self.keywords.clear(numbers)
            for lists, keys, values in additions:
                lists.add(keys, values)
            for one in changed:
                self.endings[one.number] = b',"campaign":%b}' % msgspec.json.encode(one.id)
            self._note(rows)

    def changed_in(self, seconds: float) -> Ints | None:
        """The products that were changed or promoted in the last seconds; None if very many."""
        first = self._changed_at.searchsorted(self._clock() - seconds)
        return self._changed[first:] if first or len(self._changed) < _MOST_NOTED else None

    def complete(self, request: Request) -> None:
        """For `/rank`. What the request itself says of a product has the last word."""
        if self.empty:
            return
        with self.lock:
            rows = self.find(request.ids)
            places = self.ads.has(rows).tolist()
            ads, stocked = self.ads.read(rows[places]), self.facts[rows[places], STOCKED]
        if not places:
            return
        candidates = request.raw.candidates
        for place, product in zip(
            places, _CANDIDATES.decode(b"[%b}]" % b"},".join(ads)), strict=True
        ):
            given = candidates[place]
            given.value = product.value if given.value is None else given.value
            given.features = _merged(product.features, given.features)
        if sold_out := {places[i] for i in np.flatnonzero(stocked == 0).tolist()}:
            candidates[:] = [one for i, one in enumerate(candidates) if i not in sold_out]
            request.ids = [str(one.id) for one in candidates]

    def _note(self, rows: Ints) -> None:
        times, self.values[rows] = np.full(len(rows), self._clock()), 0
        self._changed = np.append(self._changed, rows)[-_MOST_NOTED:]
        self._changed_at = np.append(self._changed_at, times)[-_MOST_NOTED:]

    def _rows_of(self, ids: list[str]) -> Ints:
        """It adds those that are new."""
        keys, first = hashes(ids), len(self._rows)
        new = keys[self._rows.find(keys)[1]]
        new = new[np.sort(np.unique(new, return_index=True)[1])]  # a later row is a newer product
        count = first + len(new)
        self.ads.make_room(count)
        self.facts, self.scored = grown(self.facts, count), grown(self.scored, count)
        self.signatures, self.values = grown(self.signatures, count), grown(self.values, count)
        for lists in (self.terms, self.campaigns):
            lists.make_room(np.zeros(0, np.int64), count)
        with self.lock:
            self._rows.add(new, np.arange(first, count))
        return self._rows.find(keys)[0]


def signature(terms: Ints) -> Ints:
    """Two bits for each term, as in a Bloom filter."""
    return np.asarray(1 << (terms >> 32 & 63) | 1 << (terms >> 40 & 63))


def _terms_of(keyword: str) -> list[int]:
    """The longest word comes first. The keyword is found by it, since it is likely the rarest."""
    return [*map(word_term, sorted(words(keyword), key=len, reverse=True)), 0]


def _mask(chosen: Ints, length: int) -> Array:
    mask = np.zeros(length, bool)
    mask[chosen] = True
    return mask


def _merged(listed: msgspec.Raw, given: msgspec.Raw) -> msgspec.Raw:
    if given is NO_FEATURES or bytes(given) == b"null":
        return listed
    try:
        return msgspec.Raw(msgspec.json.encode(_MEMBERS.decode(listed) | _MEMBERS.decode(given)))
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return given  # the scorer names its fault
