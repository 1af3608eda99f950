"""Historical books: those that were published once but are no longer current."""

import math
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from dataclasses import dataclass

from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

RETIRED = "h2hdb_ingest_retired_v1"
HISTORY_TABLE = f"CREATE TABLE IF NOT EXISTS {RETIRED} (name TEXT PRIMARY KEY, since REAL NOT NULL)"
UNUSED = """NOT EXISTS (SELECT 1 FROM protections WHERE artifact_name = name)
AND NOT EXISTS (SELECT 1 FROM current_projection WHERE artifact_name = name)
AND NOT EXISTS (SELECT 1 FROM pending_projection WHERE artifact_name = name)"""
_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class History:
    """When each historical book stopped being current. Hold the store's lock to change it."""

    _state: Database

    async def update(self, current: AsyncIterable[Iterable[str]]) -> None:
        """Mark these books as published, and the other published ones as historical from now."""
        state = self._state
        await self._set_current(current)
        history = "SELECT name FROM artifacts WHERE published AND name NOT IN current"
        async with state.transaction():
            await state.run(
                "UPDATE artifacts SET published = 1 WHERE published = 0 AND name IN current"
            )
            await state.run(f"DELETE FROM {RETIRED} WHERE name NOT IN ({history})")
            await state.run(
                f"INSERT OR IGNORE INTO {RETIRED} SELECT name, ? FROM ({history})", time.time()
            )

    async def among(self, names: list[str]) -> set[str]:
        """Return the names that are historical books."""
        query = f"""SELECT value FROM {LISTED}
        WHERE value NOT IN (SELECT artifact_name FROM current_projection)"""
        # A current book may not have reached Komga's folder yet, so check our table too.
        if await self._has_table():
            query += f" AND value IN (SELECT name FROM {RETIRED})"
        return set(await self._state.column(query, listed(names)))

    async def older_than(self, days: float) -> AsyncIterator[list[str]]:
        """Yield the unused books that have been historical for `days`, as of the last `update`."""
        query = f"SELECT name FROM {RETIRED} WHERE since <= ? AND {UNUSED} AND name > ? ORDER BY 1"
        async for rows in self._state.batches(query, _cutoff(days)):
            yield [row["name"] for row in rows]

    async def due(self, current: AsyncIterable[Iterable[str]], days: float) -> AsyncIterator[str]:
        """Yield the books that `update` and then pruning would delete, with no write to a disk."""
        # The temporary folder may be on the same full disk.
        await self._state.run_script("PRAGMA temp_store = MEMORY; PRAGMA query_only = 0")
        await self._set_current(current)
        since = f"(SELECT since FROM {RETIRED} r WHERE r.name = artifacts.name)"
        if not await self._has_table():
            since = "NULL"
        query = f"""SELECT name FROM artifacts WHERE name NOT IN current AND {UNUSED}
        AND (NOT published OR coalesce({since}, ?) <= ?) AND name > ? ORDER BY 1"""
        async for rows in self._state.batches(query, time.time(), _cutoff(days)):
            for row in rows:
                yield row["name"]

    async def unpublish(self, names: list[str]) -> None:
        """Mark these books as unpublished, so that they can be pruned."""
        async with self._state.transaction():
            for change in ("UPDATE artifacts SET published = 0", f"DELETE FROM {RETIRED}"):
                await self._state.run(f"{change} WHERE name IN {LISTED}", listed(names))

    async def _has_table(self) -> bool:
        """False for a store that only other programs have used."""
        return bool(await self._state.value("SELECT 1 FROM sqlite_master WHERE name = ?", RETIRED))

    async def _set_current(self, current: AsyncIterable[Iterable[str]]) -> None:
        state = self._state
        await state.run_script(
            """DROP TABLE IF EXISTS temp.current;
            CREATE TEMP TABLE current (name TEXT PRIMARY KEY) WITHOUT ROWID"""
        )
        async for names in current:
            await state.run(f"INSERT OR IGNORE INTO current SELECT * FROM {LISTED}", listed(names))


def _cutoff(days: float) -> float:
    # Zero means all, even if the clock has been set back.
    return time.time() - days * _DAY_SECONDS if days else math.inf
