"""The published galleries that a scan did not see, and what may explain that."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from h2hdb_ingest.index.database import IS_PAGE
from h2hdb_ingest.index.members import FILE_COLUMNS, source_file
from h2hdb_ingest.index.not_imported import NOT_IMPORTED
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.policy.names import gid_hint, gid_of
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

# Not seen, and its gid has not turned up in a new place.
_VANISHED = """published.locator NOT IN present AND published.gid NOT IN (
    SELECT gid FROM folders WHERE gid NOT NULL AND locator IN present
    AND locator NOT IN (SELECT locator FROM published)
)"""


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

    async def repacked(self) -> dict[str, tuple[str, str]]:
        """For a vanished gallery whose gid seems to be in something not imported: where and why."""
        rows = await self._database.run(
            f"""SELECT published.locator, other.locator, cause
            FROM {NOT_IMPORTED} AS other CROSS JOIN published USING (gid)
            WHERE other.locator IN passed_over AND {_VANISHED}"""
        )
        return {locator: (other, cause) for locator, other, cause in rows}

    async def has_unread_strangers(self) -> bool:
        """Is anything waiting to settle whose name gives no gid? It may have a new one by now."""
        await self._database.define("gid_hint", 1, gid_hint)
        return bool(
            await self._database.value(
                """SELECT 1 FROM folders WHERE reading IS NULL AND cause IS NULL
                AND +locator IN present AND gid_hint(locator) IS NULL"""
            )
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
