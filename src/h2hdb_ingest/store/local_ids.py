"""The file that keeps the IDs of local books, with what it takes to recognize each book."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import RefusedError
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


def local_ids_path(config: Config) -> Path:
    return config.state_path.with_suffix(".local-ids.sqlite3")


def _damaged(cause: str) -> RefusedError:
    return RefusedError(
        cause, "Restore it from a backup, or delete it. Published books keep their IDs either way."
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
