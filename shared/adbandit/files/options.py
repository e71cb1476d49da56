"""What a user may say about their click files; all of it is worked out when left unsaid."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """A column is given by its name, in any letter case, or by its number from 0."""

    format: str | None = None
    """csv, tsv, jsonl, parquet or criteo."""
    columns: Sequence[str] = ()
    """Names for the columns of a file without a header."""
    decimal: str | None = None
    """The decimal mark, for files where nothing shows what 1,234 means."""
    label: str | None = None
    click_value: str | None = None
    """The label's value that means a click."""
    ad_id: str | None = None
    position: str | None = None
    propensity: str | None = None
    ad_features: Sequence[str] = ()
    ads: Path | None = None
    """A second file with a row of features for each ad id."""
    categorical: Sequence[str] = ()
    known_categorical: Sequence[str] = ()
    """As `categorical`, but from the settings or a model, so the file need not have them."""
    ignore: Sequence[str] = ()
    extra: Sequence[str] = ()
    """Columns to hand over beside the examples, in `Chunk.extra`; they are no features."""
