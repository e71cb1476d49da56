"""The tables as they are today. A change here needs a migration in `migrations/versions`."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

METADATA = MetaData()
_NAME = Text().with_variant(Text(collation="C"), "postgresql")  # sorted by bytes, as in SQLite

state = Table(
    "adbandit_state",
    METADATA,
    Column("name", _NAME, primary_key=True),
    Column("stamp", Double, nullable=False),
    Column("value", LargeBinary, nullable=False),
)
"""Single values, such as the tokens' secret and the plan. Updating a row also serves as a lock."""

revisions, product_revisions = (
    Table(
        name,
        METADATA,
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        Column("time", Double, nullable=False),
    )
    for name in ("adbandit_revisions", "adbandit_product_revisions")
)
"""One for each change. A reader who misses its last one knows of a restore."""

campaigns = Table(
    "adbandit_campaigns",
    METADATA,
    Column("id", _NAME, primary_key=True),
    Column("number", Integer, nullable=False, unique=True),
    Column("revision", BigInteger, nullable=False, index=True),
    Column("fields", Text, nullable=False),  # `CampaignFields`, as JSON
    Column("terms", LargeBinary, nullable=False),  # `Campaign`, as MessagePack
)

products = Table(
    "adbandit_products",
    METADATA,
    Column("id", _NAME, primary_key=True),
    Column("fields", Text, nullable=False),
    Column("ad", LargeBinary, nullable=False),
    Column("terms", LargeBinary, nullable=False),
    Column("price", Double, nullable=False),
    Column("in_stock", Integer, nullable=False),
    Column("revision", BigInteger, nullable=False, index=True),
)
"""As `StoredProduct`. A deleted one keeps its row, so that rankers learn of that."""

lines = Table(
    "adbandit_lines",
    METADATA,
    Column("posted", Double, primary_key=True),
    Column("day", _NAME, primary_key=True),
    Column("advertiser", _NAME, primary_key=True),
    Column("campaign", _NAME, primary_key=True),
    Column("impressions", BigInteger, nullable=False),
    Column("clicks", BigInteger, nullable=False),
    Column("conversions", BigInteger, nullable=False),
    Column("charged", BigInteger, nullable=False),
    Column("credited", BigInteger, nullable=False),
    Index("ix_adbandit_lines_advertiser", "advertiser", "posted"),
)
"""The ledger. It is only added to, and only after the end of every statement given out.

Amounts are in millionths, here and below.
"""

waiting = Table(
    "adbandit_waiting",
    METADATA,
    Column("due", Double, primary_key=True),
    Column("id", BigInteger, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)
"""Counts of impressions that cost nothing, and are not in the ledger yet."""

totals = Table(
    "adbandit_totals",
    METADATA,
    Column("campaign", _NAME, primary_key=True),
    Column("impressions", BigInteger, nullable=False),
    Column("clicks", BigInteger, nullable=False),
    Column("conversions", BigInteger, nullable=False),
    Column("sales", Double, nullable=False),
    Column("spend", BigInteger, nullable=False),
    Column("given_away", Double, nullable=False),  # nothing bounds it, so it is a float
)

daily_spend = Table(
    "adbandit_daily_spend",
    METADATA,
    Column("day", _NAME, primary_key=True),
    Column("campaign", _NAME, primary_key=True),
    Column("spend", BigInteger, nullable=False),
)

losses = Table(
    "adbandit_losses",
    METADATA,
    Column("campaign", _NAME, primary_key=True),
    Column("day", _NAME, nullable=False),
    Column("counts", LargeBinary, nullable=False),  # 64 bits for each of `LOSSES`
    Column("suggested_bid", Double),
)

histories = Table(
    "adbandit_histories",
    METADATA,
    Column("key", LargeBinary, primary_key=True),
    Column("expires", Double, nullable=False, index=True),
    Column("unmatched", Integer, nullable=False),
    Column("value", LargeBinary, nullable=False),
)
"""What the biller knows of each recent request, and of each user's clicks and orders by ad."""
