"""Single pages as a person looks at them: a gallery's own, and those that are dropped."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from h2hdb_ingest.index.database import IS_LEFT_OUT, IS_PAGE
from h2hdb_ingest.index.listing import Listing, Window, select
from h2hdb_ingest.index.members import FILE_COLUMNS, source_file
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.sqlite import Database, listed

_IS_DROPPED = f"EXISTS (SELECT 1 FROM spam WHERE spam.sha256 = files.sha256 AND {IS_LEFT_OUT})"
_IS_IN_BOOK = f"may_be_page(name) AND NOT {_IS_DROPPED}"
_GID_OF = "SELECT CAST(header AS TEXT) ->> 'gid' FROM readings WHERE id ="
_SHEETS = f"""SELECT ({_GID_OF} ?1), sha256, disk_name, {_IS_DROPPED} AS dropped, position
FROM files WHERE reading = ?1 AND {IS_PAGE}"""
_HOLDERS = f"""{{}} AS files CROSS JOIN published USING (reading)
WHERE files.sha256 = spam.sha256 AND {IS_PAGE} AND {IS_LEFT_OUT}"""


@dataclass(frozen=True, slots=True)
class Sheet:
    """One file of a gallery. Its picture is asked for by gid and hash, which outlast a pass."""

    gid: int
    sha256: str
    name: str
    dropped: bool


@dataclass(frozen=True, slots=True)
class Spread:
    """How widely a dropped file has spread. With no artists, an override has dropped it."""

    sha256: str
    galleries: int
    artists: int


@dataclass(frozen=True)
class Pages:
    _database: Database

    async def of(self, reading: int | None, window: Window) -> Listing[Sheet]:
        """All of its files but the metadata."""
        return await select(
            self._database, _sheet, _SHEETS, reading, window=window, order="position"
        )

    async def in_book(self, reading: int | None, window: Window) -> Listing[Sheet]:
        query = f"{_SHEETS} AND {_IS_IN_BOOK}"
        return await select(self._database, _sheet, query, reading, window=window, order="position")

    async def covers(self, readings: Iterable[int | None]) -> dict[int | None, Sheet]:
        rows = await self._database.run(
            f"""SELECT reading, ({_GID_OF} reading), sha256, disk_name, false
            FROM files WHERE rowid IN (
                SELECT (
                    SELECT rowid FROM files WHERE reading = wanted.value AND {_IS_IN_BOOK}
                    ORDER BY position LIMIT 1
                ) FROM json_each(?) AS wanted
            )""",
            listed(filter(None, readings)),
        )
        return {reading: _sheet(*sheet) for reading, *sheet in rows}

    async def dropped(self, window: Window, sha256: str | None = None) -> Listing[Spread]:
        """The doubtful first: the fewer artists share a page, the likelier it is no advert."""
        holders = await self._holders()
        return await select(
            self._database,
            lambda sha256, *counts: Spread(sha256.hex(), *counts),
            f"""SELECT * FROM spam
            WHERE coalesce(sha256 = ?, 1) AND EXISTS (SELECT 1 FROM {holders})""",
            sha256 and bytes.fromhex(sha256),
            window=window,
            order="artists = 0, artists, galleries, sha256",
        )

    async def holders(self, sha256: str, window: Window) -> Listing[tuple[str, Sheet]]:
        """The locators of the galleries that it is dropped from, each with its own copy."""
        return await select(
            self._database,
            lambda locator, *sheet: (str(locator), _sheet(*sheet)),
            f"""SELECT locator, ({_GID_OF} reading), spam.sha256, min(disk_name), true
            FROM spam CROSS JOIN {await self._holders()} AND spam.sha256 = ?
            GROUP BY reading""",
            bytes.fromhex(sha256),
            window=window,
        )

    async def locate(self, gid: int, sha256: str) -> tuple[str, SourceFile] | None:
        """Where it was seen last. Not by its hash alone, whose index a large scan drops."""
        for locator, *file in await self._database.run(
            f"""SELECT locator, {FILE_COLUMNS} FROM (
                SELECT locator, reading FROM folders WHERE gid = ?1
                UNION SELECT locator, reading FROM published WHERE gid = ?1
            ) CROSS JOIN files USING (reading) WHERE +sha256 = ?2 ORDER BY reading DESC LIMIT 1""",
            gid,
            bytes.fromhex(sha256),
        ):
            return locator, source_file(*file)
        return None

    async def _holders(self) -> str:
        """While a large scan has dropped the index of hashes, each page would cost a full read."""
        if await self._database.value("SELECT 1 FROM sqlite_master WHERE name = 'files_by_hash'"):
            return _HOLDERS.format("files")
        await self._database.make_temporary(
            """CREATE TEMP TABLE IF NOT EXISTS dropped_files AS
            SELECT * FROM files WHERE sha256 IN (SELECT sha256 FROM spam)""",
            "CREATE INDEX IF NOT EXISTS temp.dropped_by_hash ON dropped_files (sha256)",
        )
        return _HOLDERS.format("dropped_files")


def _sheet(gid: int, sha256: bytes, name: bytes, dropped: int, _: bytes = b"") -> Sheet:
    return Sheet(gid, sha256.hex(), as_text(os.fsdecode(name)), bool(dropped))
