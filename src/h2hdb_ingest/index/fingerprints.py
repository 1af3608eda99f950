"""The books' fingerprints and comparisons, cached in a file of their own so as to slow no pass."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.model import Fingerprint
from h2hdb_ingest.runtime.ownership import create_owned
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_SCHEMA = """
DROP TABLE IF EXISTS fingerprints_v1;
CREATE TABLE IF NOT EXISTS fingerprints_v2 (
    artifact TEXT PRIMARY KEY, hashes BLOB, numbers BLOB, page_count INTEGER, coloured_pages INTEGER
);
CREATE TABLE IF NOT EXISTS comparisons_v1 (
    one TEXT, other TEXT, result BLOB, PRIMARY KEY (one, other)
) WITHOUT ROWID;
CREATE TEMP TABLE current (artifact TEXT PRIMARY KEY) WITHOUT ROWID
"""
_MISSING = "FROM current WHERE artifact NOT IN (SELECT artifact FROM fingerprints_v2)"


@dataclass(frozen=True)
class Fingerprints:
    _database: Database

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator[Fingerprints]:
        def damaged(cause: str) -> IngestError:
            return IngestError(cause, "It is only a cache: delete it, and try again.")

        await to_thread.run_sync(create_owned, path)
        async with Database.open(path, damaged) as database:
            await database.run_script(_SCHEMA)
            yield cls(database)

    async def keep_only(self, artifacts: AsyncIterable[Iterable[str]]) -> int:
        """Forget all other books. Return how many of these have no fingerprint yet."""
        async for names in artifacts:
            await self._database.run(f"INSERT INTO current SELECT * FROM {LISTED}", listed(names))
        await self._database.run("DELETE FROM fingerprints_v2 WHERE artifact NOT IN current")
        await self._database.run(
            "DELETE FROM comparisons_v1 WHERE one NOT IN current OR other NOT IN current"
        )
        return int(await self._database.value(f"SELECT count(*) {_MISSING}"))

    async def missing(self) -> AsyncIterator[list[str]]:
        query = f"SELECT artifact {_MISSING} AND artifact > ? ORDER BY artifact"
        async for rows in self._database.batches(query, size=64):
            yield [row[0] for row in rows]

    async def record(self, fingerprints: Mapping[str, Fingerprint]) -> None:
        await self._database.run_many(
            "INSERT OR REPLACE INTO fingerprints_v2 VALUES (?, ?, ?, ?, ?)",
            [(artifact, *fingerprint) for artifact, fingerprint in fingerprints.items()],
        )

    async def all_hashes(self) -> tuple[list[str], list[int], bytearray]:
        """Return the books, the number of hashes of each, and all hashes concatenated."""
        artifacts, counts, hashes = [], [], bytearray()
        async for rows in self._database.stream("SELECT artifact, hashes FROM fingerprints_v2"):
            for artifact, own in rows:
                artifacts.append(artifact)
                counts.append(len(own) // 8)
                hashes += own
        return artifacts, counts, hashes

    async def of(self, artifact: str) -> Fingerprint:
        [row] = await self._database.run(
            "SELECT * FROM fingerprints_v2 WHERE artifact = ?", artifact
        )
        return Fingerprint(*row[1:])

    async def comparison(self, one: str, other: str) -> bytes | None:
        query = "SELECT result FROM comparisons_v1 WHERE one = ? AND other = ?"
        rows = await self._database.run(query, one, other)
        return rows[0][0] if rows else None

    async def record_comparisons(self, results: Mapping[tuple[str, str], bytes]) -> None:
        await self._database.run_many(
            "INSERT INTO comparisons_v1 VALUES (?, ?, ?) "
            "ON CONFLICT DO UPDATE SET result = excluded.result WHERE result != excluded.result",
            [(*pair, result) for pair, result in results.items()],
        )
