"""The finished books that the index knows, and the recipe that each of them serves."""

from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from h2hdb_ingest.model import Artifact
from h2hdb_ingest.policy.names import artifact_gid
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed


class Book(NamedTuple):
    artifact: Artifact
    recipe: str | None
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Books:
    _database: Database

    async def record(self, books: Iterable[Book]) -> None:
        await self._database.run_many(
            """INSERT INTO books VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
            size = excluded.size, recipe = coalesce(excluded.recipe, recipe),
            modified = iif(excluded.recipe IS NULL, excluded.modified, modified),
            warnings = iif(excluded.warnings = '[]', warnings, excluded.warnings)""",
            [
                (name, artifact_gid(name), size, modified.isoformat(), recipe, listed(warnings))
                for (name, size, modified), recipe, warnings in books
            ],
        )

    async def sizes(self) -> AsyncIterator[dict[str, int]]:
        query = "SELECT artifact, size FROM books WHERE artifact > ? ORDER BY artifact"
        async for rows in self._database.pages(query, size=1024):
            yield {row["artifact"]: row["size"] for row in rows}

    async def distrust(self, artifacts: Iterable[str]) -> None:
        query = f"UPDATE books SET recipe = NULL WHERE artifact IN {LISTED}"
        await self._database.run(query, listed(artifacts))
