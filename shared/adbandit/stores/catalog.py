"""An arm's list of versions and its serving pointer: the one small record that rankers poll."""

import time
from typing import Self, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError

from adbandit.errors import AdbanditError, FormatError
from adbandit.schema import Trained

FORMAT = 1
Identity: TypeAlias = tuple[int, float]


class Version(BaseModel):
    """What is known of a snapshot without loading it."""

    model_config = ConfigDict(frozen=True)

    version: int
    created: float
    trained: Trained
    held: str | None = None
    """Why it is held back. The pointer never moves to such a version by itself."""

    @property
    def identity(self) -> Identity:
        """The number alone could come again, after the loss of every copy of the counter."""
        return self.version, self.created


class Catalog(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    revision: int = 0
    """Grows with every change, and with the clock, so that two copies can be put in order."""
    checkpoint: int = 0
    """The revision that wrote the checkpoint; 0 if there is none."""
    versions: tuple[Version, ...] = ()
    """Oldest first."""
    serving: int | None = None
    pinned: bool = False
    """New versions leave the pointer where it is."""
    resume_from: int | None = None
    """After a rollback: the version that the trainer has yet to go back to."""

    @classmethod
    def from_bytes(cls, data: bytes | None, arm: str) -> Self:
        try:
            catalog = cls() if data is None else cls.model_validate_json(data)
        except ValidationError:
            raise FormatError(f"the list of versions of arm {arm} is damaged") from None
        if catalog.format > FORMAT:
            raise FormatError(
                f"the list of versions of arm {arm} has format {catalog.format}; "
                f"this release reads up to {FORMAT}"
            )
        return catalog

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    def find(self, version: int | None) -> Version:
        for known in self.versions:
            if known.version == version:
                return known
        kept = ", ".join(str(known.version) for known in self.versions) or "none"
        raise AdbanditError(f"there is no version {version}; the versions kept are: {kept}")

    def changed(self, **fields: object) -> Self:
        revision = max(self.revision + 1, time.time_ns() // 1000)
        return self.model_copy(update={**fields, "revision": revision})

    def adding(self, version: Version, keep: int) -> Self:
        """With a new version, served unless it is held or the pointer is pinned."""
        if self.resume_from is not None:
            reason = f"made before the trainer had rolled back to version {self.resume_from}"
            version = version.model_copy(update={"held": reason})
        serving = self.serving if self.pinned or version.held else version.version
        versions = (*self.versions, version)
        needed = [v for v in versions[:-keep] if v.version in (serving, self.resume_from)]
        kept = needed + list(versions[-keep:])
        return self.changed(versions=tuple(kept), serving=serving)

    def pinning(self, version: int) -> Self:
        return self.changed(serving=self.find(version).version, pinned=True)

    def rolling_back(self, version: int) -> Self:
        """Serving `version`, with all later ones held. A pin stays, and moves with the pointer."""
        catalog = self.holding(version, None)
        for later in self.versions:
            if later.version > version and not later.held:
                catalog = catalog.holding(later.version, f"rolled back to version {version}")
        return catalog.changed(serving=version, resume_from=version)

    def unpinned(self) -> Self:
        """Serving the newest version that is not held."""
        good = [known.version for known in self.versions if not known.held]
        return self.changed(serving=good[-1] if good else self.serving, pinned=False)

    def holding(self, version: int, reason: str | None) -> Self:
        marked = self.find(version).model_copy(update={"held": reason})
        versions = tuple(marked if v.version == version else v for v in self.versions)
        return self.changed(versions=versions)
