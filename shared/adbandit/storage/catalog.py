"""An arm's list of versions and its serving pointer: the one small record that rankers poll."""

import time
from typing import Self, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError

from adbandit.core.errors import AdbanditError, FormatError
from adbandit.core.wire.schema import Trained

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
    warm_start: bool = False
    """The last few of these stay, however many versions follow."""
    imported: bool = False
    """It was learnt elsewhere, as in a notebook, and has learnt nothing of the log."""
    retaught: bool = False
    """It was learnt elsewhere, and then taught the log."""

    @property
    def identity(self) -> Identity:
        """The number alone could come again, after the loss of every copy of the counter."""
        return self.version, self.created


class Command(BaseModel):
    """An operator's pin or rollback. It is dated, so that it survives a restore of the registry."""

    model_config = ConfigDict(frozen=True)

    at: int = 0
    """The revision that it made."""
    version: int | None = None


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
    resume_offsets: dict[str, int] | None = None
    """If that version was imported, and taught the log: up to where."""
    pin: Command = Command()
    """The last pin; with no version, the last unpin."""
    rollback: Command = Command()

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
        if "pin" in catalog.model_fields_set:
            return catalog
        # Early catalogs have no commands, so their pin and rollback date from their last write.
        pin = Command(at=catalog.revision, version=catalog.serving if catalog.pinned else None)
        rollback = Command(at=catalog.revision, version=catalog.resume_from)
        return catalog.model_copy(update={"pin": pin, "rollback": rollback})

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    def find(self, version: int | None) -> Version:
        for known in self.versions:
            if known.version == version:
                return known
        kept = ", ".join(str(known.version) for known in self.versions) or "none"
        raise AdbanditError(f"there is no version {version}; the versions kept are: {kept}")

    def changed(self, revision: int = 0, **fields: object) -> Self:
        """`revision` is a further one that the new one must follow."""
        revision = max(self.revision + 1, revision + 1, time.time_ns() // 1000)
        return self.model_copy(update={**fields, "revision": revision})

    def adding(self, version: Version, keep: int) -> Self:
        """With a new version, served unless it is held or the pointer is pinned."""
        if self.resume_from is not None:
            reason = f"made before the trainer had rolled back to version {self.resume_from}"
            version = version.model_copy(update={"held": reason})
        serving = self.serving if self.pinned or version.held else version.version
        versions = sorted((*self.versions, version), key=lambda known: known.version)
        starts = [v.version for v in versions if v.warm_start][-keep:]
        needed = [v for v in versions[:-keep] if v.version in (serving, self.resume_from, *starts)]
        kept = needed + list(versions[-keep:])
        return self.changed(versions=tuple(kept), serving=serving)

    def importing(self, version: Version, keep: int, offsets: dict[str, int] | None) -> Self:
        """As `adding`. Unless it is held, the trainer goes on from it, as after a rollback."""
        if version.held:
            return self.adding(version, keep)
        catalog = self.changed(resume_from=None).adding(version, keep).rolling_back(version.version)
        catalog = catalog.changed(resume_offsets=offsets)
        return catalog.pinning(self.serving) if self.pinned and self.serving else catalog

    def pinning(self, version: int) -> Self:
        catalog = self.changed(serving=self.find(version).version, pinned=True)
        return catalog.model_copy(update={"pin": Command(at=catalog.revision, version=version)})

    def rolling_back(self, version: int) -> Self:
        """Serving `version`, with all later ones held. A pin stays, and moves with the pointer."""
        catalog = self.holding(version, None)
        for later in self.versions:
            if later.version > version and not later.held:
                catalog = catalog.holding(later.version, f"rolled back to version {version}")
        order = Command(at=catalog.revision, version=version)
        return catalog.changed(
            serving=version, resume_from=version, resume_offsets=None, rollback=order
        )

    def unpinned(self) -> Self:
        """Serving the newest version that is not held."""
        good = [known.version for known in self.versions if not known.held]
        catalog = self.changed(serving=good[-1] if good else self.serving, pinned=False)
        return catalog.model_copy(update={"pin": Command(at=catalog.revision)})

    def holding(self, version: int, reason: str | None) -> Self:
        marked = self.find(version).model_copy(update={"held": reason})
        versions = tuple(marked if v.version == version else v for v in self.versions)
        return self.changed(versions=versions)

    @property
    def spare(self) -> list[Version]:
        """Those that neither rankers nor the trainer need."""
        return [v for v in self.versions if v.version not in (self.serving, self.resume_from)]

    def without(self, gone: Version) -> Self:
        if gone not in self.spare:
            return self
        return self.changed(versions=tuple(v for v in self.versions if v != gone))

    @property
    def newest(self) -> int:
        return self.versions[-1].version if self.versions else 0

    def with_commands_of(self, copy: "Catalog") -> Self:
        """With the commands that only `copy` has; itself if there are none.

        Of the versions that only `copy` lists, this can take on the serving one and no other.
        """
        pin = max(self.pin, copy.pin, key=_date)
        # With no checkpoint there is nothing to undo.
        rollback = max(self.rollback, copy.rollback if self.checkpoint else Command(), key=_date)
        if (pin, rollback) == (self.pin, self.rollback):
            return self
        catalog = self.changed(max(pin.at, rollback.at))
        if rollback != self.rollback and rollback.version is not None:
            catalog, version = catalog._listing(rollback.version, copy)
            catalog = catalog.rolling_back(version)
        if pin.version is not None:
            moved = rollback.version if rollback.at > pin.at else None
            catalog, version = catalog._listing(moved or pin.version, copy)
            catalog = catalog.pinning(version)
        elif catalog.pinned:
            catalog = catalog.unpinned()
        return catalog.changed(pin=pin, rollback=rollback)

    def merged(self, copy: "Catalog") -> Self:
        """The later checkpoint of the two with its pointer, under the later commands."""
        if copy.checkpoint <= self.checkpoint:
            return self.with_commands_of(copy)
        both = {
            known.version: known
            for known in (*self.with_commands_of(copy).versions, *copy.versions)
        }
        fields = dict(copy)
        fields["versions"] = tuple(both[number] for number in sorted(both))
        return self.changed(**fields).with_commands_of(self)

    def _listing(self, version: int, copy: "Catalog") -> tuple[Self, int]:
        """With `version` listed. If neither catalog has it, the serving one stands in."""
        listed = {known.version: known for known in self.versions}
        if version not in listed and copy.serving is not None:
            listed.setdefault(version := copy.serving, copy.find(copy.serving))
        versions = tuple(listed[number] for number in sorted(listed))
        return self.changed(versions=versions), version if version in listed else self.newest


def _date(order: Command) -> int:
    return order.at
