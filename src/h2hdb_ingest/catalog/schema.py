"""Checking the catalog's schema at start-up, which is a third of a pass that changes nothing."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import anyio

from h2hdb_ingest.catalog.core import Catalog

# In a SQLite file's header: whether it is in WAL mode, and its count of changes to the schema.
_WAL_AT, _WAL, _SCHEMA_COUNTER = 18, 2, slice(40, 44)


async def check_schema(catalog: Catalog, *, remember: bool = False) -> None:
    """In full, unless this very file has passed before and its schema has not changed since.

    Call it before anything else uses the catalog: closing a file drops SQLite's locks on it.
    """
    note, mark, passed = anyio.Path(catalog.config.beside_index("schema")), None, None
    with suppress(OSError):
        if path := catalog.config.sqlite_path:
            mark = await anyio.to_thread.run_sync(_mark, path)
            passed = await note.read_bytes()
    if mark and mark == passed:
        await catalog.call(catalog.core.check_readiness)
        return
    await catalog.call(catalog.core.check_compatibility)
    if mark and remember:
        with suppress(OSError):  # It only saves time.
            await note.write_bytes(mark)


def _mark(path: Path) -> bytes | None:
    with path.open("rb") as file:
        header = file.read(100)
    if len(header) < 100 or header[_WAL_AT] == _WAL:
        return None
    return f"1 {path.stat().st_ino} {header[_SCHEMA_COUNTER].hex()} {version('h2hdb')}".encode()
