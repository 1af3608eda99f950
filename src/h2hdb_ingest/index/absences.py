"""Queries about the published galleries that the current scan did not find."""

from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.database import IS_PAGE
from h2hdb_ingest.index.members import FILE_COLUMNS, source_file
from h2hdb_ingest.index.sources import IS_LOCAL
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.policy.names import gid_of
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

# The gallery is absent, and its gid has not turned up in a new place. One that has already been
# removed from Komga's folder is not judged again, since that could bring its book back.
HAS_VANISHED = """known.locator NOT IN present AND known.gid NOT IN (
    SELECT gid FROM galleries WHERE gid NOT NULL AND locator IN present
    AND locator NOT IN (SELECT locator FROM known)
) AND known.locator NOT IN (
    SELECT locator FROM galleries WHERE is_gone AND locator NOT IN (SELECT locator FROM accepted)
)"""
# `other` is an archive of the same name. The range lets SQLite use the primary key.
_HAS_SAME_STEM = """other.locator > stem(known.locator) || '.'
AND other.locator < stem(known.locator) || '/' AND stem(other.locator) = stem(known.locator)
"""

# Whether each absent gallery is a local book, by locator.
type Absent = dict[str, bool]


@dataclass(frozen=True)
class Absences:
    _database: Database

    async def exist(self) -> bool:
        query = "SELECT 1 FROM known WHERE locator NOT IN present LIMIT 1"
        return bool(await self._database.value(query))

    async def any_gid_replaced(self) -> bool:
        """True if another gid was read at a published gallery's locator."""
        query = """SELECT 1 FROM known CROSS JOIN galleries USING (locator)
        WHERE galleries.gid != known.gid AND galleries.source NOT NULL LIMIT 1"""
        return bool(await self._database.value(query))

    async def any_vanished(self) -> bool:
        return bool(await self._database.value(f"SELECT 1 FROM known WHERE {HAS_VANISHED}"))

    async def locators(self) -> AsyncIterator[Absent]:
        async for rows in self._database.batches(
            f"""SELECT locator, {IS_LOCAL("known")} FROM known WHERE locator NOT IN present
            AND locator > ? ORDER BY locator"""
        ):
            yield {row[0]: bool(row[1]) for row in rows}

    async def vanished(self, deletion_requests: Iterable[int]) -> AsyncIterator[Absent]:
        """Yield the absent galleries that have not moved and have no deletion request."""
        async for rows in self._database.batches(
            f"""SELECT locator, {IS_LOCAL("known")} FROM known
            WHERE {HAS_VANISHED} AND gid NOT IN {LISTED} AND locator > ? ORDER BY locator""",
            listed(deletion_requests),
            size=4096,
        ):
            yield {row[0]: bool(row[1]) for row in rows}

    async def still_gone(self, gids: Iterable[int]) -> set[int]:
        """Return those of these gids that are neither published nor superseded."""
        query = f"""SELECT value FROM {LISTED} WHERE value NOT IN (SELECT gid FROM published)
        AND NOT EXISTS (SELECT 1 FROM galleries WHERE gid = value AND state = 'superseded')"""
        return set(await self._database.column(query, listed(gids)))

    async def skip_reasons(self, locators: Iterable[str]) -> dict[str, GalleryError]:
        query = f"SELECT locator, cause, remedy FROM skipped WHERE locator IN {LISTED}"
        rows = await self._database.run(query, listed(locators))
        return {locator: GalleryError(cause, remedy) for locator, cause, remedy in rows}

    async def repacked(self, deletion_requests: Sequence[int]) -> dict[str, tuple[str, str]]:
        """Map vanished galleries to something unread with their gid or name, and its cause."""
        found = {}
        for join, condition in (
            ("skipped AS other CROSS JOIN known USING (gid)", "true"),
            (f"known CROSS JOIN skipped AS other ON {_HAS_SAME_STEM}", "true"),
            (
                f"known CROSS JOIN galleries AS other ON {_HAS_SAME_STEM}",
                "+problem = 'held back' AND +other.locator IN present",
            ),
        ):
            for locator, other, cause in await self._database.run(
                f"""SELECT known.locator, other.locator, cause FROM {join}
                WHERE {condition} AND {HAS_VANISHED} AND known.gid NOT IN {LISTED}""",
                listed(deletion_requests),
            ):
                found[locator] = other, cause
        return found

    async def with_pages_archived(self) -> list[str]:
        """Return the folders that were published with pages, and now have only an archive."""
        has = "EXISTS (SELECT 1 FROM files WHERE source = {}.source AND {}(name))".format
        return await self._database.column(
            f"""SELECT locator FROM known CROSS JOIN galleries USING (locator, gid)
            WHERE galleries.source != known.source AND NOT {has("galleries", "may_be_page")}
            AND {has("galleries", "is_archive")} AND {has("known", "may_be_page")}"""
        )

    async def any_found_in(self, folder: str) -> bool:
        return await self._has_any_in("present", folder)

    async def any_published_in(self, folder: str) -> bool:
        return any([await self._has_any_in(table, folder) for table in ("accepted", "published")])

    async def _has_any_in(self, table: str, folder: str) -> bool:
        query = f"""SELECT 1 FROM {table}
        WHERE locator = ?1 OR locator > ?1 || '/' AND locator < ?1 || '0' LIMIT 1"""
        return bool(await self._database.value(query, folder))

    async def held_back_without_gid(self) -> AsyncIterator[list[str]]:
        async for rows in self._database.batches(
            """SELECT locator FROM galleries WHERE problem = 'held back'
            AND +locator IN present AND locator > ? ORDER BY locator"""
        ):
            yield [row["locator"] for row in rows if gid_of(row["locator"]) is None]

    async def with_metadata(
        self, hashes: Iterable[str]
    ) -> list[tuple[str, str, SourceFile | None]]:
        """Return the hash, locator and one page of each vanished gallery with such metadata."""
        rows = await self._database.run(
            f"""SELECT metadata, known.locator, {FILE_COLUMNS}
            FROM known CROSS JOIN sources ON id = known.source
            LEFT JOIN files ON files.source = id AND {IS_PAGE}
            WHERE {HAS_VANISHED} AND metadata IN {LISTED} GROUP BY id""",
            listed(hashes),
        )
        return [(r[0], r[1], source_file(*r[2:]) if r[2] else None) for r in rows]
