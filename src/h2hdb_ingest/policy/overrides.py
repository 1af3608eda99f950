"""The user's overrides, which take precedence over every rule."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from h2hdb_ingest.policy.names import leaf, resample_of

type Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
type Gid = Annotated[int, Field(ge=1, lt=2**63)]
type EditedField = Literal["title", "series", "number", "volume", "language", "tags"]

# The least `match_score` of a folder that has the name or the pages of the one overridden.
SAME_NAME_SCORE = 4


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    id: int = Field(default=0, ge=0, lt=2**63)
    made: datetime | None = None
    # The target as the user named it, for display.
    about: str = ""


class PageOverride(_Entry):
    verb: Literal["keep-page", "drop-page"]
    sha256: Sha256

    @property
    def subject(self) -> object:
        return self.sha256


class GalleryOverride(_Entry):
    """`about` is the gallery's locator, and `contents` its digests with and without spam."""

    verb: Literal["prefer", "hide"]
    gid: Gid
    contents: tuple[Sha256, ...] = ()

    @property
    def subject(self) -> object:
        return self.verb, self.gid

    def match_score(self, locator: str, gid: int, raw_content: str | None) -> int:
        """Score how well a gallery matches, even if renamed or downloaded again. 0 is no match."""
        if gid != self.gid:
            return 0
        return (
            8 * (raw_content in self.contents)
            + SAME_NAME_SCORE * (leaf(locator) == leaf(self.about))
            + 2 * (resample_of(locator) == resample_of(self.about))
            + (locator == self.about)
        )


class Distinct(_Entry):
    verb: Literal["distinct"]
    gids: tuple[Gid, Gid]

    @property
    def subject(self) -> object:
        return frozenset(self.gids)


class _Correction(_Entry):
    """A change to metadata. Each is laid over the earlier ones, and replaces none."""

    @property
    def subject(self) -> object:
        return object()  # Equal to no other subject.


class Edit(_Correction):
    """None leaves a field as it is. A tag is written as `name:value`."""

    verb: Literal["edit"]
    gids: tuple[Gid, ...]
    # The fields that lose their earlier edits, and so follow the source again.
    reset: tuple[EditedField, ...] = ()
    title: str | None = None
    series: str | None = None
    number: str | None = None
    # Numbers the galleries in the order of `gids`, counting up from this.
    first_number: int | None = None
    volume: str | None = None
    language: str | None = None
    add_tags: tuple[str, ...] = ()
    remove_tags: tuple[str, ...] = ()


class RenameTag(_Correction):
    verb: Literal["rename-tag"]
    old: str
    new: str


type Override = Annotated[
    PageOverride | GalleryOverride | Distinct | Edit | RenameTag, Field(discriminator="verb")
]


class Overrides(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    version: Literal[1, 2]
    # Kept so that the ID of a removed override is never reused.
    last_id: int = 0
    overrides: tuple[Override, ...]
    # Those that a later one has replaced. Undoing that one brings them back, the last first.
    replaced: tuple[Override, ...] = ()

    @classmethod
    def none(cls) -> Overrides:
        return cls(version=1, overrides=())

    @property
    def digest(self) -> str:
        """A digest of the overrides that affect a plan."""
        relevant = (entry.model_dump_json() for entry in self.overrides if entry.verb != "distinct")
        return hashlib.sha256("".join(relevant).encode()).hexdigest()

    @property
    def ids(self) -> set[int]:
        """The IDs of those that affect a plan, or did so until they were replaced."""
        return {entry.id for entry in (*self.overrides, *self.replaced) if entry.verb != "distinct"}

    @property
    def gids(self) -> set[int]:
        edited = (gid for entry in self.overrides if isinstance(entry, Edit) for gid in entry.gids)
        return {*edited, *(o.gid for o in self.overrides if isinstance(o, GalleryOverride))}

    @property
    def _next_id(self) -> int:
        return max([self.last_id, *(entry.id for entry in self.overrides)]) + 1

    def edits(self) -> list[Edit | RenameTag]:
        return [entry for entry in self.overrides if isinstance(entry, Edit | RenameTag)]

    def pages(self, verb: str) -> dict[str, int]:
        """Map each page's hash to the ID of its override with this verb."""
        return {
            o.sha256: o.id for o in self.overrides if isinstance(o, PageOverride) and o.verb == verb
        }

    def galleries(self, verb: str) -> list[GalleryOverride]:
        return [o for o in self.overrides if isinstance(o, GalleryOverride) and o.verb == verb]

    def about(self, subject: object) -> Override | None:
        return next((entry for entry in self.overrides if entry.subject == subject), None)

    def numbered(self, number: int | None) -> Override | None:
        return next((entry for entry in self.overrides if entry.id == number), None)

    def applying_to(self, verb: str, gid: int, locator: str, applied: list[int]) -> Override | None:
        """Return the override that a pass has applied to this gallery, or that the next will."""
        for entry in self.galleries(verb):
            is_target = entry.gid == gid if verb == "hide" else entry.about == locator
            if is_target or entry.id in applied:
                return entry
        return None

    def distinct_pairs(self) -> set[object]:
        return {entry.subject for entry in self.overrides if isinstance(entry, Distinct)}

    def repeated_by(self, new: Override) -> Override | None:
        """Return the override in force that says the same, if adding `new` would change nothing."""
        rivals: Sequence[Override]
        if new.verb == "prefer":  # The order counts among these, and among edits.
            rivals = self.galleries("prefer")
        elif isinstance(new, _Correction):
            rivals = self.edits()
        else:
            rivals = [entry for entry in self.overrides if entry.subject == new.subject]
        ignored = {"id", "made", "contents" if new.verb == "prefer" else "about"}
        stated = new.model_dump(exclude=ignored)
        return next((o for o in rivals[-1:] if o.model_dump(exclude=ignored) == stated), None)

    def plus(self, new: Override) -> Overrides:
        """Return a copy with `new` added, replacing any override with the same subject."""
        if self.repeated_by(new):
            return self
        number = self._next_id
        old = [entry for entry in self.overrides if entry.subject == new.subject]
        kept = (entry for entry in self.overrides if entry not in old)
        entries = (*kept, new.model_copy(update={"id": number}))
        return Overrides(
            version=1, last_id=number, overrides=entries, replaced=(*self.replaced, *old)
        )

    def plus_hides(self, hides: Sequence[GalleryOverride]) -> Overrides:
        """Return a copy that hides these too. They share an ID, so one undo takes all back."""
        number, hidden = self._next_id, {entry.gid for entry in self.galleries("hide")}
        new = [
            entry.model_copy(update={"id": number}) for entry in hides if entry.gid not in hidden
        ]
        if not new:
            return self
        return self.model_copy(update={"last_id": number, "overrides": (*self.overrides, *new)})

    def without(self, number: int) -> Overrides:
        """Return a copy without this override, and with the one that it replaced."""
        undone = [entry.subject for entry in self.overrides if entry.id == number]
        back = [entry for entry in self.replaced if entry.subject in undone][-1:]
        kept = [entry for entry in self.overrides if entry.id != number]
        return Overrides(
            version=1,
            last_id=self.last_id,
            overrides=tuple(sorted(kept + back, key=lambda entry: entry.id)),
            replaced=tuple(entry for entry in self.replaced if entry not in back),
        )

    def cleared(self) -> Overrides:
        return Overrides(version=1, last_id=self.last_id, overrides=())
