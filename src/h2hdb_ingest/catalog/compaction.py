"""Copying a catalog's queues to a new catalog, comparing the two, and switching over."""

import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from anyio import from_thread, to_thread

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import publications
from h2hdb_ingest.catalog.requests import (
    deletion_requests,
    download_urls,
    request_deletion,
    request_download,
)
from h2hdb_ingest.errors import CatalogBusyError, IngestError
from h2hdb_ingest.policy.digests import digest_of
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.ownership import create_owned
from h2hdb_ingest.runtime.sqlite_files import BUSY_SECONDS, translate_errors, uri
from h2hdb_ingest.store.files import regular_file


async def copy_requests(old: Catalog, new: Catalog) -> None:
    """Copy the download and deletion requests to `new`. A second call copies only the changes."""
    deletions, downloads = set(await deletion_requests(old)), await download_urls(old)
    for gid in deletions - set(await deletion_requests(new)):
        await request_deletion(new, gid)
    for request in await new.call(new.core.get_download_requests):
        if request.gid not in downloads:
            await new.call(new.core.complete_download_request, request)
    for gid, url in sorted(downloads.items() - (await download_urls(new)).items()):
        await request_download(new, gid, url)
    _require_same("deletion requests", deletions, set(await deletion_requests(new)))
    _require_same("download queues", downloads, await download_urls(new))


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
        "publications", await _checksum(publications(old)), await _checksum(publications(new))
    )
    _require_same("source records", await _checksum(_sources(old)), await _checksum(_sources(new)))


def _require_same(what: str, old: object, new: object) -> None:
    if old != new:
        raise IngestError(
            f"The {what} of the new catalog differ from the old one's, which stays in use",
            "Make a pass, and try again.",
        )


async def _due(catalog: Catalog) -> set[int]:
    return set(await catalog.call(catalog.core.get_pending_redownload_gids))


def _sources(catalog: Catalog) -> AsyncIterator[Sequence[Any]]:
    return catalog.pages(lambda **page: catalog.core.list_catalog_sources(**page).galleries)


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
    return Path(f"{catalog.resolve()}.old")


def backup_size(catalog: Path) -> int:
    """Return the size of the catalog's copy from before the last compaction, or 0."""
    backup = regular_file(backup_of(catalog))
    return backup.st_size if backup else 0


def scheduled_backup_of(catalog: Path) -> Path:
    """The schedule's old copy has a name of its own, so that the user's is never touched."""
    return Path(f"{catalog}.scheduled.old")


def remove_scheduled_backup(catalog: Path) -> None:
    """Delete the old copy that a scheduled compaction kept, and whatever a kill left with it."""
    if (backup := scheduled_backup_of(catalog := catalog.resolve())).exists():
        remove_temporary_files(catalog)
        _remove_database(backup)
        log.info("Deleted the old catalog", path=backup)


def remove_temporary_files(catalog: Path) -> None:
    _remove_database(temporary_catalog(catalog))
    _remove_database(_temporary_backup(catalog))


def create_temporary_catalog(catalog: Path) -> None:
    """Create an empty database beside the catalog, with the same permissions and page size."""
    remove_temporary_files(catalog)
    with (
        translate_errors(catalog, IngestError),
        closing(_connect(catalog)) as live,
        closing(_create_like(catalog, temporary_catalog(catalog))) as new,
    ):
        # A database in WAL mode can only take pages of its own size.
        (page_size,) = live.execute("PRAGMA page_size").fetchone()
        new.executescript(f"PRAGMA page_size = {page_size}; VACUUM")


async def replace_content(
    catalog: Path, backup: Path, last_changes: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """Keep a copy of the catalog, and overwrite it with the temporary one in one transaction.

    `last_changes` may read the catalog and write the temporary one. From its start until the end
    of that transaction, nobody else can write. The file stays, since others may have it open.
    """
    has_backup = False

    def prepare() -> None:
        nonlocal has_backup
        from_thread.run(last_changes)
        _write_backup(catalog, backup)
        has_backup = True

    try:
        with translate_errors(catalog, IngestError):
            await to_thread.run_sync(_overwrite, catalog, prepare)
    except IngestError:
        if has_backup:  # The catalog is unchanged, and its disk may be full.
            _remove_database(backup)
        raise


def _overwrite(catalog: Path, prepare: Callable[[], None]) -> None:
    """Take the write lock, call `prepare`, and copy the temporary catalog without letting go.

    SQLite copies only into a connection with no open transaction, so BEGIN cannot hold the lock.
    """
    with closing(_connect(catalog)) as live, closing(_connect(temporary_catalog(catalog))) as new:
        if live.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            # In this locking mode the lock outlasts its transaction, and still admits readers.
            live.executescript("BEGIN IMMEDIATE; PRAGMA locking_mode = EXCLUSIVE; ROLLBACK")
            prepare()
            _copy(new, live)
            return
        # In WAL mode any idle connection rules that out. But there the copy's own lock admits
        # readers, and the copy starts again, still locked, when `prepare` changes its source.
        _copy(new, live, after_first_step=prepare)
        with suppress(sqlite3.OperationalError):  # A later checkpoint shrinks the file too.
            live.executescript("PRAGMA busy_timeout = 1000; PRAGMA wal_checkpoint(TRUNCATE)")


def _copy(
    source: sqlite3.Connection,
    target: sqlite3.Connection,
    after_first_step: Callable[[], None] | None = None,
) -> None:
    def after_step(status: int, remaining: int, total: int) -> None:
        nonlocal after_first_step
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):  # Python would retry for ever.
            raise CatalogBusyError(
                "The catalog is locked by another program, and stays as it is",
                "End that program's open transaction, and try again.",
            )
        if action := after_first_step:
            after_first_step = None
            action()

    # A page at a time, so that the first step cannot be the one that commits.
    source.backup(target, pages=1 if after_first_step else -1, progress=after_step)


def _write_backup(catalog: Path, path: Path) -> None:
    _remove_database(path)  # First, to make room.
    # Through SQLite, since closing a descriptor of our own would drop the lock on the catalog.
    with (
        closing(_connect(catalog)) as live,
        closing(_create_like(catalog, _temporary_backup(catalog))) as backup,
    ):
        _copy(live, backup)
    durable.rename(_temporary_backup(catalog), path)
    durable.sync_folders([catalog.parent])


def _temporary_backup(catalog: Path) -> Path:
    return temporary_catalog(backup_of(catalog))


def _create_like(catalog: Path, path: Path) -> sqlite3.Connection:
    create_owned(path)
    shutil.copymode(catalog, path)
    return _connect(path)


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(uri(path), uri=True, timeout=BUSY_SECONDS, autocommit=True)


def _remove_database(path: Path) -> None:
    for suffix in ("-journal", "-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
