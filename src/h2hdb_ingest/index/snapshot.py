"""A snapshot, read out as records for the catalog and for Komga."""

import hashlib
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from h2hdb_ingest.index.database import SPAM_TABLES, SnapshotTable
from h2hdb_ingest.index.members import FILE_COLUMNS
from h2hdb_ingest.index.sources import load_header
from h2hdb_ingest.model import Artifact, Entry, Gallery, LayoutInput, Seal
from h2hdb_ingest.policy.costs import Totals
from h2hdb_ingest.policy.digests import compact_json
from h2hdb_ingest.runtime.sqlite import LISTED, Database, Row, listed

# The upload time is extracted here, since most layouts need nothing else of the header.
LAYOUT_COLUMNS = "CAST(header AS TEXT) ->> 'uploaded', header"
_ENTRY = """key, name, snapshot.locator, snapshot.gid, repeats_pages, content, duplicate_of,
selected, friendly_name, artifact, books.size, books.modified"""
_RECORD = "header, file_count, metadata, observation, digest, raw_content"


class Differences(NamedTuple):
    """The numbers of galleries in which a snapshot differs from the catalog."""

    added: int
    changed: int
    removed: int


@dataclass(frozen=True)
class IndexedSnapshot:
    _database: Database
    _table: SnapshotTable

    def _select(self, *more: str) -> str:
        return f"""SELECT {", ".join([_ENTRY, *more])}
        FROM {self._table} AS snapshot CROSS JOIN sources ON id = snapshot.source
        LEFT JOIN books USING (artifact)"""

    async def entries(
        self, page_size: int, *, after_key: str = "", selected_only: bool = False
    ) -> AsyncIterator[list[Entry]]:
        query = f"{self._select()} WHERE selected >= ? AND key > ? ORDER BY key"
        async for rows in self._database.batches(
            query, selected_only, after=after_key, size=page_size
        ):
            yield [_entry(*row[1:]) for row in rows]

    async def galleries(self, page_size: int) -> AsyncIterator[list[Gallery]]:
        query = f"{self._select(_RECORD)} WHERE key > ? ORDER BY key"
        async for rows in self._database.batches(query, size=page_size):
            yield [_gallery(row) for row in rows]

    def files(self, entries: Sequence[Entry], page_size: int) -> AsyncIterator[list[Row]]:
        return self._database.stream(
            f"""SELECT wanted.key, {FILE_COLUMNS} FROM json_each(?) AS wanted
            CROSS JOIN {self._table} ON locator = wanted.value CROSS JOIN files USING (source)""",
            listed(entry.locator for entry in entries),
            size=page_size,
        )

    async def spam_among(self, hashes: Sequence[str]) -> list[str]:
        marks = ",".join("?" * len(hashes))
        query = f"SELECT sha256 FROM {SPAM_TABLES[self._table]} WHERE sha256 IN ({marks})"
        return [
            spam.hex() for spam in await self._database.column(query, *map(bytes.fromhex, hashes))
        ]

    async def digest(self) -> str:
        """Return a digest of all that a build would be told, except file signatures."""
        digest = hashlib.sha256()
        async for rows in self._database.stream(
            f"""SELECT name, snapshot.locator, identity, content, duplicate_of, selected,
                artifact, friendly_name, size, modified
            FROM {self._table} AS snapshot CROSS JOIN sources ON id = snapshot.source
            LEFT JOIN books USING (artifact) ORDER BY key"""
        ):
            for row in rows:
                digest.update(compact_json(tuple(row)).encode())
        return digest.hexdigest()

    async def size(self) -> tuple[int, int]:
        """Return the numbers of galleries and of winners."""
        [(galleries, winners)] = await self._database.run(
            f"SELECT count(*), count(*) FILTER (WHERE selected) FROM {self._table}"
        )
        return galleries, winners

    async def differences(self, *, with_decisions: bool = False) -> Differences:
        """Compare the sources and, with `with_decisions`, the winners, books and file names."""
        decisions = ["selected", "artifact", "friendly_name"] if with_decisions else []
        differs = " OR ".join(f"snapshot.{c} IS NOT published.{c}" for c in ["source", *decisions])
        [counts] = await self._database.run(
            f"""SELECT count(*) - count(published.key),
                count(published.key) FILTER (WHERE {differs}),
                (SELECT count(*) FROM published) - count(published.key)
            FROM {self._table} AS snapshot LEFT JOIN published USING (key, gid)"""
        )
        return Differences(*counts)

    async def missing_gids(self, gids: Iterable[int]) -> list[int]:
        query = f"SELECT value FROM {LISTED} WHERE value NOT IN (SELECT gid FROM {self._table})"
        return await self._database.column(query, listed(gids))

    async def totals(self) -> Totals:
        [totals] = await self._database.run(
            f"""SELECT count(*), total(selected), total(file_count), total(tags),
                total(tags * selected), total(text), total(text * selected)
            FROM (
                SELECT selected, file_count,
                    json_array_length(CAST(header AS TEXT), '$.tags') AS tags,
                    length(CAST(CAST(header AS TEXT) ->> 'comment' AS BLOB)) AS text
                FROM {self._table} AS snapshot CROSS JOIN sources ON id = snapshot.source
            )"""
        )
        return Totals(*map(int, totals))

    async def size_ratio(self) -> float | None:
        """Return the size of the books as a share of their sources' size."""
        share: float | None = await self._database.value(
            f"""SELECT total(books.size) / sum(bytes) FROM {self._table} AS snapshot
            CROSS JOIN sources ON id = snapshot.source JOIN books USING (artifact)"""
        )
        return share

    async def artifacts(self) -> AsyncIterator[list[str]]:
        query = f"SELECT artifact FROM {self._table} WHERE artifact NOT NULL"
        async for rows in self._database.stream(query):
            yield [row["artifact"] for row in rows]

    async def layout_inputs(
        self, *, only_if_published: bool = False, gids: Iterable[int] | None = None
    ) -> AsyncIterator[dict[str, LayoutInput]]:
        """Yield what decides each book's path in Komga's folder, by artifact name."""
        kept = "JOIN accepted USING (key, artifact)" if only_if_published else ""
        # The plus makes SQLite look a few gids up, instead of reading all rows in key order.
        wanted, key = ("true", "key") if gids is None else (f"snapshot.gid IN {LISTED}", "+key")
        async for rows in self._database.batches(
            f"""SELECT key, artifact, snapshot.locator, snapshot.friendly_name, {LAYOUT_COLUMNS}
            FROM {self._table} AS snapshot {kept} CROSS JOIN sources ON id = snapshot.source
            WHERE artifact IS NOT NULL AND {wanted} AND {key} > ? ORDER BY {key}""",
            *([] if gids is None else [listed(gids)]),
        ):
            yield {row[1]: layout_input(*row[2:]) for row in rows}


def layout_input(locator: str, name: str, uploaded: str, header: bytes) -> LayoutInput:
    return LayoutInput(
        locator, name, datetime.fromisoformat(uploaded), partial(load_header, header)
    )


def _entry(*row: Any) -> Entry:
    name, locator, gid, repeats, content, owner, selected, friendly, book, size, modified = row
    artifact = Artifact(book, size, datetime.fromisoformat(modified)) if book else None
    return Entry(
        name, locator, gid, bool(repeats), content, owner, bool(selected), artifact, friendly
    )


def _gallery(row: Row) -> Gallery:
    _, *entry, header, files, metadata, observation, manifest, raw_content = row
    seal = Seal(files, metadata, observation)
    return Gallery(_entry(*entry), load_header(header), seal, manifest, raw_content)
