"""A product as the API takes it, and as the database and the rankers keep it."""

from array import array
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, field_validator
from pydantic_core import PydanticCustomError

from adbandit.campaigns.schema import Name
from adbandit.campaigns.storefront.words import category_term, word_term, words
from adbandit.core.config.service import Limits
from adbandit.core.errors import InvalidRequest, RequestTooLarge
from adbandit.core.wire.problems import Where, problem
from adbandit.core.wire.schema import FeatureMap, Id, Money
from adbandit.core.wire.validation import is_array, limit, one_or_many, within

LARGEST_PRODUCT = 2**16  # bytes of JSON
MOST_AT_ONCE = 100_000
_LONGEST_TITLE, _MOST_CATEGORIES = 1000, 64
_TITLE_FEATURES = 32  # words; a search sees all of them
_OWN = ("title", "price", "categories")


class Product(BaseModel):
    """Its title, price, categories and features become the features of its ad."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={
            "examples": [{"id": "p1", "title": "Red kettle", "price": 19.9, "categories": ["home"]}]
        },
    )

    id: Name = Field(description="It is also the id of its ad.")
    title: Annotated[str, Field(strict=True, max_length=_LONGEST_TITLE)] | None = None
    price: Money | None = Field(default=None, description="It is also its ad's `value`.")
    categories: Annotated[list[Id], Field(max_length=_MOST_CATEGORIES)] | None = None
    features: FeatureMap | None = None
    in_stock: bool = Field(default=True, strict=True, description="If false, it never wins.")

    @field_validator("features")
    @classmethod
    def _are_others(cls, features: FeatureMap | None) -> FeatureMap | None:
        if taken := [name for name in _OWN if name in (features or ())]:
            message = "Give {name} as a field of the product, not as a feature"
            raise PydanticCustomError("value", message, {"name": taken[0]})
        return features


class StoredProduct(NamedTuple):
    id: str
    fields: str
    """The `Product`, as JSON. The rest is made from it. All are empty once it is deleted."""
    ad: bytes
    """A candidate of `/rank`, as JSON without its closing brace."""
    terms: bytes
    """Of its categories and of all its words, as 64-bit integers."""
    price: float
    """Negative if it has none."""
    in_stock: int

    @classmethod
    def deleted(cls, id: str) -> "StoredProduct":
        return cls(id, "", b"", b"", -1.0, 0)


PRODUCT = TypeAdapter(Product)


def parse_products(body: object, limits: Limits) -> Iterator[StoredProduct]:
    """A fault raises only when it is reached, so store none before the last has come."""
    if not is_array(body):
        raise InvalidRequest([problem((), "Input should be an array of products", "list_type")])
    seen: set[str] = set()
    for index, product in enumerate(one_or_many(PRODUCT, body, LARGEST_PRODUCT)):
        if index == MOST_AT_ONCE:
            message = f"There are more than {index} products; `adbandit products` takes any number"
            raise RequestTooLarge([problem((), message, "too_long")])
        if product.id in seen:
            message = f"The product id {product.id!r} is repeated"
            raise InvalidRequest([problem([index, "id"], message, "repeated_id")])
        seen.add(product.id)
        yield stored(product, limits, [index])


def stored(product: Product, limits: Limits, where: Where = ()) -> StoredProduct:
    """It refuses a product that would make an auction fail.

    Two spellings of one product, such as a file's and a request's, give the same row.
    """
    title, categories = words(product.title or ""), list(dict.fromkeys(product.categories or ()))
    others = _canonical(product.features or {})
    own = zip(
        _OWN, (title[:_TITLE_FEATURES] or None, product.price, categories or None), strict=True
    )
    features = {name: value for name, value in own if value is not None} | others
    limit(len(features), limits.features, "features", [*where, "features"])
    value = {} if product.price is None else {"value": product.price}
    ad = msgspec.json.encode({"id": product.id, **value, "features": features})
    within(ad, LARGEST_PRODUCT, where)
    searched = {*title, *words(" ".join(categories))}
    terms = array("q", sorted([*map(category_term, categories), *map(word_term, searched)]))
    said = {
        "id": product.id,
        "title": product.title or None,
        "price": product.price,
        "categories": categories or None,
        "features": others or None,
        "in_stock": None if product.in_stock else False,
    }
    fields = msgspec.json.encode({name: one for name, one in said.items() if one is not None})
    price, in_stock = -1.0 if product.price is None else product.price, int(product.in_stock)
    return StoredProduct(product.id, fields.decode(), ad[:-1], terms.tobytes(), price, in_stock)


def _canonical(features: FeatureMap) -> FeatureMap:
    """In the order of their names, without the missing ones, and with 2 for 2.0."""
    return {
        name: int(one) if isinstance(one, float) and one.is_integer() and abs(one) < 1e15 else one
        for name, one in sorted(features.items())
        if one is not None
    }
