"""What every connection to our SQLite files shares, blocking or not."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from h2hdb_ingest.errors import IngestError

# A writer waits for readers such as `report`, and a reader for the longest write of a pass.
BUSY_SECONDS = 120
PAGE_ROWS = 256


def uri(path: Path) -> str:
    # Never created here; and writable even for readers, who may have to undo a killed write.
    return f"{path.as_uri()}?mode=rw"


@contextmanager
def explaining(path: Path, damaged: Callable[[str], IngestError]) -> Iterator[None]:
    """Turn SQLite's errors into ours, telling a damaged file from a passing fault."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            raise damaged(f"{path} is damaged: {error}") from error
        raise IngestError(
            f"Cannot use {path}: {error}",
            "Check that its disk and the temporary folder are writable and not full.",
        ) from error
