"""A thin async connection to one of our own SQLite files."""

import json
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiosqlite
import anyio

from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.runtime.sqlite_files import BATCH_ROWS, BUSY_SECONDS, translate_errors, uri

type Row = sqlite3.Row

# Binds a list as one parameter: `WHERE name IN {LISTED}` with `listed(names)`.
LISTED = "(SELECT value FROM json_each(?))"


def listed(values: Iterable[str | int]) -> str:
    return json.dumps(list(values))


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
        cls,
        path: Path,
        damaged: Callable[[str], IngestError],
        *,
        read_only: bool = False,
        mode: str = "rw",
    ) -> AsyncIterator[Database]:
        # Opening and closing are shielded, since a leaked connection's thread would block exit.
        with translate_errors(path, damaged), anyio.CancelScope(shield=True):
            connection = await aiosqlite.connect(
                uri(path, mode), uri=True, isolation_level=None, timeout=BUSY_SECONDS
            )
        try:
            connection.row_factory = sqlite3.Row
            database = cls(connection, path, damaged)
            await database.run_script(f"PRAGMA temp_store = FILE; PRAGMA query_only = {read_only}")
            yield database
        finally:
            with anyio.CancelScope(shield=True):
                await connection.close()

    async def run(self, sql: str, *values: object) -> list[Row]:
        with translate_errors(self.path, self._damaged):
            return list(await self.connection.execute_fetchall(sql, values))

    async def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        # Outside a transaction, each row would be a commit of its own.
        async with self.transaction():
            with translate_errors(self.path, self._damaged):
                await self.connection.executemany(sql, rows)

    async def run_script(self, sql: str) -> None:
        with translate_errors(self.path, self._damaged):
            await self.connection.executescript(sql)

    async def make_temporary(self, *statements: str) -> None:
        """Run statements that create temporary objects on a read-only connection."""
        for sql in ("PRAGMA query_only = 0", *statements, "PRAGMA query_only = 1"):
            await self.run(sql)

    async def define(self, name: str, arguments: int, function: Callable[..., Any]) -> None:
        """Register a pure Python function for use in SQL."""
        await self.connection.create_function(name, arguments, function, deterministic=True)

    async def value(self, sql: str, *values: object) -> Any:
        rows = await self.run(sql, *values)
        return rows[0][0] if rows else None

    async def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in await self.run(sql, *values)]

    async def mapping(self, sql: str, *values: object) -> dict[Any, Any]:
        return {row[0]: row[1] for row in await self.run(sql, *values)}

    async def batches(
        self, sql: str, *values: object, after: object = "", size: int = BATCH_ROWS
    ) -> AsyncIterator[list[Row]]:
        """Yield rows using keyset pagination, with no lock held between batches.

        `sql` must select its key first and end in `key > ? ORDER BY key`.
        """
        while rows := await self.run(f"{sql} LIMIT {size}", *values, after):
            yield rows
            after = rows[-1][0]

    async def stream(self, sql: str, *values: object, size: int = 2048) -> AsyncIterator[list[Row]]:
        """Yield a query's rows, `size` at a time. The read lock is held until the last."""
        with translate_errors(self.path, self._damaged):
            cursor = await self.connection.execute(sql, values)
            while rows := list(await cursor.fetchmany(size)):
                yield rows

    async def copy_to(self, path: Path) -> None:
        with translate_errors(self.path, self._damaged):
            async with aiosqlite.connect(path) as copy:
                await self.connection.backup(copy)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Begin a write transaction, or join the one that is open."""
        if self.connection.in_transaction:
            yield
            return
        try:
            await self.run("BEGIN IMMEDIATE")
            yield
            await self.run("COMMIT")
        except BaseException:
            with anyio.CancelScope(shield=True):
                await self.connection.rollback()
            raise
