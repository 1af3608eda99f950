"""What one scan found: the folders that are there, as read or held back."""

import json
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.absences import Absences
from h2hdb_ingest.index.database import HIDDEN
from h2hdb_ingest.index.not_imported import NOT_IMPORTED, NotImported
from h2hdb_ingest.index.notes import Notes
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.index.readings import (
    add_files,
    begin_readings,
    forget_readings,
    last_reading,
    seal_readings,
)
from h2hdb_ingest.model import GalleryChunk, Workload
from h2hdb_ingest.policy.names import as_text, gid_hint
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_BULK_FILES = 10_000
_UPSERT = """
INSERT INTO folders (locator, gid, stamp, racy, reading, cause, remedy) VALUES (?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET stamp = excluded.stamp, racy = excluded.racy, reading = excluded.reading,
    gid = iif(excluded.reading IS NULL, coalesce(gid, excluded.gid), excluded.gid),
    cause = excluded.cause, remedy = excluded.remedy
"""


class Sighting(NamedTuple):
    """How a folder ended up. With neither a stamp nor a problem, it is waiting to settle."""

    locator: str
    stamp: str | None = None
    racy: bool = False
    problem: GalleryError | None = None
    # From its metadata, if that could be read.
    gid: int | None = None


class Backlog(NamedTuple):
    held_back: int
    to_retry: int


class Findings:
    def __init__(self, database: Database) -> None:
        # The new galleries that are left for later instalments, as far as the walk went.
        self.postponed = Workload()
        # The gids that were looked for whatever the instalment's size.
        self.sought: set[int] = set()
        # Is anything waiting to settle whose gid only reading will tell?
        self.has_unread_strangers = False
        self.not_imported = NotImported(database)
        self._database = database
        self._begun_readings: dict[str, int] = {}

    @classmethod
    async def begin(cls, database: Database, scope: str) -> Findings:
        await database.run_script(
            """DROP TABLE IF EXISTS temp.present;
            CREATE TEMP TABLE present (locator TEXT PRIMARY KEY) WITHOUT ROWID;
            DROP TABLE IF EXISTS temp.passed_over;
            CREATE TEMP TABLE passed_over (locator TEXT PRIMARY KEY) WITHOUT ROWID;
            DROP TABLE IF EXISTS temp.unread;
            CREATE TEMP TABLE unread (locator TEXT)"""
        )
        if await Notes(database).recall("scan scope") != scope:
            async with database.transaction():
                await database.run("UPDATE folders SET stamp = NULL")
                await database.run(f"UPDATE {NOT_IMPORTED} SET stamp = NULL")
                await Notes(database).remember("scan scope", scope)
        return cls(database)

    async def mark_present(self, locators: Iterable[str]) -> None:
        query = f"INSERT OR IGNORE INTO present SELECT * FROM {LISTED}"
        await self._database.run(query, listed(map(as_text, locators)))

    async def has_met_all(self, locators: Iterable[str]) -> bool:
        query = (
            f"""SELECT 1 FROM {LISTED} WHERE value NOT IN present AND value NOT IN passed_over"""
        )
        return not await self._database.value(query, listed(map(as_text, locators)))

    async def trusted_stamps(self, locators: Iterable[str]) -> dict[str, str]:
        query = f"SELECT locator, stamp FROM folders WHERE locator IN {LISTED} AND NOT racy"
        return await self._database.mapping(query, listed(map(as_text, locators)))

    async def newcomers(self, gids: Mapping[str, int | None]) -> set[str]:
        """Of these locators, those that are not published nor their gid, nor known as held back."""
        return set(
            await self._database.column(
                f"""SELECT candidate.key FROM json_each(?) AS candidate
                WHERE NOT EXISTS (SELECT 1 FROM published WHERE gid = value)
                AND NOT EXISTS (SELECT 1 FROM published WHERE locator = candidate.key)
                AND candidate.key NOT IN {HIDDEN}
                AND NOT EXISTS (
                    SELECT 1 FROM folders WHERE locator = candidate.key AND cause NOT NULL
                )""",
                json.dumps(gids),
            )
        )

    async def queue(self, locators: Iterable[str]) -> None:
        await self._database.run(f"INSERT INTO unread SELECT * FROM {LISTED}", listed(locators))

    async def take_queued(self, files: int) -> AsyncIterator[list[str]]:
        """The folders to be read, which have so many `files` in all."""
        database = self._database
        if files > max(_BULK_FILES, await database.value("SELECT max(rowid) FROM files") or 0):
            # Its rows come in random order, so making it afterwards writes a twentieth as much.
            await database.run("DROP INDEX IF EXISTS files_by_hash")
        query = "SELECT rowid, locator FROM unread WHERE rowid > ? ORDER BY rowid"
        async for rows in database.pages(query, after=0):
            yield [row["locator"] for row in rows]

    async def record(
        self, sightings: Sequence[Sighting], chunks: Sequence[GalleryChunk] = ()
    ) -> None:
        """A gallery's sighting comes with or after its last chunk."""
        if sightings or chunks:
            async with self._database.transaction():
                await self._add_chunks(chunks)
                await self._add_sightings(sightings)

    async def hold_back(self, problems: Mapping[str, GalleryError]) -> None:
        """Let these galleries keep what was published of them, until a later scan reads them."""
        await self.record([Sighting(locator, problem=why) for locator, why in problems.items()])

    async def set_back(self, problems: Mapping[str, GalleryError]) -> None:
        """As `hold_back`, but they are read again only if they change or their delay is lifted."""
        await self._database.run_many(
            "UPDATE folders SET reading = NULL, racy = 0, cause = ?, remedy = ? WHERE locator = ?",
            [(why.cause, why.remedy, locator) for locator, why in problems.items()],
        )

    async def has_galleries(self) -> bool:
        query = "SELECT 1 FROM folders WHERE gid NOT NULL AND locator IN present LIMIT 1"
        return bool(await self._database.value(query))

    async def mark_gone(self, locators: Iterable[str]) -> None:
        await self._database.run(f"DELETE FROM present WHERE locator IN {LISTED}", listed(locators))

    @property
    def absences(self) -> Absences:
        return Absences(self._database)

    async def draft_plan(self) -> Plan:
        """It takes the place of any earlier plan."""
        await self.let_plan_stand(None)
        return await Plan.temporary(self._database)

    async def standing_plan(self, rules: str) -> Plan | None:
        """The published plan, if a new one under these rules could only say the same."""
        stands = await Notes(self._database).recall("plan stands") == await self._basis(rules)
        if stands and not await self._database.value(
            """SELECT EXISTS (SELECT 1 FROM folders WHERE locator NOT IN present)
                OR EXISTS (SELECT 1 FROM books WHERE recipe IS NULL)"""
        ):
            return await Plan.as_published(self._database)
        return None

    async def let_plan_stand(self, rules: str | None) -> None:
        """What is published follows from these findings; with None, it may not."""
        await Notes(self._database).remember("plan stands", rules and await self._basis(rules))

    async def announce_problems(self, root: Path) -> None:
        """Log each problem once, however many passes it lasts."""
        news = "cause IS NOT NULL AND cause IS NOT announced AND locator IN present"
        query = f"SELECT locator, cause, remedy FROM folders WHERE {news}"
        async for rows in self._database.stream(query):
            for locator, cause, remedy in rows:
                path = f"{root}/{locator}"
                log.warning("Gallery held back", path=path, cause=cause, remedy=remedy)
        await self._database.run(f"UPDATE folders SET announced = cause WHERE {news}")

    async def backlog(self) -> Backlog:
        [counts] = await self._database.run(
            """SELECT count(cause), count(cause) FILTER (WHERE stamp IS NULL)
            FROM folders WHERE reading IS NULL AND locator IN present"""
        )
        return Backlog(*counts)

    async def forget_the_rest(self, root: Path) -> None:
        """Drop what neither these folders, nor the plan, nor the published snapshot needs."""
        database = self._database
        async with database.transaction():
            await database.run("DELETE FROM folders WHERE locator NOT IN present")
            await database.run(
                "UPDATE folders SET announced = NULL WHERE reading AND announced NOT NULL"
            )
            await database.run(
                """DELETE FROM books WHERE artifact NOT IN (
                    SELECT artifact FROM published WHERE artifact NOT NULL
                    UNION ALL SELECT artifact FROM plan WHERE artifact NOT NULL
                )"""
            )
        await forget_readings(database, root)

    async def _basis(self, rules: str) -> str:
        build = await Notes(self._database).recall("build")
        return f"{rules} {build} {await last_reading(self._database)}"

    async def _add_chunks(self, chunks: Sequence[GalleryChunk]) -> None:
        database, ids = self._database, self._begun_readings
        new = [(c.locator, c.header, c.warnings) for c in chunks if c.locator not in ids]
        for (locator, *_), reading in zip(new, await begin_readings(database, new), strict=True):
            ids[locator] = reading
        await add_files(database, ((ids[c.locator], file) for c in chunks for file in c.files))
        await seal_readings(
            database, {ids[c.locator]: (c.header, c.seal) for c in chunks if c.seal}
        )

    async def _add_sightings(self, sightings: Sequence[Sighting]) -> None:
        rows = []
        for locator, stamp, racy, problem, gid in sightings:
            reading = self._begun_readings.pop(locator, None)
            outcome = (None, problem.cause, problem.remedy) if problem else (reading, None, None)
            kept_stamp = None if problem and problem.transient else stamp
            rows.append((as_text(locator), gid or gid_hint(locator), kept_stamp, racy, *outcome))
        await self._database.run_many(_UPSERT, rows)
        await self.mark_present(sighting.locator for sighting in sightings)
        # A folder that reads as it was published has only fresher signatures.
        await self._database.run(
            f"""UPDATE published SET reading = folders.reading
            FROM folders JOIN readings new ON new.id = folders.reading
            WHERE folders.locator IN {LISTED} AND published.locator = folders.locator
            AND new.fingerprint = (SELECT fingerprint FROM readings WHERE id = published.reading)
            """,
            listed(as_text(sighting.locator) for sighting in sightings),
        )
