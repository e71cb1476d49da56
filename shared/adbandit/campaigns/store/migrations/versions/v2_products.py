"""The catalogue."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision, down_revision = "2", "1"


def upgrade() -> None:
    op.create_table(
        "adbandit_product_revisions",
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        Column("time", Double, nullable=False),
    )
    op.create_table(
        "adbandit_products",
        Column("id", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
        Column("fields", Text, nullable=False),
        Column("ad", LargeBinary, nullable=False),
        Column("terms", LargeBinary, nullable=False),
        Column("price", Double, nullable=False),
        Column("in_stock", Integer, nullable=False),
        Column("revision", BigInteger, nullable=False, index=True),
    )
