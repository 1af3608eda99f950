"""Migrating an index of version 1, so that an upgrade reads no gallery again."""

import json

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index.database import (
    ADDED_TABLES,
    VERSION,
    damaged,
    set_meta,
    table_names,
)
from h2hdb_ingest.index.dedup import Contests
from h2hdb_ingest.index.sources import add_search_texts
from h2hdb_ingest.runtime.sqlite import Database
from h2hdb_ingest.store.state_file import Removed, StateFile

_TABLES = {"meta", "hashes", "readings", "files", "folders", "spam", "books", "published"}
# Release 1.0.0 lacks these.
_LATER_TABLES = {
    "setbacks_v1": "locator, stamp, failures, retry_at, retry_with_free",
    "restless_v1": "locator, stamp, changes, forget_at",
    "not_imported_v1": "locator, gid, stamp, cause, remedy",
    "spared_v1": "reading",
    "overridden_v1": "locator, gid, verb, override",
    "removed_v1": "gid, locator, removed_at",
    "caused_downloads_v1": "gid, token",
}
_META_KEYS = {
    "Komga is owed a scan": "Komga scan due",
    "obstacles v1": "copy errors",
    "ration": "rate limit",
    "rules v1": "published rules",
}
# Release 1.0.0 accepted titles that the catalog cannot store.
_READ_LONG_HEADERS_AGAIN = """UPDATE folders SET stamp = NULL
WHERE reading IN (SELECT id FROM readings WHERE length(header) > 20000)"""

_MIGRATION = f"""
ALTER TABLE readings RENAME TO sources;
ALTER TABLE sources RENAME manifest TO digest;
ALTER TABLE sources RENAME fingerprint TO identity;
ALTER TABLE files RENAME reading TO source;
ALTER TABLE books RENAME recipe TO manifest;
ALTER TABLE books ADD source INTEGER;
ALTER TABLE published RENAME reading TO source;
ALTER TABLE published ADD keeps_spam INTEGER NOT NULL DEFAULT 0;
UPDATE published SET keeps_spam = 1 WHERE source IN spared_v1;
ALTER TABLE published ADD name_key TEXT;
UPDATE published SET name_key = collision_key(friendly_name) WHERE friendly_name NOT NULL;

{ADDED_TABLES}
INSERT INTO accepted SELECT * FROM published;
INSERT INTO published_spam SELECT * FROM spam;

INSERT INTO galleries (locator, gid, stamp, racy, source, problem, cause, remedy, logged_cause)
SELECT locator, gid, stamp, racy, reading, iif(cause IS NULL, NULL, 'held back'), cause, remedy,
    announced FROM folders;
INSERT OR IGNORE INTO galleries (locator, gid, stamp, problem, cause, remedy)
SELECT locator, gid, stamp, 'not imported', cause, remedy FROM not_imported_v1;
INSERT OR IGNORE INTO galleries (locator, is_gone) SELECT locator, 1 FROM published;

UPDATE galleries SET (failed_stamp, failures, retry_at, retry_with_free_bytes)
    = (old.stamp, old.failures, old.retry_at, retry_with_free)
FROM setbacks_v1 AS old WHERE old.locator = galleries.locator;
UPDATE galleries SET (changed_stamp, changes, changes_expire_at)
    = (old.stamp, old.changes, forget_at)
FROM restless_v1 AS old WHERE old.locator = galleries.locator;

UPDATE galleries SET state = 'hidden'
WHERE locator IN (SELECT locator FROM overridden_v1 WHERE verb = 'hide');
UPDATE galleries SET state = iif(selected, 'published', 'duplicate')
FROM published WHERE published.locator = galleries.locator;
UPDATE galleries SET overrides = applied FROM (
    SELECT locator, json_group_array(json_array(override, verb)) AS applied
    FROM overridden_v1 GROUP BY locator
) AS old WHERE old.locator = galleries.locator;

-- Chapter 3.5 could sort before chapter 3.
UPDATE galleries SET stamp = NULL
WHERE source IN (SELECT source FROM files WHERE CAST(disk_name AS TEXT) GLOB '*[0-9].[0-9]*');

DELETE FROM meta WHERE key IN ('plan stands', 'mounts v1', 'Komga''s mount v1');
UPDATE meta SET value = replace(value, '"obstacles":', '"errors":') WHERE key = 'obstacles v1';
PRAGMA user_version = {VERSION}
"""


async def migrate(database: Database, settings: Deduplication) -> None:
    tables = await table_names(database)
    if missing := _TABLES - tables:
        raise damaged(f"{database.path} is damaged: it lacks {min(missing)}")
    async with database.transaction():
        if not _LATER_TABLES.keys() <= tables:
            await database.run(_READ_LONG_HEADERS_AGAIN)
        for table, columns in _LATER_TABLES.items():
            await database.run(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        # A pass moves this on to the state file. Until then, readers find it here.
        await set_meta(database, "migrated state", (await _state(database)).model_dump_json())
        for statement in _MIGRATION.split(";\n"):  # A script would end the transaction.
            await database.run(statement)
        await database.run_many("UPDATE meta SET key = ?2 WHERE key = ?1", _META_KEYS.items())
        for table in ("folders", *_LATER_TABLES):
            await database.run(f"DROP TABLE {table}")
        await Contests(database, settings, "accepted", "galleries").record_existing_winners()
        sources = "SELECT id FROM sources WHERE id > ? ORDER BY id"
        async for rows in database.batches(sources, after=0):
            await add_search_texts(database, [row["id"] for row in rows])


async def _state(database: Database) -> StateFile:
    meta = await database.mapping("SELECT key, value FROM meta")
    return StateFile(
        removed={row[0]: Removed(*row) for row in await database.run("SELECT * FROM removed_v1")},
        queued_downloads=await database.mapping("SELECT * FROM caused_downloads_v1"),
        download_mounts=json.loads(meta.get("mounts v1") or "[]"),
        komga_mount=json.loads(meta.get("Komga's mount v1") or "null"),
    )
