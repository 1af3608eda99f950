"""The plan, or the published snapshot, read out as the records that other packages take."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from h2hdb_ingest.index.members import FILE_COLUMNS, source_file
from h2hdb_ingest.index.readings import load_header
from h2hdb_ingest.model import Artifact, Gallery, Placement, Seal, SourceFile
from h2hdb_ingest.policy.names import group_folder
from h2hdb_ingest.runtime.sqlite import Database, Row, listed

# The upload time without the cost of loading a whole header.
UPLOADED = "CAST(header AS TEXT) ->> 'uploaded'"


@dataclass(frozen=True)
class IndexedSnapshot:
    _database: Database
    _table: Literal["plan", "published"]

    @property
    def _select(self) -> str:
        return f"""SELECT snapshot.*, readings.*, books.size, books.modified
        FROM {self._table} AS snapshot CROSS JOIN readings ON id = reading
        LEFT JOIN books USING (artifact)"""

    async def galleries(
        self, page_size: int, *, after_key: str = "", selected_only: bool = False
    ) -> AsyncIterator[list[Gallery]]:
        query = f"{self._select} WHERE selected >= ? AND key > ? ORDER BY key"
        async for rows in self._database.pages(
            query, selected_only, after=after_key, size=page_size
        ):
            yield [_gallery(row) for row in rows]

    async def find(self, condition: str, *values: object, limit: int) -> list[Gallery]:
        query = f"{self._select} WHERE {condition} ORDER BY selected DESC, name LIMIT {limit}"
        return [_gallery(row) for row in await self._database.run(query, *values)]

    async def files(
        self, galleries: Sequence[Gallery], page_size: int
    ) -> AsyncIterator[list[tuple[Gallery, SourceFile]]]:
        async for rows in self._database.stream(
            f"""SELECT wanted.key, {FILE_COLUMNS} FROM json_each(?) AS wanted
            CROSS JOIN {self._table} ON locator = wanted.value CROSS JOIN files USING (reading)""",
            listed(gallery.locator for gallery in galleries),
            size=page_size,
        ):
            yield [(galleries[position], source_file(*file)) for position, *file in rows]

    async def spam_among(self, hashes: Sequence[str]) -> list[str]:
        marks = ",".join("?" * len(hashes))
        query = f"SELECT sha256 FROM spam WHERE sha256 IN ({marks})"
        return [
            spam.hex() for spam in await self._database.column(query, *map(bytes.fromhex, hashes))
        ]

    async def size(self) -> tuple[int, int]:
        """How many galleries it has, and how many of them are winners."""
        [(galleries, winners)] = await self._database.run(
            f"SELECT count(*), count(*) FILTER (WHERE selected) FROM {self._table}"
        )
        return galleries, winners

    async def artifacts(self) -> AsyncIterator[list[str]]:
        query = f"SELECT artifact FROM {self._table} WHERE artifact NOT NULL"
        async for rows in self._database.stream(query):
            yield [row["artifact"] for row in rows]

    async def placements(self, grouping: str) -> AsyncIterator[list[Placement]]:
        async for rows in self._database.pages(
            f"""SELECT key, {UPLOADED}, friendly_name, artifact
            FROM {self._table} CROSS JOIN readings ON id = reading
            WHERE artifact IS NOT NULL AND key > ? ORDER BY key""",
        ):
            yield [
                Placement(group_folder(grouping, datetime.fromisoformat(uploaded)) + name, artifact)
                for _, uploaded, name, artifact in rows
            ]


def _gallery(row: Row) -> Gallery:
    artifact = None
    if row["artifact"]:
        artifact = Artifact(row["artifact"], row["size"], datetime.fromisoformat(row["modified"]))
    return Gallery(
        name=row["name"],
        locator=row["locator"],
        header=load_header(row["header"]),
        seal=Seal(row["file_count"], row["metadata"], row["observation"]),
        manifest_sha256=row["manifest"],
        raw_content_sha256=row["raw_content"],
        repeats_pages=bool(row["repeats_pages"]),
        content_sha256=row["content"],
        duplicate_of=row["duplicate_of"],
        selected=bool(row["selected"]),
        artifact=artifact,
        friendly_name=row["friendly_name"],
    )
