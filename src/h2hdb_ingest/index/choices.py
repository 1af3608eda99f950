"""What the index can tell about the user's own decisions: overrides, removals and deletions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from h2hdb_ingest.index.database import IS_PAGE
from h2hdb_ingest.policy.names import guessed_gid
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

# The gid at a locator. A folder that was never read has only a guess, which nobody may act on.
_GID = """iif(folders.reading NOT NULL, folders.gid,
coalesce(published.gid, nullif(folders.gid, guessed_gid(coalesce(folders.locator, '')))))"""
# The core's deletion view, worked out from what we have told it.
# With no locator, the range is from the least text to a blob, which sorts after any text.
_ON_THE_VIEW = f"""
SELECT * FROM (
    SELECT published.locator, CASE
        WHEN gid IN {LISTED} THEN 'its deletion is requested'
        WHEN repeats_pages THEN 'it repeats its pages'
        WHEN EXISTS (
            SELECT 1 FROM published AS other
            CROSS JOIN readings AS theirs ON theirs.id = other.reading
            WHERE other.gid = published.gid AND other.key != published.key
            AND CAST(theirs.header AS TEXT) ->> 'downloaded'
                > CAST(readings.header AS TEXT) ->> 'downloaded'
        ) THEN 'another folder with its gid was downloaded later'
    END AS reason
    FROM published CROSS JOIN readings ON id = reading
    WHERE selected AND published.locator BETWEEN coalesce(?2, '') AND coalesce(?2, X'')
) WHERE reason NOT NULL ORDER BY locator
"""


@dataclass(frozen=True, slots=True)
class Overridden:
    locator: str
    verb: str
    override: int


@dataclass(frozen=True, slots=True)
class Removed:
    gid: int
    locator: str
    removed_at: str


class Identity(NamedTuple):
    gid: int
    contents: tuple[str, ...]


@dataclass(frozen=True)
class Choices:
    _database: Database

    async def identity_of(self, locator: str) -> Identity | None:
        """Of what is there now, which may be another gallery than the published one."""
        await self._database.define("guessed_gid", 1, guessed_gid)
        [(gid, *contents)] = await self._database.run(
            f"""SELECT {_GID}, raw_content, iif(published.gid = {_GID}, content, NULL)
            FROM (SELECT ? AS locator)
            LEFT JOIN published USING (locator) LEFT JOIN folders USING (locator)
            LEFT JOIN readings ON id = coalesce(folders.reading, published.reading)""",
            locator,
        )
        return Identity(gid, tuple(sorted(set(filter(None, contents))))) if gid else None

    async def folders_of(self, gid: int) -> list[str]:
        """Where the last scan saw it or, if nowhere, where it is published from."""
        await self._database.define("guessed_gid", 1, guessed_gid)
        rows = await self._database.run(
            f"""SELECT locator, folders.locator NOT NULL FROM (
                SELECT locator FROM folders WHERE gid = ?1
                UNION SELECT locator FROM published WHERE gid = ?1
            ) LEFT JOIN published USING (locator) LEFT JOIN folders USING (locator)
            WHERE {_GID} = ?1 ORDER BY locator""",
            gid,
        )
        return [locator for locator, seen in rows if seen] or [locator for locator, _ in rows]

    async def has_page(self, sha256: str) -> bool:
        query = f"SELECT 1 FROM files WHERE sha256 = ? AND {IS_PAGE} LIMIT 1"
        return bool(await self._database.value(query, bytes.fromhex(sha256)))

    async def page_at(self, locator: str, disk_name: bytes) -> str | None:
        sha256 = await self._database.value(
            """SELECT sha256 FROM files WHERE disk_name = ?2 AND reading = coalesce(
                (SELECT reading FROM folders WHERE locator = ?1),
                (SELECT reading FROM published WHERE locator = ?1)
            )""",
            locator,
            disk_name,
        )
        return sha256.hex() if sha256 else None

    async def overridden(self, locator: str | None = None) -> list[Overridden]:
        query = """SELECT locator, verb, override FROM overridden_v1
        WHERE coalesce(locator = ?, 1) ORDER BY override, locator"""
        return [Overridden(*row) for row in await self._database.run(query, locator)]

    async def removed(self, text: str = "") -> list[Removed]:
        """The latest first."""
        query = """SELECT * FROM removed_v1
        WHERE instr(casefold(locator), casefold(?1)) OR CAST(gid AS TEXT) = ?1
        ORDER BY removed_at DESC, gid"""
        return [Removed(*row) for row in await self._database.run(query, text)]

    async def published_on_deletion_view(
        self, deletion_requests: Iterable[int], locator: str | None = None
    ) -> dict[str, str]:
        """The winners that the core's deletion view lists, each with the reason."""
        return await self._database.mapping(_ON_THE_VIEW, listed(deletion_requests), locator)
