"""Detecting damage to the index before a pass relies on it.

SQLite has no checksums, and its own check is slow and misses damage inside a value. So a checksum
of the whole file is saved beside it after each pass, and SQLite's check is only the fallback.
"""

import zlib
from contextlib import suppress
from pathlib import Path

import anyio
from anyio import to_thread

from h2hdb_ingest.index.database import (
    VERSION,
    damaged,
    open_database,
    require_current_schema,
    version_of,
)
from h2hdb_ingest.runtime.status_files import StatusFile

# SQLite raises this counter in the file's header with every commit.
_COMMIT_COUNTER = slice(24, 28)
_HAS_INVALID_JSON = """
SELECT 1 FROM sources WHERE NOT json_valid(CAST(header AS TEXT)) OR NOT json_valid(warnings)
    OR NOT json_valid(artists)
UNION ALL SELECT 1 FROM books WHERE NOT json_valid(warnings)
    OR NOT json_valid(coalesce(manifest, 0))
UNION ALL SELECT 1 FROM galleries WHERE NOT json_valid(coalesce(overrides, 0))
UNION ALL SELECT 1 FROM meta WHERE value LIKE '{%' AND NOT json_valid(value)
LIMIT 1
"""


class _Checksum(StatusFile):
    version: int = 1
    commits: int
    crc32: int


async def require_intact(path: Path) -> None:
    """Raise IndexDamagedError if the index is damaged. This process must not have it open."""
    if not await anyio.Path(path).exists():
        return
    saved, found = await _Checksum.read(_checksum_path(path)), await _checksum(path)
    if saved and found and saved.commits == found.commits:
        if saved != found:
            raise damaged(f"{path} is damaged: it has changed since the last pass wrote it")
        return
    # The last pass was killed or failed, or another release has written to the file.
    async with open_database(path, read_only=True) as database:
        if (verdict := await database.value("PRAGMA integrity_check(1)")) != "ok":
            raise damaged(f"{path} is damaged: {' '.join(verdict.split())}")
        if await version_of(database) == VERSION:
            await require_current_schema(database)
            if await database.value(_HAS_INVALID_JSON):
                raise damaged(f"{path} is damaged: a value is not valid JSON")


async def save_checksum(path: Path) -> None:
    """Save the checksum of an index that was closed in good order."""
    with suppress(OSError):  # Without it, the next pass makes the slower check.
        if checksum := await _checksum(path):
            await checksum.write(_checksum_path(path), mode=0o600)


def _checksum_path(path: Path) -> Path:
    return Path(f"{path}.checksum")


async def _checksum(path: Path) -> _Checksum | None:
    """Return the file's checksum, or None if a write is in progress or was interrupted."""

    def read() -> _Checksum | None:
        with path.open("rb") as file:
            crc32 = zlib.crc32(header := file.read(100))
            while block := file.read(1 << 18):
                crc32 = zlib.crc32(block, crc32)
            file.seek(0)
            if file.read(100) != header or Path(f"{path}-journal").exists():
                return None
        return _Checksum(commits=int.from_bytes(header[_COMMIT_COUNTER]), crc32=crc32)

    return await to_thread.run_sync(read, abandon_on_cancel=True)
