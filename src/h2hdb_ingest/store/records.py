"""The book records, which the state database keeps so that they outlast the index."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from h2hdb_ingest.model import BookRecord
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_RECORDS = "h2hdb_ingest_books_v1"
RECORDS_TABLE = f"""CREATE TABLE IF NOT EXISTS {_RECORDS} (
    name TEXT PRIMARY KEY, files_sha256 TEXT, comicinfo_sha256 TEXT, page_count INTEGER,
    page_sources BLOB, warnings TEXT
)"""


@dataclass(frozen=True)
class BookRecords:
    """The records, by artifact name. A book that another program built has none at first."""

    _state: Database

    async def get(self, names: Iterable[str]) -> dict[str, BookRecord]:
        query = f"SELECT * FROM {_RECORDS} WHERE name IN {LISTED}"
        return {
            name: BookRecord(files, comicinfo, count, sources, tuple(json.loads(warnings)))
            for name, files, comicinfo, count, sources, warnings in await self._state.run(
                query, listed(names)
            )
        }

    async def add(self, records: Mapping[str, BookRecord]) -> None:
        if rows := [(name, *own[:-1], listed(own.warnings)) for name, own in records.items()]:
            query = f"INSERT OR REPLACE INTO {_RECORDS} VALUES (?, ?, ?, ?, ?, ?)"
            await self._state.run_many(query, rows)

    async def delete(self, names: Iterable[str]) -> None:
        await self._state.run(f"DELETE FROM {_RECORDS} WHERE name IN {LISTED}", listed(names))
