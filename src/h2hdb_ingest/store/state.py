"""Creating, migrating and vetting the state database. In doubt, it fails closed."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.sqlite_files import BUSY_SECONDS, explaining
from h2hdb_ingest.store.legacy import import_json_state
from h2hdb_ingest.store.litter import MARKER_PREFIX, STATE_PREFIX
from h2hdb_ingest.store.schema import SCHEMA, find_flaw

DATABASE = ".h2hdb-cbz-state.sqlite3"
MARKER = f"{DATABASE}.ready"
JSON_STATE = ".h2hdb-cbz-state.json"
_READY = b"1\n"


def unsafe_state(cause: str) -> RefusedError:
    return RefusedError(cause, "Restore the store's state from a backup; see docs/recovery.md.")


def has_state(store: Path) -> bool:
    return any(os.path.lexists(store / name) for name in (DATABASE, MARKER, JSON_STATE))


def require_state(store: Path) -> None:
    if not has_state(store):
        remedy = "Check that it is mounted, or run a pass first."
        raise RefusedError(f"{store} holds no store", remedy)


def ensure_state(store: Path, library: Path) -> None:
    """Leave a sound database and its marker in `store`. Blocks; hold the store's lock."""
    if not vet_state(store, library):
        create_state(store, library, store)
    if not (store / MARKER).exists():
        draft = durable.temporary_path(store, MARKER_PREFIX)
        with durable.private_file(draft) as file:
            file.write(_READY)
        durable.rename(draft, store / MARKER)
        durable.sync_folders([store])


def vet_state(store: Path, library: Path) -> bool:
    """Is there a database already? Raises RefusedError if what is there is unsound."""
    database, marker = store / DATABASE, store / MARKER
    for path in (database, marker, store / JSON_STATE):
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise unsafe_state(f"{path} is not a regular file")
    if marker.exists() and marker.read_bytes() != _READY:
        raise unsafe_state(f"{marker} is not a marker of schema version 1")
    if not database.exists():
        if marker.exists():
            # The JSON backup may be years stale, and an empty state would disown every book.
            raise unsafe_state(f"{database} is missing, though {MARKER} says that it was in use")
        return False
    with (
        explaining(database, unsafe_state),
        closing(sqlite3.connect(database, timeout=BUSY_SECONDS)) as state,
    ):
        _refuse(database, find_flaw(state, store, library))
    return True


def create_state(store: Path, library: Path, folder: Path) -> None:
    """Make the store's first database, from its JSON state if it has one, in `folder`."""
    draft = durable.temporary_path(folder, STATE_PREFIX)
    json_state = store / JSON_STATE
    with (
        durable.private_file(draft),
        explaining(draft, unsafe_state),
        closing(sqlite3.connect(draft)) as state,
    ):
        # The draft is flushed and renamed as a whole, so it needs no journal.
        state.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {SCHEMA}")
        if json_state.exists():
            flaw = import_json_state(json_state, state) or find_flaw(state, store, library)
            _refuse(json_state, flaw)
        state.commit()
    durable.rename(draft, folder / DATABASE)
    durable.sync_folders([folder])


def _refuse(path: Path, flaw: str | None) -> None:
    if flaw:
        raise unsafe_state(f"Cannot trust {path}: {flaw}")
