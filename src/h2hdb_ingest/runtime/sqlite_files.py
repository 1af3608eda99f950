"""Settings and error handling shared by the blocking and async SQLite connections."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from h2hdb_ingest.errors import IngestError, RefusedError

# A writer waits for readers such as `report`, and a reader for the longest write of a pass.
BUSY_SECONDS = 120
BATCH_ROWS = 256

_OLDEST_VERSION = (3, 39)  # For FULL JOIN.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_BUGS = (
    *(sqlite3.SQLITE_OK, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT),
    *(sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_MISUSE, sqlite3.SQLITE_RANGE),
)


def uri(path: Path, mode: str = "rw") -> str:
    # `rw` never creates the file. Readers need it too, to roll back a killed writer's journal.
    return f"{path.as_uri()}?mode={mode}"


def require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_VERSION:
        oldest = ".".join(map(str, _OLDEST_VERSION))
        raise RefusedError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and {oldest} or later is needed",
            "Use a Python from uv or conda-forge, which brings its own, or the Docker image.",
        )


@contextmanager
def translate_errors(path: Path, damaged: Callable[[str], IngestError]) -> Iterator[None]:
    """Turn corruption and I/O errors into IngestError. Errors that indicate a bug pass through."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        # An OperationalError with no code comes from Python, for stored text that is not UTF-8.
        if code in _DAMAGE or (not code and isinstance(error, sqlite3.OperationalError)):
            raise damaged(f"{path} is damaged: {error}") from error
        if code in _BUGS:
            raise
        raise IngestError(
            f"Cannot use {path}: {error}",
            "Check that its disk and the temporary folder are writable and not full.",
        ) from error
