"""The plan: the snapshot that this pass means to publish, drawn up afresh each time."""

import hashlib
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index.database import HIDDEN, HIDDEN_GIDS, SNAPSHOT_COLUMNS
from h2hdb_ingest.index.dedup import deduplicate
from h2hdb_ingest.index.effects import Effects
from h2hdb_ingest.index.names import PlannedNames
from h2hdb_ingest.index.notes import Notes
from h2hdb_ingest.index.orders import PlannedBooks
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.index.spam import find_spam
from h2hdb_ingest.policy.digests import compact_json, gallery_key
from h2hdb_ingest.policy.names import alias, leaf, storable_name
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_CLEAR = f"""DROP TABLE IF EXISTS temp.plan;
CREATE TEMP TABLE plan {SNAPSHOT_COLUMNS};
CREATE INDEX temp.plan_by_gid ON plan (gid)"""
_ADD = "INSERT OR IGNORE INTO plan (key, name, locator, reading, gid)"


class Counts(NamedTuple):
    """A plan's size, and how it differs from what is published."""

    galleries: int
    publications: int
    added: int
    changed: int
    removed: int


class Plan:
    """Its rows are in SQLite, so that memory does not grow with the library."""

    def __init__(self, database: Database) -> None:
        self.snapshot = IndexedSnapshot(database, "plan")
        self.books = PlannedBooks(database)
        self.names = PlannedNames(database)
        self.effects = Effects(database)
        self._database = database

    @classmethod
    async def temporary(cls, database: Database) -> Plan:
        """Every gallery that stays or joins, each under its lasting name."""
        await database.run_script(
            f"""{_CLEAR};
            {_ADD} SELECT key, name, locator, coalesce(folders.reading, published.reading),
                iif(folders.reading IS NULL, published.gid, folders.gid)
            FROM published LEFT JOIN folders USING (locator) WHERE locator IN present"""
        )
        # A gallery that moved and cannot be read at its new place must not look deleted.
        await database.run(
            f"""{_ADD} SELECT key, name, locator, reading, gid FROM published
            WHERE gid IN (SELECT gid FROM folders WHERE reading IS NULL AND locator IN present)
            AND gid NOT IN (SELECT gid FROM plan)
            AND gid NOT IN (SELECT gid FROM folders WHERE reading NOT NULL AND locator IN present)
            """
        )
        await _add_newcomers(database)
        return cls(database)

    @classmethod
    async def as_published(cls, database: Database) -> Plan:
        await database.run_script(f"{_CLEAR}; INSERT INTO plan SELECT * FROM published")
        return cls(database)

    async def find_spam(self, settings: Deduplication, overrides: Overrides) -> None:
        await find_spam(self._database, settings, overrides)

    async def deduplicate(self, settings: Deduplication, overrides: Overrides) -> None:
        await deduplicate(self._database, settings, overrides)

    async def hidden_gids(self) -> set[int]:
        """Those of which it leaves out every gallery."""
        return set(
            await self._database.column(f"SELECT * FROM {HIDDEN_GIDS} EXCEPT SELECT gid FROM plan")
        )

    async def count_vanished(self, deletion_requests: Sequence[int] = ()) -> tuple[int, int]:
        """How many published galleries are gone unasked, and how many there were."""
        [(vanished, published)] = await self._database.run(
            f"""SELECT count(*) FILTER (
                WHERE gid NOT IN (SELECT gid FROM plan) AND gid NOT IN {LISTED}
            ), count(*) FROM published""",
            listed(deletion_requests),
        )
        return vanished, published

    async def digest(self) -> str:
        """Covers all that a build would be told, except file signatures."""
        digest = hashlib.sha256()
        async for rows in self._database.stream(
            """SELECT name, plan.locator, fingerprint, content, duplicate_of, selected, artifact,
                friendly_name, size, modified
            FROM plan JOIN readings ON id = reading LEFT JOIN books USING (artifact) ORDER BY key"""
        ):
            for row in rows:
                digest.update(compact_json(tuple(row)).encode())
        return digest.hexdigest()

    async def counts(self) -> Counts:
        [counts] = await self._database.run(
            """SELECT count(*), coalesce(sum(plan.selected), 0), count(*) - count(published.key),
                count(*) FILTER (WHERE plan.reading != published.reading),
                (SELECT count(*) FROM published) - count(published.key)
            FROM plan LEFT JOIN published USING (key, gid)"""
        )
        return Counts(*counts)

    async def fresh_folders(self) -> AsyncIterator[dict[str, str]]:
        """The folders that it adds or changes, with their stamps."""
        async for rows in self._database.pages(
            """SELECT locator, stamp FROM folders JOIN plan USING (locator, reading)
            WHERE reading NOT IN (SELECT reading FROM published) AND locator > ? ORDER BY locator"""
        ):
            yield {row["locator"]: row["stamp"] for row in rows}

    async def removed_folders(self) -> AsyncIterator[list[str]]:
        async for rows in self._database.pages(
            f"""SELECT locator FROM published WHERE locator NOT IN (SELECT locator FROM plan)
            AND locator NOT IN {HIDDEN} AND locator > ? ORDER BY locator"""
        ):
            yield [row["locator"] for row in rows]

    async def departures(self, gids: Sequence[int] | None) -> list[str]:
        """The published folders with one of `gids`, or any, whose gid the plan no longer has."""
        among, values = ("NOT NULL", []) if gids is None else (f"IN {LISTED}", [listed(gids)])
        return await self._database.column(
            f"""SELECT locator FROM published
            WHERE gid {among} AND gid NOT IN (SELECT gid FROM plan) AND gid NOT IN {HIDDEN_GIDS}""",
            *values,
        )

    async def promote(self, build_id: str) -> None:
        """It is published now, as this build."""
        async with self._database.transaction():
            await self._database.run(
                f"""INSERT OR REPLACE INTO removed_v1 SELECT gid, locator, ? FROM published
                WHERE gid NOT IN (SELECT gid FROM plan) AND gid NOT IN {HIDDEN_GIDS}""",
                datetime.now(UTC).isoformat(timespec="seconds"),
            )
            await self._database.run("DELETE FROM removed_v1 WHERE gid IN (SELECT gid FROM plan)")
            await self._database.run(
                """DELETE FROM published WHERE key IN (
                    SELECT key FROM (SELECT * FROM published EXCEPT SELECT * FROM plan)
                )"""
            )
            await self._database.run(
                """INSERT INTO published
                SELECT * FROM plan WHERE key NOT IN (SELECT key FROM published)"""
            )
            await Notes(self._database).remember("build", build_id)


async def _add_newcomers(database: Database) -> None:
    # In locator order, so that the walk's order does not decide who keeps a shared name.
    for name_for in (lambda locator: storable_name(leaf(locator)), alias):
        async for rows in database.pages(
            """SELECT locator, reading, gid FROM folders WHERE reading IS NOT NULL
            AND +locator IN present AND locator NOT IN (SELECT locator FROM plan)
            AND locator > ? ORDER BY locator"""
        ):
            named = [(name_for(row["locator"]), row) for row in rows]
            await database.run_many(
                f"{_ADD} VALUES (?, ?, ?, ?, ?)",
                [(gallery_key(name), name, *row) for name, row in named],
            )
