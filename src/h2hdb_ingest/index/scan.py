"""Recording what a scan finds of each gallery, and when to look at one again."""

import json
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.database import get_meta, set_meta
from h2hdb_ingest.index.sources import add_files, add_sources, seal_sources
from h2hdb_ingest.model import GalleryChunk
from h2hdb_ingest.policy.formats import is_archive
from h2hdb_ingest.policy.names import as_text, gid_hint
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_BULK_FILES = 10_000
# The first failure is retried on the next pass, since it may have been chance.
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 900, 7 * 86_400
_SETTLING_GROWTH, _LONGEST_SETTLING_SECONDS = 4, 900
# A gallery's count of changes starts again once it has been left alone for this long.
_CHANGES_EXPIRE_SECONDS = 2 * _LONGEST_SETTLING_SECONDS

# `present` lists the galleries that this scan has found, and `skipped` what it does not import.
_SCAN_TABLES = """
DROP TABLE IF EXISTS temp.present;
CREATE TEMP TABLE present (locator TEXT PRIMARY KEY) WITHOUT ROWID;
DROP TABLE IF EXISTS temp.unread;
CREATE TEMP TABLE unread (locator TEXT);
DROP TABLE IF EXISTS temp.skipped;
CREATE TEMP TABLE skipped (locator TEXT PRIMARY KEY, gid, stamp, cause, remedy) WITHOUT ROWID
"""
_RECORD_RESULT = """
INSERT INTO galleries (locator, gid, stamp, racy, source, problem, cause, remedy)
VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET (stamp, racy, source, problem, cause, remedy, is_gone)
    = (?3, ?4, ?5, ?6, ?7, ?8, 0), gid = iif(?5 IS NULL, coalesce(gid, ?2), ?2)
"""
_FILE_ORDER = """(SELECT group_concat(name, '/') FROM (
    SELECT name FROM files WHERE files.source = {} ORDER BY position
))""".format
_RECORD_SKIPPED = """
INSERT INTO galleries (locator, gid, stamp, problem, cause, remedy)
SELECT locator, gid, stamp, 'not imported', cause, remedy FROM skipped WHERE locator NOT IN present
ON CONFLICT DO UPDATE SET (gid, stamp, racy, source, problem, cause, remedy)
    = (excluded.gid, excluded.stamp, 0, NULL, excluded.problem, excluded.cause, excluded.remedy)
WHERE (gid, stamp, problem, cause, remedy)
    IS NOT (excluded.gid, excluded.stamp, excluded.problem, excluded.cause, excluded.remedy)
"""


class ScanResult(NamedTuple):
    """The outcome for one folder or archive. With no stamp and no error, it is still settling."""

    locator: str
    stamp: str | None = None
    racy: bool = False
    error: GalleryError | None = None
    # From its metadata, if that could be read.
    gid: int | None = None


@dataclass(frozen=True)
class ScanRecorder:
    """The galleries of the scan that was begun last."""

    _database: Database
    # The sources of which some chunks are still to come, by locator.
    _open_sources: dict[str, int] = field(default_factory=dict)

    async def begin(self, scope: str) -> None:
        """Start a new scan. If the scope has changed, every gallery is read again."""
        database = self._database
        await database.run_script(_SCAN_TABLES)
        if await get_meta(database, "scan scope") != scope:
            async with database.transaction():
                # A gallery whose book has failed is read again when its retry is due.
                await database.run(
                    """UPDATE galleries SET stamp = NULL
                    WHERE problem IS NULL OR stamp IS NOT failed_stamp"""
                )
                await set_meta(database, "scan scope", scope)

    async def mark_present(self, locators: Iterable[str]) -> None:
        query = f"INSERT OR IGNORE INTO present SELECT * FROM {LISTED}"
        await self._database.run(query, listed(map(as_text, locators)))

    async def mark_absent(self, locators: Iterable[str]) -> None:
        await self._database.run(f"DELETE FROM present WHERE locator IN {LISTED}", listed(locators))

    async def has_found_all(self, locators: Iterable[str]) -> bool:
        query = f"""SELECT 1 FROM {LISTED}
        WHERE value NOT IN present AND value NOT IN (SELECT locator FROM skipped)"""
        return not await self._database.value(query, listed(map(as_text, locators)))

    async def stamps(self, locators: Iterable[str], *, imported: bool) -> dict[str, str]:
        """Return the stamps at which these galleries were last read, where they can be trusted."""
        query = f"""SELECT locator, stamp FROM galleries
        WHERE locator IN {LISTED} AND NOT racy AND (problem IS NOT 'not imported') = ?"""
        return await self._database.mapping(query, listed(map(as_text, locators)), imported)

    async def new_among(self, gids: Mapping[str, int | None]) -> set[str]:
        """Return the locators that have no state yet, and whose gids are not published."""
        query = """SELECT candidate.key FROM json_each(?) AS candidate
        WHERE NOT EXISTS (SELECT 1 FROM known WHERE gid = value) AND NOT EXISTS (
            SELECT 1 FROM galleries
            WHERE locator = candidate.key AND (state NOT NULL OR problem = 'held back')
        )"""
        return set(await self._database.column(query, json.dumps(gids)))

    async def queue(self, locators: Iterable[str]) -> None:
        await self._database.run(f"INSERT INTO unread SELECT * FROM {LISTED}", listed(locators))

    async def queued(self, files: int) -> AsyncIterator[list[str]]:
        """Yield the locators to be read, which have about `files` files in all."""
        database = self._database
        if files > max(_BULK_FILES, await database.value("SELECT max(rowid) FROM files") or 0):
            # Hashes come in random order, so indexing them afterwards writes a twentieth as much.
            await database.run("DROP INDEX IF EXISTS files_by_hash")
        query = "SELECT rowid, locator FROM unread WHERE rowid > ? ORDER BY rowid"
        async for rows in database.batches(query, after=0):
            yield [row["locator"] for row in rows]

    async def record(
        self, results: Sequence[ScanResult], chunks: Sequence[GalleryChunk] = ()
    ) -> None:
        """Store files and outcomes. A gallery's result comes with or after its last chunk."""
        if results or chunks:
            async with self._database.transaction():
                await self._add_chunks(chunks)
                await self._add_results(results)

    async def hold_back(self, errors: Mapping[str, GalleryError]) -> None:
        """Keep what is published of these galleries. The next scan reads them again."""
        await self.record([ScanResult(locator, error=error) for locator, error in errors.items()])

    async def skip(self, results: Sequence[ScanResult]) -> None:
        """Note what is not imported. One with a stamp is not read again until that changes."""
        if not results:
            return
        rows = [
            # A folder's name gives no hint, since it is usually a download that is still running.
            (as_text(path), gid or (gid_hint(path) if is_archive(path) else None), stamp, *why.args)
            for path, stamp, _, why, gid in results
            if why
        ]
        await self._database.run_many("INSERT OR REPLACE INTO skipped VALUES (?, ?, ?, ?, ?)", rows)

    async def keep_skipped(self, locators: Iterable[str]) -> None:
        await self._database.run(
            f"""INSERT OR REPLACE INTO skipped
            SELECT locator, gid, stamp, cause, remedy FROM galleries WHERE locator IN {LISTED}""",
            listed(locators),
        )

    async def record_skipped(self) -> int:
        """Record as not imported what was skipped and is not held back. Return the count."""
        database = self._database
        async with database.transaction():
            await database.run(
                """DELETE FROM galleries WHERE problem = 'not imported' AND state IS NULL
                AND locator IN affected AND locator NOT IN (SELECT locator FROM skipped)"""
            )
            await database.run(_RECORD_SKIPPED)
        query = """SELECT count(*) FROM galleries WHERE problem = 'not imported'
        AND (locator IN (SELECT locator FROM skipped) OR locator NOT IN affected)"""
        return int(await database.value(query))

    async def count_galleries(self) -> int:
        query = "SELECT count(gid) FROM present CROSS JOIN galleries USING (locator)"
        return int(await self._database.value(query))

    async def count_held_back(self) -> tuple[int, int]:
        """Return how many galleries are held back, and how many of them the next scan retries."""
        [(held_back, to_retry)] = await self._database.run(
            """SELECT count(*), count(*) FILTER (WHERE stamp IS NULL)
            FROM galleries WHERE problem = 'held back'"""
        )
        return held_back, to_retry

    async def log_problems(self, root: Path) -> None:
        """Log why each gallery is held back, once however many passes that lasts."""
        is_new = "problem = 'held back' AND cause IS NOT logged_cause AND locator IN present"
        query = f"SELECT locator, cause, remedy FROM galleries WHERE {is_new}"
        async for rows in self._database.stream(query):
            for locator, cause, remedy in rows:
                path = f"{root}/{locator}"
                log.warning("Gallery held back", path=path, cause=cause, remedy=remedy)
        await self._database.run(f"UPDATE galleries SET logged_cause = cause WHERE {is_new}")

    async def forget_absent(self) -> None:
        """Delete the galleries that the scan did not find, unless they are still published."""
        database = self._database
        is_absent = """locator IN affected AND locator NOT IN present
        AND locator NOT IN (SELECT locator FROM skipped)"""
        async with database.transaction():
            await database.run(
                f"""DELETE FROM galleries
                WHERE {is_absent} AND locator NOT IN (SELECT locator FROM published)
                AND locator NOT IN (SELECT locator FROM accepted)"""
            )
            await database.run(
                f"""UPDATE galleries SET (is_gone, gid, stamp, source, problem, cause, remedy)
                = (1, NULL, NULL, NULL, NULL, NULL, NULL) WHERE {is_absent} AND NOT is_gone"""
            )
            await database.run(
                """UPDATE galleries SET (logged_cause, failed_stamp, retry_at) = (NULL, NULL, NULL)
                WHERE source NOT NULL AND coalesce(logged_cause, failed_stamp) NOT NULL"""
            )

    async def _add_chunks(self, chunks: Sequence[GalleryChunk]) -> None:
        database, ids = self._database, self._open_sources
        new = [(c.locator, c.header, c.warnings) for c in chunks if c.locator not in ids]
        for (locator, *_), source in zip(new, await add_sources(database, new), strict=True):
            ids[locator] = source
        files = (
            (ids[chunk.locator], file, chunk.sorts_as.get(file.disk_name, file.disk_name))
            for chunk in chunks
            for file in chunk.files
        )
        await add_files(database, files)
        await seal_sources(database, {ids[c.locator]: (c.header, c.seal) for c in chunks if c.seal})

    async def _add_results(self, results: Sequence[ScanResult]) -> None:
        rows = []
        for locator, stamp, racy, error, gid in results:
            source = self._open_sources.pop(locator, None)
            outcome = (None, "held back", *error.args) if error else (source, None, None, None)
            kept_stamp = None if error and error.transient else stamp
            # A local book has a source but no gid, until it is given its ID.
            known_gid = gid if source and not error else gid or gid_hint(locator)
            rows.append((as_text(locator), known_gid, kept_stamp, racy, *outcome))
        await self._database.run_many(_RECORD_RESULT, rows)
        await self.mark_present(result.locator for result in results)
        await refresh_sources(self._database, [as_text(result.locator) for result in results])


async def refresh_sources(database: Database, locators: list[str]) -> None:
    """Replace each published source with an equal one just read, which has fresher signatures."""
    # The catalog does not record the order of the files, so the identity leaves that out.
    for table in ("known", "accepted", "published"):
        await database.run(
            f"""UPDATE {table} AS old SET source = galleries.source
            FROM galleries JOIN sources AS new ON new.id = galleries.source
            WHERE galleries.locator IN {LISTED} AND old.locator = galleries.locator
            AND new.identity = (SELECT identity FROM sources WHERE id = old.source)
            AND {_FILE_ORDER("new.id")} = {_FILE_ORDER("old.source")}""",
            listed(locators),
        )


@dataclass(frozen=True)
class Retries:
    """The growing waits of galleries whose books keep failing, or whose files keep changing."""

    _database: Database

    async def back_off(self, locator: str, error: GalleryError, free_bytes: int | None) -> None:
        """Hold a gallery back until it changes, its wait ends, or the store has `free_bytes`."""
        earlier = "iif(failed_stamp = stamp, failures, 0)"
        wait = (
            f"min({_FIRST_BACKOFF_SECONDS} << min({earlier} - 1, 20), {_LONGEST_BACKOFF_SECONDS})"
        )
        await self._database.run(
            f"""UPDATE galleries SET source = NULL, racy = 0, problem = 'held back', cause = ?,
                remedy = ?, failed_stamp = stamp, failures = {earlier} + 1,
                retry_at = ? + iif({earlier}, {wait}, 0), retry_with_free_bytes = ?
            WHERE locator = ?""",
            *(error.cause, error.remedy, time.time(), free_bytes, locator),
        )

    async def retry_due(self, free_bytes: int, limits: str) -> None:
        """Retry the failed galleries whose wait has ended, or all of them if `limits` is new."""
        if await get_meta(self._database, "build limits") not in (None, limits):
            await self._database.run(
                "UPDATE galleries SET failures = 0, retry_at = 0 WHERE failures"
            )
        await set_meta(self._database, "build limits", limits)
        await self._database.run(
            """UPDATE galleries SET stamp = NULL WHERE problem = 'held back'
            AND stamp = failed_stamp AND (retry_at <= ? OR retry_with_free_bytes <= ?)""",
            time.time(),
            free_bytes,
        )

    async def settling_seconds(self, stamps: Mapping[str, str], usual: float) -> dict[str, float]:
        """Return how long each of these folders must have been unchanged before it is read."""
        rows = await self._database.run(
            f"""SELECT locator, changed_stamp, changes FROM galleries
            WHERE locator IN {LISTED} AND changes_expire_at > ?""",
            listed(stamps),
            time.time(),
        )
        longest = max(usual, _LONGEST_SETTLING_SECONDS)
        return dict.fromkeys(stamps, usual) | {
            locator: min(usual * _SETTLING_GROWTH ** min(changes, 20), longest)
            for locator, stamp, changes in rows
            if stamp != stamps[locator]
        }

    async def count_changes(self, settled: Mapping[str, str], settling: Iterable[str]) -> None:
        """Count one change for each settled folder, and keep the others' counts from expiring."""
        now = time.time()
        expiry = now + _CHANGES_EXPIRE_SECONDS
        await self._database.run_many(
            """INSERT INTO galleries (locator, changed_stamp, changes, changes_expire_at)
            VALUES (?, ?, 1, ?) ON CONFLICT DO UPDATE
            SET changed_stamp = ?2, changes_expire_at = ?3,
                changes = iif(changes_expire_at > ?4, changes + (changed_stamp != ?2), 1)""",
            [(locator, stamp, expiry, now) for locator, stamp in settled.items()],
        )
        await self._database.run(
            f"""UPDATE galleries SET changes_expire_at = ?
            WHERE changes_expire_at > ? AND locator IN {LISTED}""",
            *(expiry, now, listed(settling)),
        )
