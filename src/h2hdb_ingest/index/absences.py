"""The published galleries that a scan did not see, and what may explain that."""

from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass

from h2hdb_ingest.index.database import IS_PAGE
from h2hdb_ingest.index.members import FILE_COLUMNS, source_file
from h2hdb_ingest.index.not_imported import NOT_IMPORTED
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.policy.formats import is_archive, without_archive_suffix
from h2hdb_ingest.policy.names import gid_of
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

# Not seen, and its gid has not turned up in a new place.
_VANISHED = """published.locator NOT IN present AND published.gid NOT IN (
    SELECT gid FROM folders WHERE gid NOT NULL AND locator IN present
    AND locator NOT IN (SELECT locator FROM published)
)"""
# `other` is an archive of the same name. The range lets SQLite use the key.
_NAMESAKES = """other.locator > stem(published.locator) || '.'
AND other.locator < stem(published.locator) || '/' AND stem(other.locator) = stem(published.locator)
"""


@dataclass(frozen=True)
class Absences:
    _database: Database

    async def are_any(self) -> bool:
        query = "SELECT 1 FROM published WHERE locator NOT IN present LIMIT 1"
        return bool(await self._database.value(query))

    async def are_any_displaced(self) -> bool:
        """Was another gid read at a published gallery's place?"""
        query = """SELECT 1 FROM published JOIN folders USING (locator)
        WHERE folders.gid != published.gid AND folders.reading NOT NULL LIMIT 1"""
        return bool(await self._database.value(query))

    async def unseen(self) -> AsyncIterator[list[str]]:
        async for rows in self._database.pages(
            """SELECT locator FROM published WHERE locator NOT IN present
            AND locator > ? ORDER BY locator"""
        ):
            yield [row["locator"] for row in rows]

    async def vanished(self, deletion_requests: Iterable[int]) -> AsyncIterator[list[str]]:
        """Those that have neither moved nor been asked to go."""
        async for rows in self._database.pages(
            f"""SELECT locator FROM published WHERE {_VANISHED} AND gid NOT IN {LISTED}
            AND locator > ? ORDER BY locator""",
            listed(deletion_requests),
            size=4096,
        ):
            yield [row["locator"] for row in rows]

    async def repacked(self, deletion_requests: Sequence[int]) -> dict[str, tuple[str, str]]:
        """For a vanished gallery whose gid or name is on something unread: where, and why."""
        await self._database.define("stem", 1, without_archive_suffix)
        select, found = "SELECT published.locator, other.locator, cause", {}
        for query in (
            f"{select} FROM {NOT_IMPORTED} AS other CROSS JOIN published USING (gid)",
            f"{select} FROM published CROSS JOIN {NOT_IMPORTED} AS other ON {_NAMESAKES}",
            f"{select} FROM published CROSS JOIN folders AS other ON {_NAMESAKES}",
        ):
            for locator, other, cause in await self._database.run(
                f"""{query} WHERE {_VANISHED} AND published.gid NOT IN {LISTED} AND cause NOT NULL
                AND (+other.locator IN passed_over OR +other.locator IN present)""",
                listed(deletion_requests),
            ):
                found[locator] = other, cause
        return found

    async def packed_away(self) -> list[str]:
        """The folders that were published with pages, and now have none but have an archive."""
        await self._database.define("is_archive", 1, is_archive)
        has = "EXISTS (SELECT 1 FROM files WHERE reading = {}.reading AND {}(name))".format
        return await self._database.column(
            f"""SELECT locator FROM published JOIN folders USING (locator, gid)
            WHERE folders.reading != published.reading AND NOT {has("folders", "may_be_page")}
            AND {has("folders", "is_archive")} AND {has("published", "may_be_page")}"""
        )

    async def has_any_below(self, folder: str, *, published: bool = False) -> bool:
        """Of the folders that were seen, or of the published ones."""
        table = "published" if published else "present"
        query = f"""SELECT 1 FROM {table}
        WHERE locator = ?1 OR locator > ?1 || '/' AND locator < ?1 || '0' LIMIT 1"""
        return bool(await self._database.value(query, folder))

    async def without_gid(self) -> AsyncIterator[list[str]]:
        """The folders that were seen and held back, and whose names have no gid."""
        async for rows in self._database.pages(
            """SELECT locator FROM folders WHERE cause NOT NULL
            AND +locator IN present AND locator > ? ORDER BY locator"""
        ):
            yield [row["locator"] for row in rows if gid_of(row["locator"]) is None]

    async def with_metadata(
        self, hashes: Iterable[str]
    ) -> list[tuple[str, str, SourceFile | None]]:
        """Each vanished gallery whose galleryinfo.txt has such a hash: hash, locator and a page."""
        rows = await self._database.run(
            f"""SELECT metadata, published.locator, {FILE_COLUMNS}
            FROM published CROSS JOIN readings ON id = published.reading
            LEFT JOIN files ON files.reading = id AND {IS_PAGE}
            WHERE {_VANISHED} AND metadata IN {LISTED} GROUP BY id""",
            listed(hashes),
        )
        return [(r[0], r[1], source_file(*r[2:]) if r[2] else None) for r in rows]
