"""The state database: its schema, and creating, migrating and validating it."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.policy.names import stays_inside
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.sqlite_files import BUSY_SECONDS, translate_errors
from h2hdb_ingest.store.files import STATE_PREFIX, regular_file, replace_file
from h2hdb_ingest.store.legacy import import_json_state

DATABASE = ".h2hdb-cbz-state.sqlite3"
MARKER = f"{DATABASE}.ready"
JSON_STATE = ".h2hdb-cbz-state.json"
_MARKER_CONTENT = b"1\n"
# More than the journal of one batch of changes takes, however large the database is.
_MAX_JOURNAL_BYTES = 16 << 20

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

_COLUMNS_QUERY = """
SELECT t.name, c.cid, c.name, c.pk FROM sqlite_master t, pragma_table_info(t.name) c
WHERE t.type = 'table'
"""


def find_problem(state: sqlite3.Connection, store: Path, library: Path) -> str | None:
    """Return why the state cannot be trusted to delete and replace files, or None if it can."""
    if (integrity := state.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        return f"it is corrupt ({' '.join(integrity.split())})"
    with closing(sqlite3.connect(":memory:")) as reference:
        reference.executescript(SCHEMA)
        expected = set(reference.execute(_COLUMNS_QUERY))
    tables = {table for table, *_ in expected}
    if {column for column in state.execute(_COLUMNS_QUERY) if column[0] in tables} != expected:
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


def unsafe_state(cause: str) -> RefusedError:
    return RefusedError(cause, "Restore the store's state from a backup; see docs/recovery.md.")


def has_state(store: Path) -> bool:
    return any(os.path.lexists(store / name) for name in (DATABASE, MARKER, JSON_STATE))


def require_state(store: Path) -> None:
    if not has_state(store):
        remedy = "Check that it is mounted, or run a pass first."
        raise RefusedError(f"{store} holds no store", remedy)


def is_too_full(store: Path, spare: int = 0) -> bool:
    """True if the database exists, and its disk lacks the room to change it plus `spare` bytes."""
    if not (status := regular_file(store / DATABASE)):
        return False
    return shutil.disk_usage(store).free < min(2 * status.st_size, _MAX_JOURNAL_BYTES) + spare


def ensure_state(store: Path, library: Path) -> None:
    """Validate or create the database and its marker. Does blocking I/O; hold the store's lock."""
    if not validate_state(store, library):
        create_state(store, library, store)
    if not (store / MARKER).exists():
        replace_file(store / MARKER, _MARKER_CONTENT)


def validate_state(store: Path, library: Path) -> bool:
    """Validate the state files and return True if the database exists.

    Raises RefusedError if they are damaged or unsafe.
    """
    database, marker = store / DATABASE, store / MARKER
    for path in (database, marker, store / JSON_STATE):
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise unsafe_state(f"{path} is not a regular file")
    if marker.exists() and marker.read_bytes() != _MARKER_CONTENT:
        raise unsafe_state(f"{marker} is not a marker of schema version 1")
    if not database.exists():
        if marker.exists():
            # The JSON backup may be years old, and an empty state would forget every book.
            raise unsafe_state(f"{database} is missing, though {MARKER} says that it was in use")
        return False
    with (
        translate_errors(database, unsafe_state),
        closing(sqlite3.connect(database, timeout=BUSY_SECONDS)) as state,
    ):
        _refuse(database, find_problem(state, store, library))
    return True


def create_state(store: Path, library: Path, folder: Path) -> None:
    """Create the state database in `folder`, importing the store's JSON state if it has one."""
    temporary_file = durable.temporary_path(folder, STATE_PREFIX)
    json_state = store / JSON_STATE
    with (
        durable.private_file(temporary_file),
        translate_errors(temporary_file, unsafe_state),
        closing(sqlite3.connect(temporary_file)) as state,
    ):
        # The temporary file is flushed and renamed as a whole, so it needs no journal.
        state.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {SCHEMA}")
        if json_state.exists():
            problem = import_json_state(json_state, state) or find_problem(state, store, library)
            _refuse(json_state, problem)
        state.commit()
    durable.rename(temporary_file, folder / DATABASE)
    durable.sync_folders([folder])


def _refuse(path: Path, problem: str | None) -> None:
    if problem:
        raise unsafe_state(f"Cannot trust {path}: {problem}")
