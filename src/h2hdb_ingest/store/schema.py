"""The state database's layout, which other publishers of the same store rely on."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from h2hdb_ingest.policy.names import stays_inside

SCHEMA = """
CREATE TABLE state_meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO state_meta VALUES ('schema_version', '1');

CREATE TABLE artifacts (
    name TEXT PRIMARY KEY,
    gid INTEGER CHECK (gid > 0),
    published INTEGER NOT NULL DEFAULT 0 CHECK (published IN (0, 1))
);
CREATE INDEX artifacts_gid_name_idx ON artifacts (gid, name);
CREATE INDEX artifacts_prune_idx ON artifacts (published, name);

CREATE TABLE protections (
    protection_id TEXT NOT NULL,
    artifact_name TEXT NOT NULL REFERENCES artifacts (name) ON DELETE CASCADE,
    PRIMARY KEY (protection_id, artifact_name)
);
CREATE INDEX protections_artifact_idx ON protections (artifact_name, protection_id);

CREATE TABLE current_projection (
    path_name TEXT PRIMARY KEY,
    artifact_name TEXT NOT NULL REFERENCES artifacts (name) ON DELETE RESTRICT,
    device INTEGER NOT NULL,
    inode INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL,
    modified_ns INTEGER NOT NULL,
    changed_ns INTEGER NOT NULL
);
CREATE INDEX current_projection_artifact_idx ON current_projection (artifact_name, path_name);

CREATE TABLE pending_projection (
    path_name TEXT PRIMARY KEY,
    artifact_name TEXT NOT NULL REFERENCES artifacts (name) ON DELETE RESTRICT
);
CREATE INDEX pending_projection_artifact_idx ON pending_projection (artifact_name, path_name);

CREATE TABLE projection_revision (
    singleton INTEGER PRIMARY KEY CHECK (singleton = 1),
    current_revision INTEGER CHECK (current_revision >= 0),
    pending_revision INTEGER CHECK (pending_revision >= 0)
);
INSERT INTO projection_revision VALUES (1, NULL, NULL);
"""

_LAYOUT = """
SELECT t.name, c.cid, c.name, c.pk FROM sqlite_master t, pragma_table_info(t.name) c
WHERE t.type = 'table'
"""


def find_flaw(state: sqlite3.Connection, store: Path, library: Path) -> str | None:
    """Why this state must not be trusted with deleting and replacing files, if it must not."""
    if (verdict := state.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        return f"it is corrupt ({' '.join(verdict.split())})"
    with closing(sqlite3.connect(":memory:")) as model:
        model.executescript(SCHEMA)
        expected = set(model.execute(_LAYOUT))
    tables = {table for table, *_ in expected}
    if {column for column in state.execute(_LAYOUT) if column[0] in tables} != expected:
        return "it is damaged, or its tables are not those of schema version 1"
    version = state.execute("SELECT value FROM state_meta WHERE key = 'schema_version'").fetchone()
    if version != ("1",):
        return "its schema version is not 1"
    if state.execute("SELECT count(*) FROM projection_revision").fetchone() != (1,):
        return "it has no revision record"
    if state.execute("PRAGMA foreign_key_check").fetchone():
        return "it refers to an artifact that it does not list"
    artifacts = state.execute("SELECT name FROM artifacts")
    copies = state.execute(
        """SELECT path_name FROM current_projection
        UNION ALL SELECT path_name FROM pending_projection"""
    )
    return _find_unsafe_name(artifacts, store) or _find_unsafe_name(copies, library)


def _find_unsafe_name(rows: sqlite3.Cursor, root: Path) -> str | None:
    checked = {""}
    for (name,) in rows:
        if not (isinstance(name, str) and name.endswith(".cbz") and stays_inside(name)):
            return f"it names the unsafe path {name!r}"
        if (folder := name.rpartition("/")[0]) not in checked:
            if os.path.realpath(root / folder) != str(root / folder):
                return f"{root / folder} is a symbolic link"
            checked.add(folder)
    return None
