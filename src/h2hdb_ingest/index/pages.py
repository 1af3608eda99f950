"""Reading single pages, for commands and the web page: a gallery's own, and the dropped ones."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from h2hdb_ingest.index.database import IS_PAGE, table_names
from h2hdb_ingest.index.listing import Listing, Window, select
from h2hdb_ingest.index.members import FILE_COLUMNS, source_file
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

# An override drops a page even from a gallery that keeps its spam.
_IS_LEFT_OUT = """(spam.artists = 0 OR NOT EXISTS (
    SELECT 1 FROM accepted AS own WHERE own.source = files.source AND own.keeps_spam
))"""
_IS_DROPPED = f"EXISTS (SELECT 1 FROM spam WHERE spam.sha256 = files.sha256 AND {_IS_LEFT_OUT})"
_IS_IN_BOOK = f"may_be_page(name) AND NOT {_IS_DROPPED}"
_GID_OF = "SELECT CAST(header AS TEXT) ->> 'gid' FROM sources WHERE id ="
_PAGES = f"""SELECT ({_GID_OF} ?1), sha256, disk_name, {_IS_DROPPED} AS dropped, position
FROM files WHERE source = ?1 AND {IS_PAGE}"""
_SPAM_ORDER = "artists = 0, artists, galleries, sha256"
_DROPPED_FROM = f"""{{}} AS files CROSS JOIN accepted USING (source)
WHERE files.sha256 = spam.sha256 AND {IS_PAGE} AND {_IS_LEFT_OUT}"""


@dataclass(frozen=True, slots=True)
class Page:
    """One file of a gallery. Its thumbnail is addressed by gid and hash, which outlast a pass."""

    gid: int
    sha256: str
    name: str
    dropped: bool


@dataclass(frozen=True, slots=True)
class SpamPage:
    """A dropped file, with the numbers of galleries and artists that share it.

    A file that an override drops has no artists.
    """

    name: str
    sha256: str
    galleries: int
    artists: int


@dataclass(frozen=True)
class Pages:
    _database: Database

    async def numbered(
        self, source: int | None, window: Window, *, only_dropped: bool, kept: Iterable[str] = ()
    ) -> Listing[tuple[int, Page]]:
        """List a source's images with their numbers. `only_dropped` also lists those in `kept`."""
        return await select(
            self._database,
            lambda number, *page: (int(number), _page(*page)),
            f"""SELECT * FROM (
                SELECT row_number() OVER (ORDER BY position) AS number, *
                FROM ({_PAGES} AND may_be_page(name))
            ) WHERE NOT ?2 OR dropped OR lower(hex(sha256)) IN {LISTED}""",
            source,
            only_dropped,
            listed(kept),
            window=window,
            order="number",
        )

    async def other_files(self, source: int | None, window: Window) -> Listing[Page]:
        """List a source's files that are neither images nor its metadata."""
        query = f"{_PAGES} AND NOT may_be_page(name)"
        return await select(self._database, _page, query, source, window=window, order="position")

    async def counts(self, source: int | None) -> tuple[int, int]:
        """Count a source's images, and the dropped ones among them."""
        query = f"SELECT count(*), total(dropped) FROM ({_PAGES} AND may_be_page(name))"
        [(images, dropped)] = await self._database.run(query, source)
        return images, int(dropped)

    async def in_book(self, source: int | None, window: Window) -> Listing[Page]:
        query = f"{_PAGES} AND {_IS_IN_BOOK}"
        return await select(self._database, _page, query, source, window=window, order="position")

    async def covers(self, sources: Iterable[int | None]) -> dict[int | None, Page]:
        rows = await self._database.run(
            f"""SELECT source, ({_GID_OF} source), sha256, disk_name, false
            FROM files WHERE rowid IN (
                SELECT (
                    SELECT rowid FROM files WHERE source = wanted.value AND {_IS_IN_BOOK}
                    ORDER BY position LIMIT 1
                ) FROM json_each(?) AS wanted
            )""",
            listed(filter(None, sources)),
        )
        return {source: _page(*page) for source, *page in rows}

    async def dropped_from(self, locator: str, window: Window) -> Listing[SpamPage]:
        query = f"""SELECT disk_name, sha256, galleries, artists, position
        FROM accepted CROSS JOIN files USING (source) JOIN spam USING (sha256)
        WHERE locator = ? AND {IS_PAGE} AND {_IS_LEFT_OUT}"""
        return await select(
            self._database, _spam_page, query, locator, window=window, order="position"
        )

    async def dropped(self, window: Window, sha256: str | None = None) -> Listing[SpamPage]:
        """List the dropped files, with empty names. Those with the fewest artists come first."""
        return await select(
            self._database,
            _spam_page,
            f"""SELECT X'', * FROM spam WHERE coalesce(sha256 = ?, true)
            AND EXISTS (SELECT 1 FROM {await self._dropped_from()})""",
            sha256 and bytes.fromhex(sha256),
            window=window,
            order=_SPAM_ORDER,
        )

    async def dropped_up_to(self, artists: int, galleries: int, sha256: str) -> int:
        """Count the files that `dropped` lists up to this one, which may have left the list."""
        count: int = await self._database.value(
            f"""SELECT count(*) FROM spam WHERE ({_SPAM_ORDER}) <= (?1 = 0, ?1, ?2, ?3)
            AND EXISTS (SELECT 1 FROM {await self._dropped_from()})""",
            artists,
            galleries,
            bytes.fromhex(sha256),
        )
        return count

    async def galleries_dropping(self, sha256: str, window: Window) -> Listing[tuple[str, Page]]:
        """List the locators of the galleries that drop this file, each with its own copy."""
        return await select(
            self._database,
            lambda locator, *page: (str(locator), _page(*page)),
            f"""SELECT locator, ({_GID_OF} source), spam.sha256, min(disk_name), true
            FROM spam CROSS JOIN {await self._dropped_from()} AND spam.sha256 = ?
            GROUP BY source""",
            bytes.fromhex(sha256),
            window=window,
        )

    async def exists(self, sha256: str) -> bool:
        # A gallery whose book keeps failing has only its hashes left, and may need a page dropped.
        query = f"""SELECT 1 FROM files WHERE sha256 = ?1 AND {IS_PAGE}
        UNION ALL SELECT 1 FROM hashes WHERE sha256 = ?1 LIMIT 1"""
        return bool(await self._database.value(query, bytes.fromhex(sha256)))

    async def hash_at(self, locator: str, disk_name: bytes) -> str | None:
        sha256 = await self._database.value(
            """SELECT sha256 FROM files WHERE disk_name = ?2 AND source = coalesce(
                (SELECT source FROM galleries WHERE locator = ?1),
                (SELECT source FROM accepted WHERE locator = ?1)
            )""",
            locator,
            disk_name,
        )
        return sha256.hex() if sha256 else None

    async def locate(self, gid: int, sha256: str) -> tuple[str, SourceFile] | None:
        """Return where a gid's page was last seen."""
        # This avoids the index of hashes, which a large scan drops.
        for locator, *file in await self._database.run(
            f"""SELECT locator, {FILE_COLUMNS} FROM (
                SELECT locator, source FROM galleries WHERE gid = ?1
                UNION SELECT locator, source FROM accepted WHERE gid = ?1
            ) CROSS JOIN files USING (source) WHERE +sha256 = ?2 ORDER BY source DESC LIMIT 1""",
            gid,
            bytes.fromhex(sha256),
        ):
            return locator, source_file(*file)
        return None

    async def _dropped_from(self) -> str:
        if "files_by_hash" in await table_names(self._database):
            return _DROPPED_FROM.format("files")
        # A large scan has dropped the index of hashes, so each page would cost a full read.
        await self._database.make_temporary(
            """CREATE TEMP TABLE IF NOT EXISTS dropped_files AS
            SELECT * FROM files WHERE sha256 IN (SELECT sha256 FROM spam)""",
            "CREATE INDEX IF NOT EXISTS temp.dropped_by_hash ON dropped_files (sha256)",
        )
        return _DROPPED_FROM.format("dropped_files")


def _page(gid: int, sha256: bytes, name: bytes, dropped: int, _position: bytes = b"") -> Page:
    return Page(gid, sha256.hex(), as_text(os.fsdecode(name)), bool(dropped))


def _spam_page(
    name: bytes, sha256: bytes, galleries: int, artists: int, _position: bytes = b""
) -> SpamPage:
    return SpamPage(as_text(os.fsdecode(name)), sha256.hex(), galleries, artists)
