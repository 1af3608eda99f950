"""Putting one SQLite catalog in the place of another that other programs may have open."""

import os
import shutil
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

import anyio
from anyio import to_thread

from h2hdb_ingest.errors import IngestError, RefusedError
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.sqlite_files import BUSY_SECONDS, explaining, uri

# Longer than the 5 s that the core waits for a lock.
LINGER_SECONDS = 6


def draft_of(catalog: Path) -> Path:
    return Path(f"{catalog}.compacting")


def backup_of(catalog: Path) -> Path:
    return Path(f"{catalog}.old")


def discard_draft(catalog: Path) -> None:
    for suffix in ("-journal", ""):
        Path(f"{draft_of(catalog)}{suffix}").unlink(missing_ok=True)


def begin_draft(catalog: Path) -> None:
    """An empty file beside the catalog, open to the same users."""
    with explaining(catalog, IngestError), closing(_connect(catalog)) as connection:
        if connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
            raise RefusedError(
                f"{catalog} is in WAL mode, in which a database cannot be replaced safely",
                "Use --into, or set its journal_mode back to DELETE.",
            )
    discard_draft(catalog)
    (draft := draft_of(catalog)).touch()
    shutil.copymode(catalog, draft)
    os.chown(draft, catalog.stat().st_uid, catalog.stat().st_gid)


@asynccontextmanager
async def writers_shut_out(catalog: Path) -> AsyncIterator[None]:
    """Hold SQLite's write lock, which lets readers in. No table is touched."""
    with closing(_connect(catalog)) as connection:
        with explaining(catalog, IngestError):
            await to_thread.run_sync(connection.execute, "BEGIN IMMEDIATE")
        yield


async def swap(catalog: Path) -> None:
    """Call it with the writers shut out."""
    await to_thread.run_sync(_rename, catalog)
    # A program that opened the old file just before must not get its lock. It would write a
    # request that nobody reads, or take the new file's journal for its own. Instead it is told
    # that the database is locked, and its next try opens the new file.
    await anyio.sleep(LINGER_SECONDS)


def _connect(catalog: Path) -> sqlite3.Connection:
    return sqlite3.connect(uri(catalog), uri=True, timeout=BUSY_SECONDS, check_same_thread=False)


def _rename(catalog: Path) -> None:
    # A link and one rename, so that the catalog's name never stands empty.
    backup_of(catalog).unlink(missing_ok=True)
    os.link(catalog, backup_of(catalog))
    durable.sync_folders([catalog.parent])
    durable.rename(draft_of(catalog), catalog)
    durable.sync_folders([catalog.parent])
