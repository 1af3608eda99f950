"""Deciding whether to use the cluster, and loading Dask only if so."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import import_module
from types import ModuleType
from typing import cast

from anyio import to_thread

from h2hdb_ingest.cbz.job import BookJob
from h2hdb_ingest.cbz.pool import Outcome
from h2hdb_ingest.cluster.usage import ClusterUsage
from h2hdb_ingest.config import Config
from h2hdb_ingest.index.books import MissingBooks
from h2hdb_ingest.runtime.progress import Progress

# Encoding this many pages locally is quicker than connecting to a cluster.
_FEW_PAGES = 16


async def is_worth_offloading(config: Config, missing: MissingBooks) -> bool:
    if config.cluster.address is None or config.books.format == "original":
        return False
    return await missing.have_more_new_pages_than(_FEW_PAGES, config.profile)


async def build_with_cluster(
    config: Config,
    usage: ClusterUsage,
    jobs: AsyncIterator[BookJob],
    record: Callable[[list[Outcome]], Awaitable[None]],
    progress: Progress,
    *,
    workers: int,
) -> None:
    """Like `build_books`, but let the cluster encode as many of the pages as it can."""
    await to_thread.run_sync(_load_dask, abandon_on_cancel=True)  # It takes seconds on a NAS.
    from h2hdb_ingest.cluster.offload import Offloader

    await Offloader(config, usage, jobs, progress).build_books(record, workers)


def _load_dask() -> None:
    # Dask would import NumPy, which this process does not need and which crashes on an old CPU.
    sys.modules.setdefault("numpy", cast(ModuleType, None))
    import_module("h2hdb_ingest.cluster.offload")
