"""The decisions that have been made or undone, but that no pass has applied yet."""

from dataclasses import dataclass

import anyio

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.galleries import GalleryRecord, overridden_locators
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.undo import accepted_overrides
from h2hdb_ingest.policy.edits import parse_tag, tag_key
from h2hdb_ingest.policy.overrides import Edit, Override, RenameTag
from h2hdb_ingest.store.overrides import read_overrides


@dataclass(frozen=True)
class Pending:
    """The pending overrides and the galleries that they affect. False if there are none."""

    ids: set[int]
    # Those that were undone or replaced, but are still in effect.
    undone: list[Override]
    _locators: set[str]
    _edited_gids: set[int]
    # Both names of each renamed tag, since a gallery's header may or may not have the edits.
    _renamed_tags: set[str]

    def __bool__(self) -> bool:
        return bool(self.ids or self.undone)

    def includes(self, number: int | None) -> bool:
        """True if making or undoing this override is pending."""
        return number in self.ids or any(entry.id == number for entry in self.undone)

    def affects(self, gallery: GalleryRecord) -> bool:
        tags = gallery.header.tags if gallery.header and self._renamed_tags else ()
        return (
            gallery.locator in self._locators
            or gallery.gid in self._edited_gids
            or not self._renamed_tags.isdisjoint(map(tag_key, tags))
        )


async def pending(config: Config, index: Index) -> Pending:
    applied = await accepted_overrides(index.database)
    # Losing the file undoes nothing, since passes are then refused.
    exists = await anyio.Path(config.overrides_path).exists()
    made = await read_overrides(config.overrides_path) if exists else applied
    wanted, accepted = (
        {entry for entry in overrides.overrides if entry.verb != "distinct"}
        for overrides in (made, applied)
    )
    changed = wanted ^ accepted
    renames = [entry for entry in changed if isinstance(entry, RenameTag)]
    return Pending(
        {entry.id for entry in wanted - accepted},
        sorted(accepted - wanted, key=lambda entry: entry.id),
        await overridden_locators(index.database, changed),
        {gid for entry in changed if isinstance(entry, Edit) for gid in entry.gids},
        {tag_key(parse_tag(tag)) for entry in renames for tag in (entry.old, entry.new)},
    )
