"""The galleries that a pass covers: all of them or, in a partial pass, those that may change.

The set is closed: no gallery outside it shares a gid, content or catalog name with one inside it,
is a longer or shorter version of one, or has a page that has become spam or ceased to be. So
deciding it alone gives the same plan.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index.database import INDEX_HASHES, IS_PAGE, PAGES_BY_HASH, SNAPSHOT_COLUMNS
from h2hdb_ingest.index.superseded import RELATED_VERSIONS
from h2hdb_ingest.index.undo import LEFT_OUT_ROWS, accepted_overrides
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

# `known` has the accepted rows of the affected galleries. It also has those that have left Komga's
# folder but not yet the catalog, so that every guard protects them until they have left both.
# Hidden and superseded ones are there too, so that they can return even while held back.
_TABLES = f"""
DROP TABLE IF EXISTS temp.affected;
CREATE TEMP TABLE affected (locator TEXT PRIMARY KEY) WITHOUT ROWID;
DROP TABLE IF EXISTS temp.affected_hashes;
CREATE TEMP TABLE affected_hashes (sha256 BLOB PRIMARY KEY) WITHOUT ROWID;
DROP TABLE IF EXISTS temp.known;
CREATE TEMP TABLE known ({SNAPSHOT_COLUMNS}) WITHOUT ROWID;
CREATE INDEX temp.known_by_gid ON known (gid);
DROP TABLE IF EXISTS temp.overruled_before;
CREATE TEMP TABLE overruled_before AS SELECT * FROM overruled_spam
"""
_ADD = "INSERT OR IGNORE INTO affected"
_WITH_GIDS = """SELECT locator FROM galleries WHERE gid IN ({0})
UNION SELECT locator FROM accepted WHERE gid IN ({0})
UNION SELECT locator FROM published WHERE gid IN ({0})""".format
_WITH_HASHES = f"""SELECT locator FROM {PAGES_BY_HASH} CROSS JOIN sources ON id = source
WHERE sha256 IN ({{}}) AND {IS_PAGE}""".format
_SPAM_CHANGES = """SELECT sha256 FROM affected_hashes
WHERE (SELECT artists = 0 FROM spam WHERE sha256 = affected_hashes.sha256)
IS NOT (SELECT artists = 0 FROM planned_spam WHERE sha256 = affected_hashes.sha256)
OR (sha256 IN overruled_before) != (sha256 IN overruled_spam)"""
_RELATED = f"""
WITH contents AS MATERIALIZED (
    SELECT content FROM plan UNION SELECT content FROM known UNION SELECT * FROM {LISTED}
)
{_WITH_GIDS("SELECT gid FROM plan UNION SELECT gid FROM known")}
UNION SELECT locator FROM accepted WHERE key IN (SELECT key FROM plan)
UNION SELECT locator FROM accepted WHERE content IN contents
UNION SELECT locator FROM sources WHERE raw_content IN contents
UNION {_WITH_HASHES(_SPAM_CHANGES)}
"""


@dataclass(frozen=True)
class Affected:
    _database: Database

    async def begin(self, folders: Iterable[str] | None = None) -> None:
        """Start with all galleries, or with those in these folders and on the way to them."""
        database = self._database
        await database.run_script(_TABLES)
        if folders is None:
            for table in ("galleries", "accepted", "published"):
                await database.run(f"{_ADD} SELECT locator FROM {table}")
        for folder in map(as_text, folders or ()):
            above = ["", *map(str, PurePosixPath(folder).parents[:-1])]
            await database.run(
                f"""{_ADD} SELECT locator FROM galleries
                WHERE locator IN {LISTED} OR locator > ?2 || '/' AND locator < ?2 || '0'""",
                listed([*above, folder]),
                folder,
            )
        await self.refresh_known()

    async def refresh_known(self) -> None:
        await self._database.run_script(
            f"""DELETE FROM known;
            INSERT INTO known SELECT * FROM accepted WHERE locator IN affected;
            INSERT OR IGNORE INTO known SELECT * FROM published
            WHERE locator IN affected AND gid NOT IN (SELECT gid FROM accepted);
            INSERT OR IGNORE INTO known (key, name, locator, source, gid) {LEFT_OUT_ROWS}"""
        )

    async def gids(self) -> list[int]:
        """Return the gids that the affected galleries have in the plan, or had before it."""
        return await self._database.column("SELECT gid FROM plan UNION SELECT gid FROM known")

    async def same_gids_elsewhere(self) -> list[str]:
        """Return the other locators of the gids that are or were in the scanned folders."""
        scanned = "SELECT * FROM present UNION SELECT * FROM affected"
        # A path that is not UTF-8 is recorded with escapes, under which no scan would find it.
        return await self._database.column(
            rf"""SELECT locator FROM galleries WHERE locator IN (
                {_WITH_GIDS(f"SELECT gid FROM galleries WHERE locator IN ({scanned})")}
            ) AND (NOT is_gone OR locator IN (SELECT locator FROM accepted))
            AND locator NOT IN ({scanned}) AND NOT instr(locator, '\x')"""
        )

    async def add_found(self, *, with_hashes: bool) -> None:
        """Add the galleries that the scan found, and the hashes of their old and new pages."""
        await self._database.run(f"{_ADD} SELECT * FROM present")
        if with_hashes:
            await self._database.run(
                f"""INSERT OR IGNORE INTO affected_hashes SELECT sha256 FROM files
                WHERE source IN (SELECT id FROM sources WHERE locator IN affected) AND {IS_PAGE}"""
            )

    async def add_overridden(self, overrides: Overrides) -> None:
        """Add the galleries that are or were hidden or preferred, or have other pages or edits."""
        database = self._database
        earlier = await accepted_overrides(database)
        await database.run(INDEX_HASHES)
        for verb in ("keep-page", "drop-page"):
            for page, _ in earlier.pages(verb).items() ^ overrides.pages(verb).items():
                sha256 = bytes.fromhex(page)
                await database.run("INSERT OR IGNORE INTO affected_hashes VALUES (?)", sha256)
                await self._add(_WITH_HASHES("?"), sha256)
        edited = Edits(overrides.edits()).gids_differing(Edits(earlier.edits()))
        if edited is None:  # A renamed tag may be anywhere.
            await self._add("SELECT locator FROM accepted")
        gids = [entry.gid for verb in ("hide", "prefer") for entry in overrides.galleries(verb)]
        gids += edited or ()
        await self._add(
            f"""{_WITH_GIDS("SELECT value FROM json_each(?1)")} UNION SELECT locator FROM galleries
            WHERE state = 'hidden' OR instr(overrides, '"prefer"')""",
            listed(gids),
        )
        await self.refresh_known()

    async def add_related(self, settings: Deduplication, overrides: Overrides) -> bool:
        """Add the galleries that the current plan could affect. Return True if there were any."""
        hidden = (content for entry in overrides.galleries("hide") for content in entry.contents)
        has_grown = await self._add(_RELATED, listed(hidden))
        if settings.prefer_complete:
            has_grown |= await self._add(RELATED_VERSIONS)
        if has_grown:
            await self.refresh_known()
        return has_grown

    async def _add(self, query: str, *values: object) -> bool:
        """Add galleries that were not scanned. They are taken to be as the last scan found them."""
        database = self._database
        new = await database.column(
            f"SELECT DISTINCT locator FROM ({query}) WHERE locator NOT IN affected", *values
        )
        await database.run(f"{_ADD} SELECT * FROM {LISTED}", listed(new))
        await database.run(
            f"""INSERT OR IGNORE INTO present SELECT locator FROM galleries
            WHERE locator IN {LISTED} AND NOT is_gone AND problem IS NOT 'not imported'""",
            listed(new),
        )
        await database.run(
            f"""INSERT OR IGNORE INTO skipped SELECT locator, gid, stamp, cause, remedy
            FROM galleries WHERE locator IN {LISTED} AND problem = 'not imported'""",
            listed(new),
        )
        return bool(new)
