"""Finding the books that a change of the overrides would add, remove or rebuild."""

from collections.abc import Iterator
from itertools import groupby

from h2hdb_ingest.cbz.comicinfo import comicinfo
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.preview import BookChange, compare_winners, open_for_preview, save_winners
from h2hdb_ingest.model import LayoutInput
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.layout import templated_folders
from h2hdb_ingest.policy.metadata import book_metadata
from h2hdb_ingest.policy.names import MAX_NAME, collision_key
from h2hdb_ingest.policy.overrides import GalleryOverride, Overrides, PageOverride
from h2hdb_ingest.runtime.words import counted
from h2hdb_ingest.steps.decide import plan_affected


async def preview(config: Config, before: Overrides, after: Overrides) -> list[BookChange] | None:
    """List the changes in order of effect. Return None if the index cannot be used at present."""
    differing = {*before.overrides} ^ {*after.overrides}
    try:
        edited = await changed_books(config, Edits(before.edits()), Edits(after.edits()))
        changes = {change.locator: change for change in edited}
        if any(isinstance(entry, PageOverride | GalleryOverride) for entry in differing):
            changes |= {c.locator: c for c in await _compare_plans(config, before, after)}
    except IngestError:
        return None
    return sorted(changes.values())


async def _compare_plans(config: Config, before: Overrides, after: Overrides) -> list[BookChange]:
    settings = config.deduplication
    async with open_for_preview(config.index_path) as index:
        # Both plans must cover the galleries that either one overrides.
        await index.affected.add_overridden(after)
        # The last plan will not do as `before`, since it may lack the latest overrides.
        for table, overrides in (("before", before), ("after", after)):
            plan = await plan_affected(index, settings, overrides)
            await plan.deduplicate(settings, overrides)
            await save_winners(index.database, table)
        return await compare_winners(index.database)


async def changed_books(config: Config, before: Edits, after: Edits) -> list[BookChange]:
    """List the current books that get other bytes if the edits change from `before` to `after`."""
    changed = []
    if config.index_path.exists():
        async with Index.open_read_only(config) as index:
            async for books in index.accepted.layout_inputs(gids=after.gids_differing(before)):
                changed += [_change(config, book, before, after) for book in books.values()]
    return sorted(filter(None, changed))


def _change(config: Config, book: LayoutInput, *both: Edits) -> BookChange | None:
    header, profile, template = book.load_header(), config.profile, config.paths.cbz_folders or ""
    if both[0].apply(header) == both[1].apply(header):
        return None
    old_info, new_info = (
        comicinfo(book_metadata(header, book.locator, profile, edits), (), 0, profile)
        for edits in both
    )
    if old_info == new_info:
        return None
    old, new = ("/".join(templated_folders(template, book, profile, MAX_NAME, e)) for e in both)
    moves_to = None if collision_key(old) == collision_key(new) else new
    return BookChange("rebuild", book.locator, False, moves_to)


def describe_moves(changes: list[BookChange]) -> Iterator[str]:
    """Warn if books change their path and their bytes together."""
    if moved := sum(change.new_folder is not None for change in changes):
        yield f"Moves {counted(moved, 'book')}, in which Komga loses the reader's place"


def describe(changes: list[BookChange] | None, limit: int = 20) -> Iterator[str]:
    """Name up to `limit` books for each effect, and count the rest."""
    if changes is None:
        yield "The index cannot tell at present which books this changes."
    elif not changes:
        yield "No current book changes."
    for effect, group in groupby(changes or (), key=lambda change: change.effect):
        names, verb = [change.locator for change in group], f"{effect.capitalize()}s"
        yield from (f"{verb} {name}" for name in names[:limit])
        if len(names) > limit:
            yield f"{verb} {counted(len(names) - limit, 'more book')}"
