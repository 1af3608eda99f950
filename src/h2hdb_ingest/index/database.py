"""The index's tables, and opening or deleting its file."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from anyio import to_thread

from h2hdb_ingest.errors import IndexDamagedError
from h2hdb_ingest.index.members import SpamTable
from h2hdb_ingest.model import GALLERYINFO
from h2hdb_ingest.policy.formats import is_archive, without_archive_suffix
from h2hdb_ingest.policy.names import collision_key, guessed_gid, resample_of
from h2hdb_ingest.policy.pages import may_be_page
from h2hdb_ingest.runtime.ownership import create_owned
from h2hdb_ingest.runtime.sqlite import Database

VERSION = 2

type SnapshotTable = Literal["plan", "accepted", "published"]
type MetaKey = Literal[
    "book edits",
    "accepted overrides",
    "book rules",
    "build",
    "build limits",
    "copy errors",
    "Komga scan due",
    "last pass",
    "migrated state",
    "plan inputs",
    "published rules",
    "rate limit",
    "rebuilt digest",
    "restored books",
    "scan scope",
]

# SQLite uses the partial index on hashes only for this exact condition, with no parameter in it.
IS_PAGE = f"files.name != '{GALLERYINFO}'"
PAGES_BY_HASH = "files INDEXED BY files_by_hash"
INDEX_HASHES = f"CREATE INDEX IF NOT EXISTS files_by_hash ON files (sha256, source) WHERE {IS_PAGE}"

# The columns of a snapshot. `name_key` is the same for file names that would collide.
SNAPSHOT_COLUMNS = """
    key TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    locator TEXT NOT NULL UNIQUE,
    source INTEGER NOT NULL UNIQUE,
    gid INTEGER NOT NULL,
    content TEXT,
    duplicate_of TEXT,
    selected INTEGER NOT NULL DEFAULT 0,
    artifact TEXT,
    friendly_name TEXT,
    keeps_spam INTEGER NOT NULL DEFAULT 0,
    name_key TEXT
"""
# The columns of `galleries` that a plan fills in. `overrides` is a JSON list of [id, verb].
DECISION_COLUMNS = "state TEXT, winner TEXT, shared TEXT, rule TEXT, overrides TEXT"

_GALLERIES_TABLE = f"""
CREATE TABLE galleries (
    locator TEXT PRIMARY KEY,

    -- What the last scan found. Without a stamp, the gallery is read again.
    gid INTEGER,
    stamp TEXT,
    racy INTEGER NOT NULL DEFAULT 0,
    source INTEGER,
    is_gone INTEGER NOT NULL DEFAULT 0,

    -- Why it has no source: 'held back' or 'not imported'. With neither, it is settling.
    problem TEXT,
    cause TEXT,
    remedy TEXT,
    logged_cause TEXT,

    -- How often its book has failed, and when it is tried again.
    failed_stamp TEXT,
    failures INTEGER,
    retry_at REAL,
    retry_with_free_bytes INTEGER,

    -- How often it has changed lately, which lengthens the time that it must settle.
    changed_stamp TEXT,
    changes INTEGER,
    changes_expire_at REAL,

    -- What the accepted plan decided: 'published', 'duplicate', 'superseded' or 'hidden', and why.
    {DECISION_COLUMNS}
) WITHOUT ROWID;
CREATE INDEX galleries_by_gid ON galleries (gid);
"""
# A row with no artists is a page that an override drops.
SPAM_COLUMNS = "(sha256 BLOB PRIMARY KEY, galleries INTEGER, artists INTEGER) WITHOUT ROWID"
# Each snapshot, with the table of the pages that its books leave out.
SPAM_TABLES: dict[SnapshotTable, SpamTable] = {
    "plan": "planned_spam",
    "accepted": "spam",
    "published": "published_spam",
}

# What version 1 lacks altogether.
ADDED_TABLES = f"""
{_GALLERIES_TABLE}
CREATE INDEX sources_by_locator ON sources (locator);
CREATE INDEX sources_by_content ON sources (raw_content);

-- The `SearchText` of each source.
CREATE TABLE search_texts (source INTEGER PRIMARY KEY, titles TEXT, tags TEXT, series_key TEXT);

-- The last plan to be accepted, which Komga's folder follows. It differs from `published` only
-- while the catalog is behind, with `resident.komga_first`.
CREATE TABLE accepted ({SNAPSHOT_COLUMNS}) WITHOUT ROWID;
CREATE INDEX accepted_by_gid ON accepted (gid);
CREATE INDEX accepted_by_content ON accepted (content);
CREATE INDEX accepted_by_name ON accepted (name_key);

CREATE TABLE published_spam {SPAM_COLUMNS};
-- The rest of the plan is temporary, but workers read this from their own connections.
CREATE TABLE planned_spam {SPAM_COLUMNS};
-- The kept and dropped pages that the rule takes for spam.
CREATE TABLE overruled_spam (sha256 BLOB PRIMARY KEY) WITHOUT ROWID;

-- Former rows of `accepted`, with the overrides that were new in the plan that changed them.
CREATE TABLE displaced (
    first_override INTEGER, last_override INTEGER, key TEXT, name TEXT, locator TEXT,
    source INTEGER, gid INTEGER, selected INTEGER, artifact TEXT, friendly_name TEXT, name_key TEXT
);
"""

_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;

CREATE TABLE hashes (path TEXT PRIMARY KEY, signature TEXT, sha256 BLOB) WITHOUT ROWID;

-- A source is a gallery's metadata and files as one scan read them. The accepted source
-- outlives changes to the folder, which is how a held-back gallery stays in the catalog.
CREATE TABLE sources (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    locator TEXT NOT NULL,
    identity TEXT,
    digest TEXT,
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
    source INTEGER NOT NULL,
    position BLOB NOT NULL,
    name TEXT NOT NULL,
    disk_name BLOB NOT NULL,
    sha256 BLOB NOT NULL,
    size INTEGER NOT NULL,
    signature TEXT NOT NULL
);
CREATE INDEX files_in_order ON files (source, position);
{INDEX_HASHES};

-- Without a manifest, a book is damaged or has not been opened yet.
-- `source` is the one that the book was last found to match.
CREATE TABLE books (
    artifact TEXT PRIMARY KEY,
    gid INTEGER,
    size INTEGER NOT NULL,
    modified TEXT NOT NULL,
    manifest TEXT,
    warnings TEXT NOT NULL DEFAULT '[]',
    source INTEGER
);
CREATE INDEX books_by_gid ON books (gid);

-- The catalog's active build.
CREATE TABLE published ({SNAPSHOT_COLUMNS}) WITHOUT ROWID;
CREATE INDEX published_by_gid ON published (gid);
CREATE TABLE spam {SPAM_COLUMNS};
{ADDED_TABLES}
PRAGMA user_version = {VERSION};
COMMIT;
"""
_TABLES = set(re.findall(r"CREATE TABLE (\w+)", _SCHEMA))
_FUNCTIONS = {
    "casefold": str.casefold,
    "collision_key": collision_key,
    "guessed_gid": guessed_gid,
    "is_archive": is_archive,
    "may_be_page": may_be_page,
    "resample_of": resample_of,
    "stem": without_archive_suffix,
}


def damaged(cause: str) -> IndexDamagedError:
    return IndexDamagedError(cause, "It is only a cache; the next pass rebuilds it.")


@asynccontextmanager
async def open_database(
    path: Path, *, read_only: bool = False, mode: str = "rw"
) -> AsyncIterator[Database]:
    """Open an index of any version. A writer creates it if it is missing."""
    if not read_only:
        await to_thread.run_sync(create_owned, path)
    async with Database.open(path, damaged, read_only=read_only, mode=mode) as database:
        if not read_only and await version_of(database) == 0:
            await database.run_script(_SCHEMA)
        # No WAL: it needs shared memory, which network and union filesystems may lack.
        await database.run_script("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16000")
        for name, function in _FUNCTIONS.items():
            await database.define(name, 1, function)
        yield database


async def version_of(database: Database) -> int:
    return int(await database.value("PRAGMA user_version"))


async def table_names(database: Database) -> set[str]:
    return set(await database.column("SELECT name FROM sqlite_master"))


async def require_current_schema(database: Database) -> None:
    if await version_of(database) != VERSION:
        raise damaged(f"{database.path} is not an index of version {VERSION}")
    if missing := _TABLES - await table_names(database):
        raise damaged(f"{database.path} is damaged: it lacks {min(missing)}")


async def get_meta(database: Database, key: MetaKey) -> str | None:
    value: str | None = await database.value("SELECT value FROM meta WHERE key = ?", key)
    return value


async def set_meta(database: Database, key: MetaKey, value: str | None) -> None:
    if value != await get_meta(database, key):
        await database.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", key, value)


def delete_index(path: Path) -> None:
    for suffix in (".checksum", "-journal", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
