"""The options for reading click files. Whatever is not given is inferred."""

from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict

from adbandit.core.config.base import Listed, Section

Names = Annotated[tuple[str, ...], Listed]


class FileKeys(Section):
    """The flags of `train`, and the keys of a world that is made from a click file.

    A column is given by its name, in any letter case, or by its number from 0.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    format: str | None = None
    """csv, tsv, jsonl, parquet or criteo."""
    columns: Names = ()
    """Names for the columns of a file without a header."""
    decimal: str | None = None
    """The decimal mark, for files where nothing shows what 1,234 means."""
    encoding: str | None = None
    label: str | None = None
    click_value: str | None = None
    """The label's value that means a click."""
    ad_id: str | None = None
    position: str | None = None
    propensity: str | None = None
    time: str | None = None
    impressions: str | None = None
    """A row stands for so many, and its label is a count."""
    event: str | None = None
    """A row is an impression or a click, as this column says."""
    conversion: str | None = None
    """Says which clicks converted. It may be in the file of clicks."""
    clicks: Path | None = None
    """A second file with a row for each click."""
    sets: Names = ()
    ad_features: Names = ()
    ads: Path | None = None
    """A second file with a row of features for each ad id."""
    categorical: Names = ()
    ignore: Names = ()


class FileOptions(FileKeys):
    known_categorical: Names = ()
    """As `categorical`, but from the settings or a model, so the file need not have them."""
    known_ad_features: Names = ()
    negative_rate: float = 1.0
    """As the reader's caller will apply it; a column of weights must agree."""
    ids_only: bool = False
    """The file may have a single column."""
    verbatim: str = ""
    """A pattern of folded names. Those columns' cells are kept as JSON, and not examined."""
    extra: Names = ()
    """A column of numbers to hand over in `Chunk.extra`; it is no feature."""

    def but(self, **changes: object) -> "FileOptions":
        return FileOptions.model_validate(self.model_dump() | changes)

    def for_another_file(self, **changes: object) -> "FileOptions":
        """A column's number counts in the log, not there."""
        lists = {
            key: [name for name in getattr(self, key) if not name.lstrip("-").isdigit()]
            for key in ("categorical", "sets", "ignore")
        }
        return self.but(format=None, columns=(), label=None, conversion=None, **lists, **changes)
