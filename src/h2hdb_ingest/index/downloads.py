"""The download requests that our own removals caused, as opposed to the user's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed


@dataclass(frozen=True)
class CausedDownloads:
    _database: Database

    async def expect(self, already_queued: Iterable[int]) -> None:
        """Note, before the commit, each gid that the plan lets go."""
        await self._database.run(
            f"""INSERT OR REPLACE INTO caused_downloads_v1 SELECT gid, NULL FROM published
            WHERE gid NOT IN (SELECT gid FROM plan) AND gid NOT IN {LISTED}""",
            listed(already_queued),
        )

    async def tokens(self) -> dict[int, str | None]:
        """None until the request has been seen."""
        return await self._database.mapping("SELECT gid, token FROM caused_downloads_v1")

    async def returned(self) -> set[int]:
        query = "SELECT gid FROM caused_downloads_v1 WHERE gid IN (SELECT gid FROM published)"
        return set(await self._database.column(query))

    async def replace(self, tokens: Mapping[int, str | None]) -> None:
        async with self._database.transaction():
            await self._database.run("DELETE FROM caused_downloads_v1")
            query = "INSERT INTO caused_downloads_v1 VALUES (?, ?)"
            await self._database.run_many(query, tokens.items())
