"""What the operations share that only look."""

from contextlib import AbstractAsyncContextManager, nullcontext

from h2hdb_ingest.config import Config
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.state import DATABASE


def read_store(config: Config) -> AbstractAsyncContextManager[Store | None]:
    """None if there is none, or none yet."""
    root, library = config.paths.artifact_store_path, config.paths.cbz_path
    if root and library and (root / DATABASE).exists():
        return Store.open_read_only(root, library)
    return nullcontext()
