"""What a user may say about their click files; all of it is worked out when left unsaid."""

from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict

from adbandit.config.base import Listed, Section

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
    label: str | None = None
    click_value: str | None = None
    """The label's value that means a click."""
    ad_id: str | None = None
    position: str | None = None
    propensity: str | None = None
    ad_features: Names = ()
    ads: Path | None = None
    """A second file with a row of features for each ad id."""
    categorical: Names = ()
    ignore: Names = ()


class FileOptions(FileKeys):
    known_categorical: Names = ()
    """As `categorical`, but from the settings or a model, so the file need not have them."""
    extra: Names = ()
    """Columns to hand over beside the examples, in `Chunk.extra`; they are no features."""

    def but(self, **changes: object) -> "FileOptions":
        return FileOptions.model_validate(self.model_dump() | changes)
