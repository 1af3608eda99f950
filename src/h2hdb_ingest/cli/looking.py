"""What the commands share that only look: no lease, no lock, and no line in the log."""

from argparse import Namespace
from contextlib import AbstractAsyncContextManager

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.config import Config, load_config
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.database import open_index
from h2hdb_ingest.runtime.sqlite import Database


def quiet_catalog(arguments: Namespace) -> Catalog:
    catalog = Catalog(load_config(arguments.config))
    catalog.silence_logging()
    return catalog


def existing_index(config: Config) -> AbstractAsyncContextManager[Database]:
    if not config.index_path.exists():
        raise IngestError(
            f"There is no index at {config.index_path} yet",
            "The first pass makes it: run `h2hdb-ingest --config FILE --once`.",
        )
    return open_index(config.index_path, read_only=True)
