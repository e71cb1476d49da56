"""Writing products, and keeping a ranker's catalogue up with what others have written."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
from sqlalchemy import Connection, func, select

from adbandit.campaigns.store import tables
from adbandit.campaigns.store.bulk import upsert
from adbandit.campaigns.store.changes import newest_revision
from adbandit.campaigns.store.database import CATALOGUE, lock_state
from adbandit.campaigns.store.tables import campaigns, product_revisions, products
from adbandit.campaigns.storefront.catalogue import Catalogue, Promotion
from adbandit.campaigns.storefront.products import StoredProduct

_WRITTEN_AT_ONCE, _READ_AT_ONCE = 5000, 500
_KEPT_REVISIONS = 100_000  # a ranker that is further behind reads all products again


class _Promoted(msgspec.Struct):
    """Of `CampaignFields`."""

    products: list[str] | None = None
    keywords: list[str] | None = None


_PROMOTED = msgspec.json.Decoder(_Promoted)


def write_products(db: Connection, given: Iterable[StoredProduct], now: float) -> int:
    """Their ids are distinct. One that is unchanged costs the rankers nothing."""
    lock_state(db, CATALOGUE)  # so that revisions are committed in the order of their numbers
    number = product_revisions.c.number
    revision, count, left = (db.scalar(select(func.max(number))) or 0) + 1, 0, iter(given)
    while rows := [(*one, revision) for one in islice(left, _WRITTEN_AT_ONCE)]:
        upsert(db, products, rows, unless_same="fields")
        count += len(rows)
    db.execute(product_revisions.insert(), {"number": revision, "time": now})
    db.execute(product_revisions.delete().where(number < revision - _KEPT_REVISIONS))
    return count


def loaded_among(db: Connection, ids: Sequence[str]) -> set[str]:
    query = select(products.c.id).where(products.c.id.in_(ids), products.c.fields != "")
    return set(db.scalars(query))


def has_products(db: Connection) -> bool:
    return db.scalar(select(products.c.id).limit(1)) is not None


def follow_catalogue(db: Connection, catalogue: Catalogue) -> Catalogue:
    """Brings it up to date, in small steps. After a restore of the database it makes a new one."""
    counted = product_revisions, tables.revisions
    found = [newest_revision(db, *pair) for pair in zip(counted, catalogue.revisions, strict=True)]
    if any(restored for _, restored in found):
        catalogue = Catalogue(catalogue.folder)
    newest, known = [revision for revision, _ in found], catalogue.revisions
    streamed = {"yield_per": _READ_AT_ONCE}
    if newest[0] != known[0]:
        columns = products.c["id", "ad", "terms", "price", "in_stock"]
        query = select(*columns).where(products.c.revision > known[0][0])
        for rows in db.execute(query, execution_options=streamed).partitions():
            catalogue.put_products(rows)
    if newest[1] != known[1]:
        query = select(*campaigns.c["number", "id", "fields"])
        query = query.where(campaigns.c.revision > known[1][0])
        for changed in _promotions(db.execute(query, execution_options=streamed)):
            catalogue.put_promotions(changed)
    catalogue.revisions = newest
    return catalogue


def _promotions(rows: Iterable[Sequence[Any]]) -> Iterator[list[Promotion]]:
    """A few thousand products at a time."""
    found, size = [], 0
    for number, id, fields in rows:
        own = _PROMOTED.decode(fields)
        found.append(one := Promotion(number, id, own.products or [], own.keywords or []))
        if (size := size + 1 + len(one.products) + 4 * len(one.keywords)) > 4 * _READ_AT_ONCE:
            yield found
            found, size = [], 0
    if found:
        yield found
