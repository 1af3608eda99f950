"""Writing a backup, and restoring one without losing anything newer."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import anyio
from anyio import to_thread
from pydantic import BaseModel

from h2hdb_ingest.catalog import published, requests
from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import index_lock
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IndexDamagedError, RefusedError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.undo import note_restored_books
from h2hdb_ingest.operations.overrides import current_overrides
from h2hdb_ingest.policy.names import LOCAL_IDS
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.resident.process import request_pass
from h2hdb_ingest.resident.turn import open_store, rebuilding_damaged_index
from h2hdb_ingest.runtime.durable import make_folder
from h2hdb_ingest.runtime.locks import lock_folder
from h2hdb_ingest.steps.context import Options
from h2hdb_ingest.steps.downloads import our_downloads
from h2hdb_ingest.steps.recover import holds_any, require_store
from h2hdb_ingest.store.artifacts import read_store
from h2hdb_ingest.store.backup import Backup
from h2hdb_ingest.store.local_ids import add_local_books, local_ids_path, read_local_books
from h2hdb_ingest.store.overrides import read_overrides, write_overrides
from h2hdb_ingest.store.state import has_state
from h2hdb_ingest.store.state_file import StateFile

_WAIT_SECONDS = 30


class BackupSummary(BaseModel):
    """What a backup holds."""

    made: datetime
    overrides: int
    local_books: int
    downloads: int
    deletions: int

    @classmethod
    def of(cls, backup: Backup) -> BackupSummary:
        return cls(
            made=backup.made,
            overrides=len(backup.overrides.overrides),
            local_books=len(backup.local_books),
            downloads=len(backup.downloads),
            deletions=len(backup.deletions),
        )


class Restored(BaseModel):
    backup: BackupSummary
    # False if the catalog is in use, so that its own queues are the newer ones.
    has_queues: bool


async def write_backup(catalog: Catalog, path: Path) -> BackupSummary:
    """Write a backup. This takes no lock, so it works beside a pass."""
    config = catalog.config
    path = await to_thread.run_sync(_check_target, config, path)
    await catalog.check_ready()
    await require_store(catalog, Options())  # Without it, the backup would have no overrides.
    overrides, state = await current_overrides(config), await StateFile.read(config.state_path)
    downloads = await requests.download_urls(catalog)
    deletions = await requests.deletion_requests(catalog)
    async with read_store(config) as store:
        folders = await store.copies.folders() if store else []
    backup = Backup(
        made=datetime.now(UTC).replace(microsecond=0),
        overrides=overrides,
        downloads={gid: url for gid, url in downloads.items() if gid not in LOCAL_IDS},
        deletions=deletions,
        removed=state.latest_removed(),
        queued_by_removals=list(await our_downloads(catalog, state)),
        books=await _file_names(catalog),
        folders=folders,
        # Last, so that it has every ID that the rest can name.
        local_books=await read_local_books(local_ids_path(config)),
    )
    await to_thread.run_sync(_require_replaceable, path, backup)
    await to_thread.run_sync(backup.write, path)
    return BackupSummary.of(backup)


def _check_target(config: Config, path: Path) -> Path:
    if (path := path.resolve()).is_relative_to(config.paths.download_path):
        raise RefusedError(f"{path} is in the download folder", "That is never written to.")
    if not path.parent.is_dir():
        raise RefusedError(f"There is no folder {path.parent}", "Create or mount it.")
    return path


def _require_replaceable(path: Path, new: Backup) -> None:
    """Refuse to overwrite a file that is no backup, or that has IDs which the new one lacks."""
    if not path.exists():
        return
    old = Backup.read(path)
    # Neither kind of ID is ever given up, so fewer of them mean that some were lost.
    if old.overrides.last_id > new.overrides.last_id or len(old.local_books) > len(new.local_books):
        raise RefusedError(
            f"{path} has overrides or local IDs that this library lacks",
            "If they were lost, restore it. Otherwise name another file.",
        )


async def _file_names(catalog: Catalog) -> dict[str, str | None]:
    """Return each winner's file name by locator, from the index or else from the catalog."""
    if await anyio.Path(catalog.config.index_path).exists():
        with suppress(IndexDamagedError):
            async with Index.open_read_only(catalog.config) as index:
                return await index.galleries.file_names()
    if (build_id := await published.active_build_id(catalog)) is None:
        return {}
    sources = published.source_records(catalog, build_id)
    books = published.published_books(catalog, build_id)
    locators = {source.name: source.locator async for page in sources for source in page}
    return {locators[b.gallery_name]: b.friendly_name async for page in books for b in page}


async def restore(catalog: Catalog, path: Path, *, overwrite: bool = False) -> Restored:
    """Put a backup's content in place for the next pass. It can be repeated after a kill."""
    config, backup = catalog.config, await to_thread.run_sync(Backup.read, path)
    for file in filter(None, (config.index_path, config.sqlite_path)):
        await to_thread.run_sync(make_folder, file.parent)
    async with index_lock(config, _WAIT_SECONDS):
        try:
            await catalog.check_ready()
        except RefusedError:  # It does not exist, or has no schema.
            await catalog.create_schema()
        if is_new := await published.active_build_id(catalog) is None:
            await to_thread.run_sync(_refuse_old_copies, config, backup)
        async with lock_folder(config.overrides_path.parent):
            overrides = await _overrides_to_write(config, backup.overrides, overwrite)
            await add_local_books(local_ids_path(config), backup.local_books)
            if overrides:
                await write_overrides(config.overrides_path, overrides)
        if overrides:
            await StateFile.note_overrides(config.state_path)
        if is_new or overwrite:
            await _restore_queues(catalog, backup)
        if is_new:
            await rebuilding_damaged_index(config, lambda: _restore_names(catalog, backup))
    request_pass(config)
    return Restored(backup=BackupSummary.of(backup), has_queues=is_new or overwrite)


def _refuse_old_copies(config: Config, backup: Backup) -> None:
    """Refuse if Komga's folder has the lost store's books, which a new store would duplicate."""
    store, library = config.paths.artifact_store_path, config.paths.cbz_path
    names = set(filter(None, backup.books.values()))
    if store and library and not has_state(store) and holds_any(library, names):
        raise RefusedError(
            f"{library} still has the books of the lost store",
            "Move them aside first. The next pass puts the same books at the same paths.",
        )


async def _overrides_to_write(
    config: Config, saved: Overrides, overwrite: bool
) -> Overrides | None:
    """Return None if the file needs no change. Refuse to lose what the backup does not know of."""
    path, remedy = config.overrides_path, "Give --overwrite to replace them with the backup's."
    try:
        present = await read_overrides(path)
    except RefusedError as error:
        if overwrite:
            return saved
        raise RefusedError(error.cause, remedy) from error
    newer = {*present.overrides} - {*saved.overrides, *saved.replaced}
    # Undoing is a decision too, and leaves no entry behind.
    has_undone = present.last_id >= saved.last_id and present.overrides != saved.overrides
    if (newer or has_undone) and not overwrite:
        raise RefusedError(f"The overrides in {path} have changed since this backup", remedy)
    if not (saved.last_id or saved.overrides or present.overrides):
        return None
    return saved.model_copy(update={"last_id": max(saved.last_id, present.last_id)})


async def _restore_queues(catalog: Catalog, backup: Backup) -> None:
    queued = await requests.download_urls(catalog)
    state = await StateFile.read(path := catalog.config.state_path)
    state.removed = {gone.gid: gone for gone in backup.removed} | state.removed
    state.queued_downloads |= dict.fromkeys({*backup.queued_by_removals} - queued.keys())
    await state.write(path)
    for gid in backup.downloads.keys() - queued.keys():
        await requests.request_download(catalog, gid, backup.downloads[gid])
    for gid in backup.deletions:
        await requests.request_deletion(catalog, gid)


async def _restore_names(catalog: Catalog, backup: Backup) -> None:
    async with open_store(catalog, Options()) as store, Index.open(catalog.config) as index:
        await note_restored_books(index.database, backup.books)
        if store:
            async with store.lock():
                await store.copies.remember_folders(backup.folders)
