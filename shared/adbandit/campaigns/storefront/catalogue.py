"""A ranker's copy of the products, indexed by term, and of which campaigns promote each."""

import threading
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from adbandit.campaigns.storefront.lists import Lists, Rows, grown
from adbandit.campaigns.storefront.words import word_term, words
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.events import NO_FEATURES
from adbandit.core.wire.request import RawCandidate, Request

BUCKETS = 2**18
"""Terms share so many lists, so whoever reads one checks its members' own terms."""
STOCKED, PRICE, CLICKS, SALES = range(4)
"""The columns of `facts`. The last two are the rates that it was last scored with, or 0."""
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

    def __init__(self) -> None:
        self.lock, self.rows = threading.Lock(), Rows()
        self.revisions: list[tuple[int, float]] = [(0, 0.0), (0, 0.0)]
        """Of the products and of the campaigns, as `Directory.revision`."""
        self.ads: Array = np.zeros(0, object)
        self.facts: Floats = np.zeros((0, 4), np.float32)
        self.scored: Ints = np.zeros(0, np.int64)
        """When each was last a candidate, by the clock of `Retrieval`; 0 for never."""
        self.terms, self.campaigns = Lists(np.int64), Lists(np.int32)
        """Each product's."""
        self.promoted, self.keywords = Lists(np.int32), Lists(np.int64)
        """Each campaign's. A keyword is its words' terms, and then 0."""
        self.endings: list[bytes] = []
        """For each campaign, what makes a product's ad its candidate."""
        self.with_term, self.with_keyword = Lists(np.int32, BUCKETS), Lists(np.int32, BUCKETS)
        """The products, and the campaigns, in each bucket."""

    def put_products(self, changed: Sequence[Sequence[Any]]) -> None:
        """Each is as a `StoredProduct` without its `fields`. Requests wait for it, so give few."""
        ids, ads, packed, prices, stocked = zip(*changed, strict=True)
        rows = self._rows_of(list(ids))
        terms = np.frombuffer(b"".join(packed), np.int64)
        owners = rows.repeat([len(one) // 8 for one in packed])
        before, sizes = self.terms.joined(rows), self.terms.sizes(rows)
        # Most changes are of the price or the stock, and a common term's list is long.
        old = np.split(before, sizes.cumsum()) if len(before) else ()
        same = [row for row, a, b in zip(rows, old, packed, strict=False) if a.tobytes() == b]
        moved, new = np.setdiff1d(rows, same), ~np.isin(owners, same)
        owners, terms = owners[new], terms[new]
        self.terms.make_room(owners)
        self.with_term.make_room(terms % BUCKETS)
        with self.lock:
            self.with_term.remove(self.terms.joined(moved) % BUCKETS, _mask(moved, len(self.ads)))
            self.terms.clear(moved)
            self.terms.add(owners, terms)
            self.with_term.add(terms % BUCKETS, owners)
            self.ads[rows] = np.array(ads, object)
            self.facts[rows, STOCKED], self.facts[rows, PRICE] = stocked, prices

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

    def complete(self, request: Request) -> None:
        """For `/rank`. What the request itself says of a product has the last word."""
        if not self.rows.count:
            return
        with self.lock:
            rows = self.rows.find(request.ids)
            places = [i for i in np.flatnonzero(rows >= 0).tolist() if self.ads[rows[i]]]
            ads, stocked = self.ads[rows[places]], self.facts[rows[places], STOCKED]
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

    def _rows_of(self, ids: list[str]) -> Ints:
        self.rows.make_room(len(ids))
        count = self.rows.count + len(ids)
        self.ads, self.facts = grown(self.ads, count), grown(self.facts, count)
        self.scored = grown(self.scored, count)
        for lists in (self.terms, self.campaigns):
            lists.make_room(np.zeros(0, np.int64), count)
        with self.lock:
            return self.rows.add(ids)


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
