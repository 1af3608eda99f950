"""Finding the books that a change of the overrides would add, remove or rebuild."""

from collections.abc import Iterator
from itertools import groupby

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.preview import BookChange, compare_winners, open_for_preview, save_winners
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.runtime.words import counted
from h2hdb_ingest.steps.decide import plan_affected


async def preview(config: Config, before: Overrides, after: Overrides) -> list[BookChange] | None:
    """Plan the last scan under both. Return None if the index cannot be used at present."""
    settings = config.deduplication
    try:
        async with open_for_preview(config.index_path) as index:
            # Both plans must cover the galleries that either one overrides.
            await index.affected.add_overridden(after)
            # The last plan will not do as `before`, since it may lack the latest overrides.
            for table, overrides in (("before", before), ("after", after)):
                plan = await plan_affected(index, settings, overrides)
                await plan.deduplicate(settings, overrides)
                await save_winners(index.database, table)
            return await compare_winners(index.database)
    except IngestError:
        return None


def describe(changes: list[BookChange] | None, limit: int = 20) -> Iterator[str]:
    """Name up to `limit` books for each effect, and count the rest."""
    if changes is None:
        yield "The index cannot tell at present which books this changes."
    elif not changes:
        yield "No book is added or removed, or gets other pages."
    for effect, group in groupby(changes or (), key=lambda change: change.effect):
        names, verb = [change.locator for change in group], f"{effect.capitalize()}s"
        yield from (f"{verb} {name}" for name in names[:limit])
        if len(names) > limit:
            yield f"{verb} {counted(len(names) - limit, 'more book')}"
