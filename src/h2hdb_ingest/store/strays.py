"""Copies of ours that went missing from Komga's folder, and may come back with a disk."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from h2hdb_ingest.runtime.sqlite import Database
from h2hdb_ingest.store.copies import Copy

_STRAYS = "h2hdb_ingest_strays_v1"
STRAYS_TABLE = f"""CREATE TABLE IF NOT EXISTS {_STRAYS} (
    path_name TEXT, artifact_name TEXT, modified_ns INTEGER, UNIQUE (path_name, modified_ns)
)"""


class Stray(NamedTuple):
    path: str
    artifact: str
    modified_ns: int


@dataclass(frozen=True)
class Strays:
    _state: Database

    async def note(self, copies: Iterable[Copy]) -> None:
        if rows := [(path, artifact, stat.modified_ns) for path, artifact, stat in copies]:
            await self._state.run_many(f"INSERT OR IGNORE INTO {_STRAYS} VALUES (?, ?, ?)", rows)

    async def disowned(self) -> AsyncIterator[list[Stray]]:
        """Those whose paths are no longer ours."""
        async for rows in self._state.pages(
            f"""SELECT rowid, * FROM {_STRAYS}
            WHERE path_name NOT IN (SELECT path_name FROM current_projection)
            AND rowid > ? ORDER BY rowid""",
            after=0,
        ):
            yield [Stray(*row[1:]) for row in rows]
