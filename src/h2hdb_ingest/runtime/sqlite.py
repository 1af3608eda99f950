"""A thin async connection to one of our own SQLite files."""

import json
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import aiosqlite
import anyio

from h2hdb_ingest.errors import IngestError

type Row = sqlite3.Row

# A writer waits for readers such as `report`, and a reader for the longest write of a pass.
BUSY_SECONDS = 120
PAGE_ROWS = 256

# Binds a list as one parameter: `WHERE name IN {LISTED}` with `listed(names)`.
LISTED = "(SELECT value FROM json_each(?))"


def listed(values: Iterable[str | int]) -> str:
    return json.dumps(list(values))


def uri(path: Path, *, read_only: bool) -> str:
    return f"{path.as_uri()}?mode={'ro' if read_only else 'rw'}"


@contextmanager
def explaining(path: Path, damaged: Callable[[str], IngestError]) -> Iterator[None]:
    """Turn SQLite's errors into ours, telling a damaged file from a passing fault."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            raise damaged(f"{path} is damaged: {error}") from error
        raise IngestError(
            f"Cannot use {path}: {error}",
            "Check that its disk and the temporary folder are writable and not full.",
        ) from error


class Database:
    def __init__(
        self, connection: aiosqlite.Connection, path: Path, damaged: Callable[[str], IngestError]
    ) -> None:
        self.path = path
        self.connection = connection
        self._damaged = damaged

    @classmethod
    @asynccontextmanager
    async def open(
        cls, path: Path, damaged: Callable[[str], IngestError], *, read_only: bool = False
    ) -> AsyncIterator[Database]:
        # Shielded at both ends, because a connection's thread would keep the process alive.
        with explaining(path, damaged), anyio.CancelScope(shield=True):
            connection = await aiosqlite.connect(
                uri(path, read_only=read_only), uri=True, isolation_level=None, timeout=BUSY_SECONDS
            )
        try:
            connection.row_factory = sqlite3.Row
            database = cls(connection, path, damaged)
            await database.run("PRAGMA temp_store = FILE")
            yield database
        finally:
            with anyio.CancelScope(shield=True):
                await connection.close()

    async def run(self, sql: str, *values: object) -> list[Row]:
        with explaining(self.path, self._damaged):
            return list(await self.connection.execute_fetchall(sql, values))

    async def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        with explaining(self.path, self._damaged):
            await self.connection.executemany(sql, rows)

    async def run_script(self, sql: str) -> None:
        with explaining(self.path, self._damaged):
            await self.connection.executescript(sql)

    async def value(self, sql: str, *values: object) -> Any:
        rows = await self.run(sql, *values)
        return rows[0][0] if rows else None

    async def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in await self.run(sql, *values)]

    async def pages(
        self, sql: str, *values: object, after: object = "", size: int = PAGE_ROWS
    ) -> AsyncIterator[list[Row]]:
        """Keyset pages, with no lock held between them.

        `sql` selects its key first and ends in `key > ? ORDER BY key`.
        """
        while rows := await self.run(f"{sql} LIMIT {size}", *values, after):
            yield rows
            after = rows[-1][0]

    async def stream(self, sql: str, *values: object, size: int = 2048) -> AsyncIterator[list[Row]]:
        """One query's rows, `size` at a time. The read lock is held until the last."""
        with explaining(self.path, self._damaged):
            cursor = await self.connection.execute(sql, values)
            while rows := list(await cursor.fetchmany(size)):
                yield rows

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        try:
            await self.run("BEGIN IMMEDIATE")
            yield
            await self.run("COMMIT")
        except BaseException:
            with anyio.CancelScope(shield=True):
                await self.connection.rollback()
            raise
