"""One spelling for each of Komga's folders, since over SMB two that differ in case are one."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from h2hdb_ingest.policy.names import collision_key
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed


@dataclass(frozen=True)
class Spellings:
    _state: Database

    @classmethod
    async def of_our_copies(cls, state: Database) -> Spellings:
        """A folder that we have made keeps its spelling. They take the place of earlier ones."""
        await state.run_script(
            """DROP TABLE IF EXISTS temp.spellings;
            CREATE TEMP TABLE spellings (key TEXT PRIMARY KEY, name TEXT) WITHOUT ROWID"""
        )
        spellings = cls(state)
        for table in ("current_projection", "pending_projection"):
            query = f"SELECT path_name FROM {table} WHERE path_name > ? ORDER BY path_name"
            async for rows in state.pages(query, size=2048):
                await spellings.settle([row[0].split("/")[:-1] for row in rows])
        return spellings

    async def settle(self, paths: Sequence[list[str]]) -> list[list[str]]:
        """Each list of folders, with every folder spelled as it was first met."""
        keys = [list(itertools.accumulate(f"{collision_key(f)}/" for f in path)) for path in paths]
        query = f"SELECT key, name FROM spellings WHERE key IN {LISTED}"
        names = await self._state.mapping(query, listed(itertools.chain(*keys)))
        known = set(names)
        settled = [
            [names.setdefault(key, folder) for key, folder in zip(*pair, strict=True)]
            for pair in zip(keys, paths, strict=True)
        ]
        if new := [(key, names[key]) for key in names.keys() - known]:
            await self._state.run_many("INSERT INTO spellings VALUES (?, ?)", new)
        return settled
