"""Deleting historical books outside a pass, even when the store's disk is full."""

from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import active_build_id, current_revision, published_books
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.komga.journal import require_not_older
from h2hdb_ingest.policy.names import artifact_gid, leaf
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.store.artifacts import BookTotals, Store
from h2hdb_ingest.store.state import is_too_full, validate_state

# With less, a pass may fail to write its index before it gets to pruning.
_ROOM_FOR_A_PASS = 64 << 20


async def prune_history(catalog: Catalog, root: Path, library: Path, days: float) -> BookTotals:
    """Return what was freed. No lease is needed, since the store's lock keeps commits out."""
    freed = BookTotals()
    if is_too_full(root):
        async with Store.open_read_only(root, library) as store, store.lock():
            await to_thread.run_sync(validate_state, root, library)
            await require_not_older(store, await current_revision(catalog))
            freed = await store.make_room(_current_books(catalog, store), days)
        if freed.books and is_too_full(root):  # A later prune records these deletions.
            return freed
    async with Store.open(root, library) as store:
        return freed + await prune_open_store(catalog, store, days)


async def prune_open_store(catalog: Catalog, store: Store, days: float) -> BookTotals:
    async with store.lock():
        await require_not_older(store, await current_revision(catalog))
        await store.history.update(_current_books(catalog, store))
        return await store.prune_history(days)


async def prune_if_full(catalog: Catalog) -> None:
    """Apply `retention.history_days` before a pass, if the store's disk is nearly full."""
    paths, days = catalog.config.paths, catalog.config.retention.history_days
    root, library = paths.artifact_store_path, paths.cbz_path
    if root and library and days is not None and is_too_full(root, _ROOM_FOR_A_PASS):
        with suppress(RefusedError):  # The pass reports the same refusal.
            if (freed := await prune_history(catalog, root, library, days)).books:
                log.info("Pruned history", books=freed.books, bytes=freed.bytes)


async def _current_books(catalog: Catalog, store: Store) -> AsyncIterator[list[str]]:
    """Yield the catalog's current books, some of which may not have reached Komga's folder."""
    if (build_id := await active_build_id(catalog)) is None:
        raise RefusedError("No pass has published this catalog yet", "Run one first.")
    async for books in published_books(catalog, build_id):
        # By file name, which still holds if the store has moved since.
        files = {book.location.name for book in books}
        stored = await store.names_by_gid([gid for file in files if (gid := artifact_gid(file))])
        yield [name for names in stored.values() for name in names if leaf(name) in files]
