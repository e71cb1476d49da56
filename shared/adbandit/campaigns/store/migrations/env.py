"""Alembic runs this, inside the transaction that `Database` has begun."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="adbandit_version"
)
context.run_migrations()
