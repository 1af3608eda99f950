"""The file that keeps the IDs of local books, with what it takes to recognize each book."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio import to_thread

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.policy.dedup import is_majority
from h2hdb_ingest.runtime.ownership import create_owned
from h2hdb_ingest.runtime.sqlite import Database

VERSION = 1
_SCHEMA = f"""
BEGIN;
-- No row is ever deleted, so no ID is used twice. The locator is where the book was last seen,
-- or NULL once another book has taken that place.
CREATE TABLE local_books (id INTEGER PRIMARY KEY, locator TEXT UNIQUE, added TEXT NOT NULL);
-- A sample of each book's files, as the first bytes of their hashes.
CREATE TABLE local_pages (
    id INTEGER NOT NULL, hash BLOB NOT NULL, PRIMARY KEY (id, hash)
) WITHOUT ROWID;
CREATE INDEX local_pages_by_hash ON local_pages (hash);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class LocalBook(NamedTuple):
    id: int
    locator: str | None
    added: str
    # The sampled hashes in hex, separated by spaces.
    pages: str

    def may_be(self, other: LocalBook) -> bool:
        """False if the two have neither their place nor most of their pages in common."""
        few, many = sorted(({*self.pages.split()}, {*other.pages.split()}), key=len)
        return self.locator == other.locator or not few or is_majority(len(few & many), len(few))


def local_ids_path(config: Config) -> Path:
    return config.state_path.with_suffix(".local-ids.sqlite3")


def _damaged(cause: str) -> RefusedError:
    return RefusedError(
        cause,
        "Delete it, and run `h2hdb-ingest restore FILE` if you have a backup. Published books "
        "keep their IDs.",
    )


@asynccontextmanager
async def open_local_ids(path: Path, *, check: bool = True) -> AsyncIterator[Database]:
    """Open the file, and create it if it is missing. Checking takes time for each book."""
    await to_thread.run_sync(create_owned, path)
    async with Database.open(path, _damaged) as database:
        if (version := await database.value("PRAGMA user_version")) == 0:
            await database.run_script(_SCHEMA)
        elif version != VERSION:
            raise RefusedError(f"{path} is from a later release", "Upgrade h2hdb-ingest.")
        if check and (result := await database.value("PRAGMA quick_check")) != "ok":
            raise _damaged(f"{path} is damaged: {result}")
        yield database


async def read_local_books(path: Path) -> list[LocalBook]:
    if not await anyio.Path(path).exists():
        return []
    async with open_local_ids(path) as database:
        rows = await database.run(
            """SELECT *, (SELECT group_concat(hex(hash), ' ') FROM local_pages WHERE id = book.id)
            FROM local_books AS book"""
        )
    return [LocalBook(id_, locator, added, pages or "") for id_, locator, added, pages in rows]


async def add_local_books(path: Path, books: list[LocalBook]) -> None:
    """Add the IDs that the file lacks. Refuse them all if it has given one to another book."""
    present = {book.id: book for book in await read_local_books(path)}
    for book in books:
        if (other := present.get(book.id)) and not book.may_be(other):
            raise RefusedError(
                f"The local ID {book.id} is now that of {other.locator}, and not {book.locator}",
                "Move the store, Komga's folder and the catalog aside, and restore again.",
            )
    taken = {book.locator for book in present.values()}
    if new := [book for book in books if book.id not in present]:
        async with open_local_ids(path) as database, database.transaction():
            await database.run_many(
                "INSERT INTO local_books VALUES (?, ?, ?)",
                [(b.id, None if b.locator in taken else b.locator, b.added) for b in new],
            )
            await database.run_many(
                "INSERT INTO local_pages VALUES (?, ?)",
                [(book.id, bytes.fromhex(page)) for book in new for page in book.pages.split()],
            )
