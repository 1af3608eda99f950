"""The file names that a plan gives its books."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from h2hdb_ingest.index.snapshot import SHELVING, shelved
from h2hdb_ingest.model import LayoutInput
from h2hdb_ingest.policy.names import collision_key
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed


class Unnamed(NamedTuple):
    """Its `shelved` has the name that it is published under, if any."""

    locator: str
    gid: int
    shelved: LayoutInput


@dataclass(frozen=True)
class PlannedNames:
    _database: Database

    async def begin(self) -> None:
        await self._database.run_script(
            "DROP TABLE IF EXISTS temp.taken; CREATE TEMP TABLE taken (name TEXT PRIMARY KEY)"
        )

    async def unnamed(self) -> AsyncIterator[list[Unnamed]]:
        async for rows in self._database.pages(
            f"""SELECT key, plan.locator, plan.gid, coalesce(published.friendly_name, ''),
                {SHELVING}
            FROM plan CROSS JOIN readings ON id = plan.reading LEFT JOIN published USING (key)
            WHERE plan.selected AND plan.friendly_name IS NULL AND key > ? ORDER BY key"""
        ):
            yield [
                Unnamed(locator, gid, shelved(locator, *rest)) for _, locator, gid, *rest in rows
            ]

    async def grant(self, wishes: Sequence[tuple[Unnamed, str]]) -> set[str]:
        """Give each book its name unless another has it. Returns the locators of those named."""
        keys = [collision_key(name) for _, name in wishes]
        query = f"SELECT * FROM taken WHERE name IN {LISTED}"
        taken, granted = set(await self._database.column(query, listed(keys))), {}
        for (book, name), key in zip(wishes, keys, strict=True):
            if key not in taken:
                taken.add(key)
                granted[book.locator] = name
        query = f"INSERT OR IGNORE INTO taken SELECT * FROM {LISTED}"
        await self._database.run(query, listed(taken))
        query = "UPDATE plan SET friendly_name = ?2 WHERE locator = ?1"
        await self._database.run_many(query, granted.items())
        return set(granted)
