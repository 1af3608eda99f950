"""The few values that one pass leaves for the next."""

from dataclasses import dataclass
from typing import Literal

from h2hdb_ingest.runtime.sqlite import Database

type Key = Literal[
    "build",
    "scan scope",
    "last pass",
    "Komga is owed a scan",
    "Komga's mount v1",
    "mounts v1",
    "obstacles v1",
    "plan stands",
    "ration",
    "rules v1",
]


@dataclass(frozen=True)
class Notes:
    _database: Database

    async def recall(self, key: Key) -> str | None:
        value: str | None = await self._database.value("SELECT value FROM meta WHERE key = ?", key)
        return value

    async def remember(self, key: Key, value: str | None) -> None:
        if value != await self.recall(key):
            await self._database.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", key, value)
