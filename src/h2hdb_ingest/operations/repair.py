"""Bringing back a damaged book with exactly its published bytes."""

from h2hdb_ingest.cbz.job import BuiltBook
from h2hdb_ingest.cbz.pool import build_one
from h2hdb_ingest.config import Config
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.policy.names import artifact_sha256
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.steps.workshop import job_for
from h2hdb_ingest.store.artifacts import Store


async def restore_book(config: Config, store: Store, name: str, progress: Progress) -> bool:
    """From its Komga copy, or else from its gallery."""
    async with store.lock():
        if await store.restore_from_library(name):
            return True
    if not config.index_path.exists():
        return False
    async with Index.peek(config.index_path) as index:
        order = await index.order_behind(name)
    if order is None:
        return False
    job = job_for(order, config.paths, store.root)
    book = await build_one(job, progress)
    if not isinstance(book, BuiltBook) or book.sha256 != artifact_sha256(name):
        job.draft.unlink(missing_ok=True)
        return False
    async with store.lock():
        await store.restore(name, job.draft)
    return True
