"""Step 1: catch up with the catalog, and check what earlier passes left in the store."""

from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import current_revision, first_book, unfinished_scope
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.komga.journal import claim_interrupted_copies, require_not_older
from h2hdb_ingest.policy.scope import build_scope
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import regular_file
from h2hdb_ingest.store.state import has_state


async def recover(run: Pass) -> None:
    await _require_same_scope(run.catalog)
    await run.index.follow(run.catalog, run.progress)
    run.progress.begin("checking the store")
    if run.store:
        async with run.store.lock():
            if run.options.accept_catalog:
                await run.store.copies.forget_revision()
            await require_not_older(run.store, await current_revision(run.catalog))
            await _tidy_store(run, run.store)


async def require_store(catalog: Catalog, root: Path) -> None:
    """A new store beside published books would copy each of them into Komga a second time."""
    if not has_state(root) and (book := await first_book(catalog)):
        raise RefusedError(
            f"The catalog has books in {book.parent}, but the store's state is not in {root}",
            "Check the mount and paths.artifact_store_path. To rebuild a lost store with "
            "--once --allow-removals, first read docs/recovery.md.",
        )


async def _require_same_scope(catalog: Catalog) -> None:
    if await unfinished_scope(catalog) not in (None, build_scope(catalog.config.paths)):
        raise RefusedError(
            "An unfinished build was begun with other roots, book settings, globs or software",
            "Change them back, or run `h2hdb-ingest abandon --config FILE`, which keeps the "
            "library as it is.",
        )


async def _tidy_store(run: Pass, store: Store) -> None:
    if removed := await store.remove_litter(run.paths.stale_temp_age_seconds):
        log.info("Removed stale temporary files", count=removed)
    await claim_interrupted_copies(store)
    async for sizes in run.index.books.sizes():
        for name in await to_thread.run_sync(_damaged, store, sizes):
            if await store.restore_from_library(name):
                log.warning("Restored a book from its Komga copy", path=store.root / name)
            else:
                log.warning("A book is missing or damaged", path=store.root / name)
                await run.index.books.distrust([name])


def _damaged(store: Store, sizes: dict[str, int]) -> list[str]:
    return [
        name
        for name, size in sizes.items()
        if not (status := regular_file(f"{store.root}/{name}")) or status.st_size != size
    ]
