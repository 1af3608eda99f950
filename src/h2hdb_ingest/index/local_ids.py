"""Giving each local book its ID: the one that it had before a move or change, or a new one."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from h2hdb_ingest.index.absences import HAS_VANISHED
from h2hdb_ingest.index.database import IS_PAGE
from h2hdb_ingest.index.scan import refresh_sources
from h2hdb_ingest.index.sources import IS_LOCAL, load_header, replace_headers
from h2hdb_ingest.policy.names import LOCAL_IDS, leaf
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed
from h2hdb_ingest.runtime.sqlite_files import uri
from h2hdb_ingest.store.local_ids import open_local_ids

_SAMPLE_PAGES = 16
# A page that more books than this have, such as a credits page, tells none of them apart.
_COMMON = 32

_HASH = "substr(sha256, 1, 8)"
_IS_RARE = (
    f"NOT EXISTS (SELECT 1 FROM local_pages WHERE hash = {{}} LIMIT 1 OFFSET {_COMMON})".format
)
# `unidentified` has the books that were just read, `matches` the IDs that each may take, and
# `identified` the outcome.
_TABLES = """
DROP TABLE IF EXISTS temp.unidentified;
CREATE TEMP TABLE unidentified (locator TEXT PRIMARY KEY, source, state) WITHOUT ROWID;
INSERT INTO unidentified SELECT locator, source, state
FROM present CROSS JOIN galleries USING (locator) WHERE gid IS NULL AND source NOT NULL;
DROP TABLE IF EXISTS temp.matches;
CREATE TEMP TABLE matches (locator TEXT, id INTEGER, earlier TEXT, share REAL);
CREATE INDEX temp.matches_by_earlier ON matches (earlier);
DROP TABLE IF EXISTS temp.identified;
CREATE TEMP TABLE identified (locator TEXT PRIMARY KEY, id INTEGER UNIQUE, source) WITHOUT ROWID
"""
# A page counts for less the more books have it, so that credits cannot outweigh a short chapter.
_WEIGHT = "1.0 / (SELECT count(*) FROM local_pages WHERE hash = {})".format
_MATCH = f"""
INSERT INTO matches SELECT new.locator, id, local_books.locator, sum({_WEIGHT("new.hash")}) / (
    SELECT sum({_WEIGHT("own.hash")}) FROM local_pages AS own
    WHERE id = local_books.id AND {_IS_RARE("own.hash")}
) AS share
FROM (
    SELECT DISTINCT locator, {_HASH} AS hash FROM unidentified CROSS JOIN files USING (source)
    WHERE {IS_PAGE} AND {_IS_RARE(_HASH)}
) AS new CROSS JOIN local_pages USING (hash) CROSS JOIN local_books USING (id)
GROUP BY new.locator, id HAVING share > 0.5
"""
_IDENTIFY = "INSERT OR IGNORE INTO identified"
_SAVE = (
    "UPDATE local_books SET locator = NULL WHERE locator IN (SELECT locator FROM identified)",
    """INSERT INTO local_books
    SELECT identified.id, identified.locator, CAST(header AS TEXT) ->> 'downloaded'
    FROM identified CROSS JOIN sources ON sources.id = source
    WHERE true ON CONFLICT (id) DO UPDATE SET locator = excluded.locator""",
    "DELETE FROM local_pages WHERE id IN (SELECT id FROM identified)",
    f"""INSERT INTO local_pages SELECT id, hash FROM (
        SELECT id, {_HASH} AS hash, row_number() OVER (PARTITION BY id ORDER BY {_HASH}) AS rank
        FROM identified CROSS JOIN files USING (source) WHERE {IS_PAGE} GROUP BY id, hash
    ) WHERE rank <= {_SAMPLE_PAGES}""",
)


class EarlierGallery(NamedTuple):
    """A published gallery that may have become `book` by losing its metadata."""

    book: str
    locator: str
    gid: int


@dataclass(frozen=True)
class LocalIds:
    """The index, with the file of local IDs attached."""

    _database: Database

    @classmethod
    @asynccontextmanager
    async def attach(cls, index: Database, path: Path, *, check: bool) -> AsyncIterator[LocalIds]:
        async with open_local_ids(path, check=check):
            await index.run("ATTACH ? AS ids", uri(path))
        await index.run_script(_TABLES)
        yield cls(index)
        await index.run("DETACH ids")

    async def adopt(self) -> int:
        """Save the IDs that only the index knows, since the file was lost. Return how many."""
        for table in ("galleries", "known"):
            await self._database.run(
                f"""{_IDENTIFY} SELECT locator, gid, source FROM affected
                CROSS JOIN {table} USING (locator)
                WHERE gid NOT IN (SELECT id FROM local_books) AND {IS_LOCAL(table)}"""
            )
        count = await self._save()
        await self._database.run("DELETE FROM identified")
        return count

    async def stated_by_galleries(self) -> list[str]:
        """Return the galleries whose own gid is the ID of a local book."""
        return await self._database.column(
            f"""SELECT galleries.locator FROM present CROSS JOIN galleries USING (locator)
            WHERE gid IN (SELECT id FROM local_books) AND source AND NOT {IS_LOCAL("galleries")}"""
        )

    async def find_matches(self) -> None:
        """Note for each new book the IDs whose sampled pages it mostly has."""
        await self._database.run(_MATCH)

    async def earlier_galleries(self) -> list[EarlierGallery]:
        """Return the galleries with gids that were where a new book is, or had all its files."""
        # One that has turned up elsewhere with its metadata has only moved.
        has_gid = f"""NOT {IS_LOCAL("old")} AND gid NOT IN (
            SELECT gid FROM present CROSS JOIN galleries USING (locator)
            WHERE gid AND source AND locator NOT IN (SELECT locator FROM known)
        )"""
        is_new = "new.locator NOT IN (SELECT locator FROM matches)"
        rows = await self._database.run(
            f"""SELECT new.locator, old.locator, gid
            FROM known AS old CROSS JOIN unidentified AS new
            ON new.locator BETWEEN old.locator AND old.locator || '0'
            WHERE {has_gid} AND (new.locator = old.locator OR {is_new}
                AND instr(new.locator, old.locator || '/') = 1)
            UNION SELECT new.locator, old.locator, gid FROM unidentified AS new
            CROSS JOIN sources AS own ON own.id = new.source
            CROSS JOIN sources AS same USING (raw_content)
            CROSS JOIN accepted AS old ON (old.locator, old.source) = (same.locator, same.id)
            WHERE {has_gid} AND {is_new}"""
        )
        return [EarlierGallery(*row) for row in rows]

    async def earlier_locators(self) -> AsyncIterator[list[str]]:
        """Yield where the matching books were, unless another book has just been read there."""
        async for rows in self._database.batches(
            """SELECT DISTINCT earlier FROM matches
            WHERE earlier NOT IN (SELECT locator FROM unidentified)
            AND earlier > ? ORDER BY earlier"""
        ):
            yield [row["earlier"] for row in rows]

    async def reserve(self, locators: Iterable[str]) -> None:
        """Keep other books from taking the IDs of those that are still at these locators."""
        await self._database.run(f"DELETE FROM matches WHERE earlier IN {LISTED}", listed(locators))

    async def assign(self, to_delete: list[int], in_use: Iterable[int]) -> None:
        """Give each book an ID, and save it before any plan can use it.

        An ID in `to_delete` is not moved to another book, which would be listed for deletion.
        """
        database, requested = self._database, listed(to_delete)
        await database.run(
            """DELETE FROM unidentified
            WHERE (SELECT source FROM galleries WHERE locator = unidentified.locator) IS NULL"""
        )
        await database.define("leaf", 1, lambda locator: leaf(locator or ""))
        await database.run(
            f"""{_IDENTIFY} SELECT locator, id, source
            FROM matches JOIN unidentified USING (locator)
            WHERE locator = earlier OR id NOT IN {LISTED}
            ORDER BY locator IS NOT earlier, share DESC,
                leaf(locator) != leaf(earlier), id, locator""",
            requested,
        )
        # A book that was replaced under the same name, such as by a better scan.
        await database.run(
            f"""{_IDENTIFY} SELECT locator, id, source FROM unidentified JOIN local_books
            USING (locator) WHERE state NOT NULL AND id NOT IN {LISTED}""",
            requested,
        )
        await database.run(
            f"""{_IDENTIFY} SELECT locator, ? + row_number() OVER (ORDER BY locator), source
            FROM unidentified WHERE locator NOT IN (SELECT locator FROM identified)""",
            await self._last_id([*to_delete, *in_use]),
        )
        await self._save()
        await self._write_headers()

    async def release_copies(self, to_delete: list[int]) -> int:
        """Clear the IDs of a vanished book's copies, so that one gets its ID. Return how many.

        A move between disks is a copy and then a removal, and a pass may come between the two.
        """
        database = self._database
        copies = await database.column(
            f"""SELECT min(copy.gid) FROM known CROSS JOIN sources AS old ON old.id = known.source
            CROSS JOIN sources AS new USING (raw_content)
            CROSS JOIN galleries AS copy ON (copy.locator, copy.source) = (new.locator, new.id)
            WHERE known.selected AND {HAS_VANISHED} AND known.gid NOT IN {LISTED}
            AND {IS_LOCAL("known")} AND {IS_LOCAL("copy")} AND copy.locator IN present
            GROUP BY known.gid""",
            listed(to_delete),
        )
        async with database.transaction():
            for statement in (
                f"UPDATE local_books SET locator = NULL WHERE id IN {LISTED}",
                f"DELETE FROM local_pages WHERE id IN {LISTED}",
                f"UPDATE galleries SET stamp = NULL WHERE gid IN {LISTED}",
            ):
                await database.run(statement, listed(copies))
        return len(copies)

    async def _last_id(self, in_use: list[int]) -> int:
        last = [await self._database.value("SELECT max(id) FROM local_books")]
        for table in ("galleries", "accepted", "published"):
            query = f"SELECT max(gid) FROM {table} WHERE gid < {LOCAL_IDS.stop}"
            last.append(await self._database.value(query))
        return max(
            filter(LOCAL_IDS.__contains__, [*filter(None, last), *in_use]),
            default=LOCAL_IDS.start - 1,
        )

    async def _save(self) -> int:
        if count := int(await self._database.value("SELECT count(*) FROM identified")):
            async with self._database.transaction():
                for statement in _SAVE:
                    await self._database.run(statement)
        return count

    async def _write_headers(self) -> None:
        database = self._database
        async for rows in database.batches(
            """SELECT identified.locator, identified.id AS gid, source, added, header, digest
            FROM identified CROSS JOIN local_books USING (id)
            CROSS JOIN sources ON sources.id = source
            WHERE identified.locator > ? ORDER BY identified.locator"""
        ):
            # One download time for each ID, since the core lists the earlier of two for deletion.
            headers = {
                source: (
                    replace(load_header(header), gid=gid, downloaded=datetime.fromisoformat(added)),
                    digest,
                )
                for _, gid, source, added, header, digest in rows
            }
            async with database.transaction():
                await replace_headers(database, headers)
                query = "UPDATE galleries SET gid = ?2 WHERE locator = ?1"
                await database.run_many(query, [row[:2] for row in rows])
                await refresh_sources(database, [row[0] for row in rows])
