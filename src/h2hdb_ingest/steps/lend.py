"""Step 4 with a cluster: whether to call on it, and the one place that loads it."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import import_module
from types import ModuleType
from typing import cast

from anyio import to_thread

from h2hdb_ingest.cbz.job import BookJob
from h2hdb_ingest.cbz.pool import Outcome, build_books
from h2hdb_ingest.cbz.shares import ClusterUsage
from h2hdb_ingest.config import Config
from h2hdb_ingest.index.orders import Orders
from h2hdb_ingest.runtime.progress import Progress

# So few pages are encoded here sooner than a cluster is reached.
_HANDFUL = 16


async def is_worth_lending(config: Config, orders: Orders) -> bool:
    if config.cluster.address is None or config.books.format == "original":
        return False
    return await orders.have_more_new_pages_than(_HANDFUL, config.profile)


async def build_with_cluster(
    config: Config,
    shares: ClusterUsage,
    jobs: AsyncIterator[BookJob],
    record: Callable[[list[Outcome]], Awaitable[None]],
    progress: Progress,
    *,
    workers: int,
) -> None:
    """As `build_books`."""
    await to_thread.run_sync(_load_dask, abandon_on_cancel=True)  # Seconds, on a NAS.
    from h2hdb_ingest.cluster.lending import Lending

    async def record_and_settle(outcomes: list[Outcome]) -> None:
        await record(outcomes)
        lending.settle(outcomes)

    lending = Lending(config, jobs, shares, progress)
    async with lending.running():
        await build_books(lending, record_and_settle, progress, workers=workers)


def _load_dask() -> None:
    # It would import NumPy for no use, which on an old CPU is fatal. Workers have their own.
    sys.modules.setdefault("numpy", cast(ModuleType, None))
    import_module("h2hdb_ingest.cluster.lending")
