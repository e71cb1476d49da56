"""`adbandit products`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adbandit_services.cli.click_files import tell_roles, with_file_flags
from adbandit_services.cli.messages import progress_bar, tell, warn
from adbandit_services.cli.options import Config, DataDir

if TYPE_CHECKING:
    from adbandit.datasets.options import FileOptions

_FILE_FLAGS = ("categorical", "sets", "ignore", "format", "encoding", "columns", "decimal")
_Column = Annotated[
    str | None, typer.Option(metavar="COL", help="Its column's name. [default: by the names]")
]


@partial(with_file_flags, names=_FILE_FLAGS)
def products(
    options: "FileOptions",
    file: Annotated[Path, typer.Argument(help="A table with a row for each product.")],
    id: _Column = None,
    title: _Column = None,
    price: _Column = None,
    categories: _Column = None,
    in_stock: _Column = None,
    category_separator: Annotated[
        str | None, typer.Option(metavar="MARK", help="Between a cell's categories. [default: |]")
    ] = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Add or replace products in the catalogue: all of a file's, or none."""
    from adbandit.campaigns.accounts import Accounts
    from adbandit.campaigns.store.database import Database
    from adbandit.campaigns.storefront.product_file.reader import ProductFile
    from adbandit.core.config import load_settings

    settings = load_settings(config, data_dir=data_dir)
    flags = {"id": id, "title": title, "price": price, "categories": categories}
    named = {field: name for field, name in (flags | {"in_stock": in_stock}).items() if name}
    with closing(Database.open(settings)) as database:
        with progress_bar("Reading") as progress:
            found = ProductFile(file, options, named, category_separator, progress)
        tell_roles(found.roles)
        taken = {told.role for told in found.roles}
        if lacking := [field for field in (*flags, "in_stock") if field not in taken]:
            tell(f"  no column: {', '.join(lacking)}")
        for message in found.table.warnings:
            warn(message)
        with progress_bar("Checking") as progress:
            checked = found.checked(settings.limits, progress)
        count = Accounts(database, settings).store_products(checked)
    loaded = f"{count:,} {'product' if count == 1 else 'products'}"
    typer.echo(f"Loaded {loaded} into {database.name}; {found.sold_out:,} out of stock.")
