"""Taking stock: all that the overview and the metrics show, but for what is running now."""

import shutil
from dataclasses import dataclass, field
from typing import get_args

from anyio import to_thread

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError, expected
from h2hdb_ingest.index.directory import State
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.operations.health import examine_catalog, examine_service
from h2hdb_ingest.operations.status import Status, status
from h2hdb_ingest.resident.logbook import Usage
from h2hdb_ingest.runtime.durable import nearest_folder

STATES: tuple[State, ...] = get_args(State.__value__)


@dataclass
class Stock:
    """With `trouble`, it is incomplete."""

    status: Status | None = None
    usage: Usage | None = None
    trouble: IngestError | None = None
    catalog_trouble: IngestError | None = None
    galleries: dict[State, int] = field(default_factory=dict)
    # By the name of the place: store, komga or catalog.
    free_bytes: dict[str, int] = field(default_factory=dict)


async def take_stock(catalog: Catalog) -> Stock:
    config, stock = catalog.config, Stock()
    try:
        stock.free_bytes = await to_thread.run_sync(_free_bytes, config)
        if config.index_path.exists():
            async with Index.peek(config.index_path) as index:
                stock.galleries = await index.directory.counts()
        found = await status(catalog)
        stock.status, stock.usage = found, Usage.now(config, found.store)
    except (IngestError, OSError) as error:
        stock.trouble = expected(error)
        try:
            await examine_catalog(catalog)
        except IngestError as failure:
            stock.catalog_trouble = failure
    return stock


async def ailment(config: Config, stock: Stock) -> IngestError | None:
    """Why `health` would fail, without asking the catalog again."""
    try:
        await examine_service(config)
    except (IngestError, OSError) as error:
        return expected(error)
    return stock.catalog_trouble


def _free_bytes(config: Config) -> dict[str, int]:
    paths = config.paths
    places = {"store": paths.artifact_store_path, "komga": paths.cbz_path}
    return {
        name: shutil.disk_usage(nearest_folder(path)).free
        for name, path in (places | {"catalog": config.sqlite_path}).items()
        if path
    }
