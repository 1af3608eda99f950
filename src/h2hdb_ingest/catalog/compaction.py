"""Copying a catalog's queues to a new catalog, comparing the two, and switching over."""

import itertools
import os
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import PAGE, deletion_requests
from h2hdb_ingest.errors import IngestError, RefusedError
from h2hdb_ingest.policy.digests import digest_of
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.sqlite_files import BUSY_SECONDS, translate_errors, uri

# Longer than the 5 s that the core waits for a lock.
LINGER_SECONDS = 6


async def has_requests(catalog: Catalog) -> bool:
    return bool(await deletion_requests(catalog) or await _downloads(catalog))


async def copy_requests(old: Catalog, new: Catalog) -> None:
    """Copy the download and deletion requests to `new`. A second call copies only the changes."""
    deletions, downloads = set(await deletion_requests(old)), await _downloads(old)
    for gid in deletions - set(await deletion_requests(new)):
        await new.call(new.core.request_gallery_deletion, gid)
    for request in await new.call(new.core.get_download_requests):
        if request.gid not in downloads:
            await new.call(new.core.complete_download_request, request)
    for gid, url in sorted(downloads.items() - (await _downloads(new)).items()):
        await new.call(new.core.request_download, gid, url)
    _require_same("deletion requests", deletions, set(await deletion_requests(new)))
    _require_same("download queues", downloads, await _downloads(new))


async def postpone_repeat_downloads(old: Catalog, new: Catalog) -> int:
    """Postpone by a week each repeat download that is due in only one of the catalogs.

    The core does not expose their times, so they cannot be copied. Returns how many of those that
    were due in `old` are postponed.
    """
    was_due, is_due = await _due(old), await _due(new)
    for gid in was_due ^ is_due:
        await new.call(new.core.record_accepted_submission, gid)
    return len(was_due - is_due)


async def compare_records(old: Catalog, new: Catalog) -> None:
    _require_same(
        "publications", await _checksum(_publications(old)), await _checksum(_publications(new))
    )
    _require_same("source records", await _checksum(_sources(old)), await _checksum(_sources(new)))


def _require_same(what: str, old: object, new: object) -> None:
    if old != new:
        raise IngestError(
            f"The {what} of the new catalog differ from the old one's, which stays in use",
            "Make a pass, and try again.",
        )


async def _downloads(catalog: Catalog) -> dict[int, str]:
    return {r.gid: r.url for r in await catalog.call(catalog.core.get_download_requests)}


async def _due(catalog: Catalog) -> set[int]:
    return set(await catalog.call(catalog.core.get_pending_redownload_gids))


def _publications(catalog: Catalog) -> AsyncIterator[Sequence[Any]]:
    return _pages(catalog, lambda **page: catalog.core.list_publications(**page).publications)


def _sources(catalog: Catalog) -> AsyncIterator[Sequence[Any]]:
    return _pages(catalog, lambda **page: catalog.core.list_catalog_sources(**page).galleries)


async def _pages(
    catalog: Catalog, read: Callable[..., Sequence[Any]]
) -> AsyncIterator[Sequence[Any]]:
    for offset in itertools.count(step=PAGE):
        if not (records := await catalog.call(read, offset=offset, limit=PAGE)):
            return
        yield records


async def _checksum(pages: AsyncIterator[Sequence[Any]]) -> int:
    # A sum of digests, because SQLite and MariaDB list in different orders.
    total = 0
    async for records in pages:
        total += sum(int(digest_of(asdict(r, dict_factory=_in_utc)), 16) for r in records)
    return total


def _in_utc(fields: list[tuple[str, object]]) -> dict[str, object]:
    return {name: v.astimezone(UTC) if isinstance(v, datetime) else v for name, v in fields}


def temporary_catalog(catalog: Path) -> Path:
    return Path(f"{catalog}.compacting")


def backup_of(catalog: Path) -> Path:
    return Path(f"{catalog}.old")


def remove_temporary_catalog(catalog: Path) -> None:
    for suffix in ("-journal", ""):
        Path(f"{temporary_catalog(catalog)}{suffix}").unlink(missing_ok=True)


def create_temporary_catalog(catalog: Path) -> None:
    """Create an empty file beside the catalog, with the same owner and permissions."""
    with translate_errors(catalog, IngestError), closing(_connect(catalog)) as connection:
        if connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
            raise RefusedError(
                f"{catalog} is in WAL mode, in which a database cannot be replaced safely",
                "Use --into, or set its journal_mode back to DELETE.",
            )
    remove_temporary_catalog(catalog)
    (temporary_file := temporary_catalog(catalog)).touch()
    shutil.copymode(catalog, temporary_file)
    os.chown(temporary_file, catalog.stat().st_uid, catalog.stat().st_gid)


@asynccontextmanager
async def write_lock(catalog: Path) -> AsyncIterator[None]:
    """Hold SQLite's write lock, which still admits readers, without changing any table."""
    with closing(_connect(catalog)) as connection:
        with translate_errors(catalog, IngestError):
            await to_thread.run_sync(connection.execute, "BEGIN IMMEDIATE")
        yield


async def swap(catalog: Path) -> None:
    """Replace the catalog with the temporary one. Call it inside `write_lock`."""
    await to_thread.run_sync(_rename, catalog)
    # Keep the lock a while. A program that opened the old file just before the rename would
    # otherwise write a request that nobody reads, or mistake the new file's journal for its own.
    # This way it finds the database locked, and its next try opens the new file.
    await anyio.sleep(LINGER_SECONDS)


def _connect(catalog: Path) -> sqlite3.Connection:
    return sqlite3.connect(uri(catalog), uri=True, timeout=BUSY_SECONDS, check_same_thread=False)


def _rename(catalog: Path) -> None:
    # A hard link and one rename, so that a file always exists under the catalog's name.
    backup_of(catalog).unlink(missing_ok=True)
    os.link(catalog, backup_of(catalog))
    durable.sync_folders([catalog.parent])
    durable.rename(temporary_catalog(catalog), catalog)
    durable.sync_folders([catalog.parent])
