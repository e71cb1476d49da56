"""Campaigns and bills."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision, down_revision = "1", None

_NAME = Text().with_variant(Text(collation="C"), "postgresql")


def _sums(*names: str) -> list[Column[int]]:
    return [Column(name, BigInteger, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "adbandit_state",
        Column("name", _NAME, primary_key=True),
        Column("stamp", Double, nullable=False),
        Column("value", LargeBinary, nullable=False),
    )
    op.create_table(
        "adbandit_revisions",
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        Column("time", Double, nullable=False),
    )
    op.create_table(
        "adbandit_campaigns",
        Column("id", _NAME, primary_key=True),
        Column("number", Integer, nullable=False, unique=True),
        Column("revision", BigInteger, nullable=False, index=True),
        Column("fields", Text, nullable=False),
        Column("terms", LargeBinary, nullable=False),
    )
    op.create_table(
        "adbandit_lines",
        Column("posted", Double, primary_key=True),
        *(Column(name, _NAME, primary_key=True) for name in ("day", "advertiser", "campaign")),
        *_sums("impressions", "clicks", "conversions", "charged", "credited"),
    )
    op.create_index("ix_adbandit_lines_advertiser", "adbandit_lines", ["advertiser", "posted"])
    op.create_table(
        "adbandit_waiting",
        Column("due", Double, primary_key=True),
        Column("id", BigInteger, primary_key=True),
        Column("value", LargeBinary, nullable=False),
    )
    op.create_table(
        "adbandit_totals",
        Column("campaign", _NAME, primary_key=True),
        *_sums("impressions", "clicks", "conversions", "spend"),
        Column("sales", Double, nullable=False),
        Column("given_away", Double, nullable=False),
    )
    op.create_table(
        "adbandit_daily_spend",
        Column("day", _NAME, primary_key=True),
        Column("campaign", _NAME, primary_key=True),
        *_sums("spend"),
    )
    op.create_table(
        "adbandit_losses",
        Column("campaign", _NAME, primary_key=True),
        Column("day", _NAME, nullable=False),
        Column("counts", LargeBinary, nullable=False),
        Column("suggested_bid", Double),
    )
    op.create_table(
        "adbandit_histories",
        Column("key", LargeBinary, primary_key=True),
        Column("expires", Double, nullable=False, index=True),
        Column("unmatched", Integer, nullable=False),
        Column("value", LargeBinary, nullable=False),
    )
