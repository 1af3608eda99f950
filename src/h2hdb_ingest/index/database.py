"""The index file: its tables, and opening or discarding it."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.errors import IndexDamagedError
from h2hdb_ingest.model import GALLERYINFO
from h2hdb_ingest.policy.pages import may_be_page
from h2hdb_ingest.runtime.sqlite import Database

# An index of any other version is discarded and re-seeded, so it needs no migrations.
VERSION = 1

# The same shape serves the snapshot being planned and the one last published.
SNAPSHOT_COLUMNS = """(
    key TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    locator TEXT NOT NULL UNIQUE,
    reading INTEGER NOT NULL UNIQUE,
    gid INTEGER NOT NULL,
    content TEXT,
    duplicate_of TEXT,
    selected INTEGER NOT NULL DEFAULT 0,
    artifact TEXT,
    friendly_name TEXT
) WITHOUT ROWID"""

# SQLite uses the partial index on hashes only for this very condition, with no parameter in it.
IS_PAGE = f"files.name != '{GALLERYINFO}'"
# A row of `spam` with no artists is a page that the user has dropped, which spares no gallery.
IS_LEFT_OUT = "(spam.artists = 0 OR files.reading NOT IN spared_v1)"
HIDDEN = "(SELECT locator FROM overridden_v1 WHERE verb = 'hide')"
HIDDEN_GIDS = "(SELECT gid FROM overridden_v1 WHERE verb = 'hide')"
PAGES_BY_HASH = "files INDEXED BY files_by_hash"
INDEX_HASHES = (
    f"CREATE INDEX IF NOT EXISTS files_by_hash ON files (sha256, reading) WHERE {IS_PAGE}"
)

_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;

CREATE TABLE hashes (path TEXT PRIMARY KEY, signature TEXT, sha256 BLOB) WITHOUT ROWID;

-- A reading is one state of a gallery. The published one outlives changes to the folder,
-- which is how a gallery that is held back keeps its rows.
CREATE TABLE readings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    locator TEXT NOT NULL,
    fingerprint TEXT,
    manifest TEXT,
    raw_content TEXT,
    repeats_pages INTEGER,
    file_count INTEGER,
    bytes INTEGER,
    metadata TEXT,
    observation TEXT,
    warnings TEXT NOT NULL,
    artists TEXT NOT NULL,
    header BLOB NOT NULL
);
CREATE TABLE files (
    reading INTEGER NOT NULL,
    position BLOB NOT NULL,
    name TEXT NOT NULL,
    disk_name BLOB NOT NULL,
    sha256 BLOB NOT NULL,
    size INTEGER NOT NULL,
    signature TEXT NOT NULL
);
CREATE INDEX files_in_order ON files (reading, position);
{INDEX_HASHES};

-- With no reading, a folder is held back or still settling. With no stamp, it is read again.
CREATE TABLE folders (
    locator TEXT PRIMARY KEY,
    gid INTEGER,
    stamp TEXT,
    racy INTEGER NOT NULL DEFAULT 0,
    reading INTEGER,
    cause TEXT,
    remedy TEXT,
    announced TEXT
) WITHOUT ROWID;

CREATE TABLE spam (sha256 BLOB PRIMARY KEY, galleries INTEGER, artists INTEGER) WITHOUT ROWID;

-- With no recipe, a book is damaged or has not been opened yet.
CREATE TABLE books (
    artifact TEXT PRIMARY KEY,
    gid INTEGER,
    size INTEGER NOT NULL,
    modified TEXT NOT NULL,
    recipe TEXT,
    warnings TEXT NOT NULL DEFAULT '[]'
);
CREATE INDEX books_by_gid ON books (gid);

CREATE TABLE published {SNAPSHOT_COLUMNS};
CREATE INDEX published_by_gid ON published (gid);
PRAGMA user_version = {VERSION};
COMMIT;
"""
# Additions, each with a version of its own. Release 1.0.0 passes over them.
_ADDITIONS = """
CREATE TABLE IF NOT EXISTS setbacks_v1 (
    locator TEXT PRIMARY KEY, stamp TEXT, failures INTEGER, retry_at REAL, retry_with_free INTEGER
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS restless_v1 (
    locator TEXT PRIMARY KEY, stamp TEXT, changes INTEGER, forget_at REAL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS not_imported_v1 (
    locator TEXT PRIMARY KEY, gid INTEGER, stamp TEXT, cause TEXT, remedy TEXT
) WITHOUT ROWID;
-- As of the latest plan: galleries that keep their spam, and those that an override decided.
CREATE TABLE IF NOT EXISTS spared_v1 (reading INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS overridden_v1 (
    locator TEXT, gid INTEGER, verb TEXT, override INTEGER, PRIMARY KEY (locator, override)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS removed_v1 (gid INTEGER PRIMARY KEY, locator TEXT, removed_at TEXT);
CREATE TABLE IF NOT EXISTS caused_downloads_v1 (gid INTEGER PRIMARY KEY, token TEXT);
CREATE INDEX IF NOT EXISTS folders_by_gid_v1 ON folders (gid);
"""
# 1.0.0 let through titles that the catalog cannot store.
_READ_LONG_HEADERS_AGAIN = """UPDATE folders SET stamp = NULL
WHERE reading IN (SELECT id FROM readings WHERE length(header) > 20000)"""
_TABLES = set(re.findall(r"CREATE TABLE (\w+)", _SCHEMA))
_ADDED_TABLES = set(re.findall(r"IF NOT EXISTS (\w+)", _ADDITIONS))


def _damaged(cause: str) -> IndexDamagedError:
    return IndexDamagedError(cause, "It is only a cache; the next pass makes it anew.")


@asynccontextmanager
async def open_database(path: Path, *, read_only: bool = False) -> AsyncIterator[Database]:
    if not read_only:
        await to_thread.run_sync(lambda: os.close(os.open(path, os.O_CREAT, 0o600)))
    async with Database.open(path, _damaged, read_only=read_only) as index:
        version = await index.value("PRAGMA user_version")
        if version == 0 and not read_only:
            await index.run_script(_SCHEMA)
        elif version != VERSION:
            raise _damaged(f"{path} is not an index of version {VERSION}")
        elif lost := _TABLES - {*await index.column("SELECT name FROM sqlite_master")}:
            raise _damaged(f"{path} is damaged: it lacks {min(lost)}")
        if lacking := _ADDED_TABLES - {*await index.column("SELECT name FROM sqlite_master")}:
            await _add_tables(index, lacking, read_only)
        # No WAL: it needs shared memory, which network and union filesystems may lack.
        await index.run_script("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16000")
        await index.define("casefold", 1, str.casefold)
        await index.define("may_be_page", 1, may_be_page)
        yield index


async def _add_tables(index: Database, lacking: set[str], read_only: bool) -> None:
    if not read_only:
        await index.run_script(f"BEGIN; {_ADDITIONS} {_READ_LONG_HEADERS_AGAIN}; COMMIT")
        return
    # A reader of an older release's index sees them empty, and leaves the file as it is.
    heads = [f"TABLE IF NOT EXISTS {name} " for name in lacking]
    tables = [sql for sql in _ADDITIONS.split(";") if any(head in sql for head in heads)]
    await index.make_temporary(*(sql.replace("CREATE ", "CREATE TEMP ") for sql in tables))


def discard_index(path: Path) -> None:
    for suffix in ("-journal", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
