"""What was last seen of each folder, and why some are held back."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import NamedTuple

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.database import recall, remember
from h2hdb_ingest.policy.names import as_text, gid_of
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_UPSERT = """
INSERT INTO folders (locator, gid, stamp, racy, reading, cause, remedy) VALUES (?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET stamp = excluded.stamp, racy = excluded.racy, reading = excluded.reading,
    cause = excluded.cause, remedy = excluded.remedy
"""


class Sighting(NamedTuple):
    """With neither a reading nor a problem, the folder is waiting to settle."""

    locator: str
    stamp: str | None = None
    racy: bool = False
    reading: int | None = None
    problem: GalleryError | None = None


async def begin_scan(index: Database, scope: str) -> None:
    await index.run_script(
        """DROP TABLE IF EXISTS temp.present;
        CREATE TEMP TABLE present (locator TEXT PRIMARY KEY) WITHOUT ROWID"""
    )
    if await recall(index, "scan scope") != scope:
        async with index.transaction():
            await index.run("UPDATE folders SET stamp = NULL")
            await remember(index, "scan scope", scope)


async def mark_present(index: Database, locators: Iterable[str]) -> None:
    await index.run(f"INSERT OR IGNORE INTO present SELECT * FROM {LISTED}", listed(locators))


async def trusted_stamps(index: Database, locators: Iterable[str]) -> dict[str, str]:
    query = f"SELECT locator, stamp FROM folders WHERE locator IN {LISTED} AND NOT racy"
    return await index.mapping(query, listed(locators))


async def record_sightings(index: Database, sightings: Sequence[Sighting]) -> None:
    """Call it inside a transaction."""
    rows = []
    for locator, stamp, racy, reading, problem in sightings:
        gid = gid if (gid := gid_of(locator)) and gid < 2**63 else None
        why = (problem.cause, problem.remedy) if problem else (None, None)
        kept_stamp = None if problem and problem.transient else stamp
        rows.append((as_text(locator), gid, kept_stamp, racy, reading, *why))
    await index.run_many(_UPSERT, rows)
    locators = [as_text(sighting.locator) for sighting in sightings]
    await mark_present(index, locators)
    # A folder that reads as it was published has only fresher signatures.
    await index.run(
        f"""UPDATE published SET reading = folders.reading
        FROM folders JOIN readings new ON new.id = folders.reading
        WHERE folders.locator IN {LISTED} AND published.locator = folders.locator
        AND new.fingerprint = (SELECT fingerprint FROM readings WHERE id = published.reading)""",
        listed(locators),
    )


async def hold_back(index: Database, problems: dict[str, GalleryError]) -> None:
    """Let these galleries keep what was published of them, until a later scan reads them."""
    async with index.transaction():
        sightings = [Sighting(locator, problem=problem) for locator, problem in problems.items()]
        await record_sightings(index, sightings)


async def unseen_published(index: Database) -> AsyncIterator[list[str]]:
    async for rows in index.pages(
        """SELECT locator FROM published WHERE locator NOT IN present
        AND locator > ? ORDER BY locator"""
    ):
        yield [row["locator"] for row in rows]


async def announce_problems(index: Database, root: object) -> None:
    """Log each problem once, however many passes it lasts."""
    news = "cause IS NOT NULL AND cause IS NOT announced AND locator IN present"
    async for rows in index.stream(f"SELECT locator, cause, remedy FROM folders WHERE {news}"):
        for locator, cause, remedy in rows:
            log.warning("Gallery held back", path=f"{root}/{locator}", cause=cause, remedy=remedy)
    await index.run(f"UPDATE folders SET announced = cause WHERE {news}")


class Backlog(NamedTuple):
    held_back: int
    to_retry: int
    settling: int


async def backlog(index: Database) -> Backlog:
    [counts] = await index.run(
        """SELECT count(cause), count(cause) FILTER (WHERE stamp IS NULL), count(*) - count(cause)
        FROM folders WHERE reading IS NULL AND locator IN present"""
    )
    return Backlog(*counts)
