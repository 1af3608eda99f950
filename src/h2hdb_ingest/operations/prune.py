"""Deleting the books that have not been current for some time."""

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.steps.history import prune_history, prune_open_store
from h2hdb_ingest.store.artifacts import BookTotals, dry_run_store
from h2hdb_ingest.store.state import require_state


async def prune(catalog: Catalog, days: float, *, dry_run: bool = False) -> BookTotals:
    """Return what was freed, or what would be."""
    root, library = catalog.config.paths.artifact_store_path, catalog.config.paths.cbz_path
    if root is None or library is None:
        return BookTotals()
    require_state(root)
    await catalog.check_ready()
    if not dry_run:
        return await prune_history(catalog, root, library, days)
    async with dry_run_store(root, library) as store:
        return await prune_open_store(catalog, store, days)
