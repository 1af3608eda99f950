"""Deleting the books that have not been current for some time."""

import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import active_build_id, current_revision, published_books
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.komga.journal import require_not_older
from h2hdb_ingest.policy.names import artifact_gid, leaf
from h2hdb_ingest.store.artifacts import BookTotals, Store, dry_run_store
from h2hdb_ingest.store.state import require_state


async def prune(catalog: Catalog, days: float, *, dry_run: bool = False) -> BookTotals:
    """Return what was freed. No lease is needed, since the store's lock keeps commits out."""
    root, library = catalog.config.paths.artifact_store_path, catalog.config.paths.cbz_path
    if root is None or library is None:
        return BookTotals()
    require_state(root)
    await catalog.check_ready()
    with tempfile.TemporaryDirectory(prefix="h2hdb-ingest-") as scratch:
        async with (
            (
                dry_run_store(root, library, Path(scratch))
                if dry_run
                else Store.open(root, library)
            ) as store,
            store.lock(),
        ):
            await require_not_older(store, await current_revision(catalog))
            await store.history.update(_current_books(catalog, store))
            return await store.prune_history(days)


async def _current_books(catalog: Catalog, store: Store) -> AsyncIterator[list[str]]:
    """Yield the catalog's current books, some of which may not have reached Komga's folder."""
    if (build_id := await active_build_id(catalog)) is None:
        raise RefusedError("No pass has published this catalog yet", "Run one first.")
    async for books in published_books(catalog, build_id):
        # By file name, which still holds if the store has moved since.
        files = {book.location.name for book in books}
        stored = await store.names_by_gid([gid for file in files if (gid := artifact_gid(file))])
        yield [name for names in stored.values() for name in names if leaf(name) in files]
