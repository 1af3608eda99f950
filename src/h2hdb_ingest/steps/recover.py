"""Recover: catch up with the catalog, and check what earlier passes left in the store."""

from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import current_revision, first_books, unfinished_scope
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.rebuild import rebuild_if_outdated
from h2hdb_ingest.komga.journal import claim_our_copies, require_not_older
from h2hdb_ingest.policy.scope import build_scope
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.words import counted
from h2hdb_ingest.steps.context import Options, Pass
from h2hdb_ingest.steps.project import intent_for
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import regular_file
from h2hdb_ingest.store.state import has_state


async def recover(run: Pass) -> None:
    await _require_same_scope(run.catalog)
    await rebuild_if_outdated(run.index.database, run.catalog, run.overrides, run.progress)
    run.progress.begin("checking the store")
    if run.store:
        async with run.store.lock():
            if run.options.accept_catalog:
                await run.store.copies.forget_revision()
            await require_not_older(run.store, await current_revision(run.catalog))
            if run.options.rebuild_store:
                await _look_for_copies(run, run.store)
            await _check_store(run, run.store)


async def require_store(catalog: Catalog, options: Options) -> int:
    """Refuse a lost store unless asked to rebuild it. Return how many books it should hold.

    An unmounted store looks the same, and a new one would not know Komga's copies as its own.
    """
    root, library = catalog.config.paths.artifact_store_path, catalog.config.paths.cbz_path
    if root is None or library is None or has_state(root):
        return 0
    count, books = await first_books(catalog)
    if not count or options.rebuild_store:
        return count
    # The manual of 1.0.0 says to empty Komga's folder and use --allow-removals.
    if options.allow_removals and not await to_thread.run_sync(holds_any, library, set(books)):
        return count
    raise RefusedError(
        f"The catalog has books in {next(iter(books.values())).parent}, but the store's state is "
        f"not in {root}",
        "Check the mount and paths.artifact_store_path. If the store is lost, `h2hdb-ingest "
        f"--once --rebuild-store` restores or rebuilds its {counted(count, 'current book')}; add "
        "--dry-run to see which need a rebuild. Your overrides were in the store, so first "
        "restore a backup with `h2hdb-ingest restore FILE`. See docs/recovery.md.",
    )


def holds_any(library: Path, names: set[str]) -> bool:
    """True if a file in Komga's folder has one of these names. This blocks."""
    return any(not names.isdisjoint(files) for _, _, files in library.walk())


async def _require_same_scope(catalog: Catalog) -> None:
    if await unfinished_scope(catalog) not in (None, build_scope(catalog.config)):
        raise RefusedError(
            "An unfinished build was begun with other roots, book settings, globs or software",
            "Change them back, or run `h2hdb-ingest abandon`, which keeps the library as it is.",
        )


async def _look_for_copies(run: Pass, store: Store) -> None:
    """Mark the published books' places in Komga as pending, so that exact copies are claimed."""
    intent = await intent_for(run, store)
    await intent.write(await current_revision(run.catalog))


async def _check_store(run: Pass, store: Store) -> None:
    if removed := await store.remove_stale_temporary_files(run.paths.stale_temp_age_seconds):
        log.info("Removed stale temporary files", count=removed)
    await claim_our_copies(store)
    async for sizes in run.index.books.sizes():
        for name in await to_thread.run_sync(_damaged, store, sizes):
            run.progress.advance(0)
            if await _restored(store, name):
                log.warning("Restored a book from its Komga copy", path=store.root / name)
            else:
                log.warning("A book is missing or damaged", path=store.root / name)
                await run.index.books.mark_damaged(name)


async def _restored(store: Store, name: str) -> bool:
    try:
        return await store.restore_from_library(name)
    except OSError:  # For instance, the disk is full. The book is then built again.
        return False


def _damaged(store: Store, sizes: dict[str, int]) -> list[str]:
    return [
        name
        for name, size in sizes.items()
        if not (status := regular_file(f"{store.root}/{name}")) or status.st_size != size
    ]
