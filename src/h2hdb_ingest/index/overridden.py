"""Finding the galleries that some overrides are about."""

from collections.abc import Collection

from h2hdb_ingest.index.database import IS_PAGE
from h2hdb_ingest.index.galleries import GALLERIES, SOURCE
from h2hdb_ingest.index.listing import Listing, Window, select
from h2hdb_ingest.policy.overrides import GalleryOverride, Override, PageOverride
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_WITH_RIVALS = f"""WITH named AS MATERIALIZED (
    SELECT locator, winner FROM galleries WHERE gid IN {LISTED}
    OR EXISTS (SELECT 1 FROM json_each(overrides) WHERE value ->> 0 IN {LISTED})
), winners AS (SELECT coalesce(winner, locator) FROM named)
SELECT locator FROM named
UNION SELECT locator FROM galleries WHERE locator IN winners OR winner IN winners"""
_WITH_PAGES = f"""SELECT locator FROM {GALLERIES} WHERE {SOURCE} IN (
    SELECT source FROM files WHERE sha256 IN ({{}}) AND {{}}
)"""


async def overridden_locators(database: Database, entries: Collection[Override]) -> set[str]:
    """Return the galleries that have the pages, or are hidden or preferred, and their rivals."""
    found = set[str]()
    if galleries := [entry for entry in entries if isinstance(entry, GalleryOverride)]:
        gids, ids = [entry.gid for entry in galleries], [entry.id for entry in galleries]
        found.update(await database.column(_WITH_RIVALS, listed(gids), listed(ids)))
    if pages := [bytes.fromhex(e.sha256) for e in entries if isinstance(e, PageOverride)]:
        query = _WITH_PAGES.format(", ".join("?" * len(pages)), IS_PAGE)
        found.update(await database.column(query, *pages))
    return found


async def locators_with_page(database: Database, sha256: str, window: Window) -> Listing[str]:
    query = _WITH_PAGES.format("?", IS_PAGE)
    return await select(database, str, query, bytes.fromhex(sha256), window=window)
