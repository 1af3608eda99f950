"""Bringing back a damaged book with exactly its published bytes."""

import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.cbz.job import BookJob, BuiltBook
from h2hdb_ingest.cbz.memory import PageBudget
from h2hdb_ingest.cbz.pool import build_one
from h2hdb_ingest.config import Config
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.model import GALLERYINFO
from h2hdb_ingest.policy.names import artifact_sha256
from h2hdb_ingest.policy.recipes import digests_in, recipe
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
    remains = [store.library / path for path in await store.copies.paths_of(name)]
    with PageBudget.open(config.paths.page_memory_mb, workers=1) as budget:
        job = job_for(order, config, store, budget)
        job = await to_thread.run_sync(_as_first_built, job, [store.file_of(name), *remains])
        book = await build_one(job, progress)
    if not isinstance(book, BuiltBook) or book.sha256 != artifact_sha256(name):
        job.draft.unlink(missing_ok=True)
        return False
    async with store.lock():
        await store.restore(name, job.draft)
    return True


def _as_first_built(job: BookJob, remains: list[Path]) -> BookJob:
    """A book that was kept has an older galleryinfo.txt, which only its remains still hold."""
    for path in remains:
        # What zipfile raises on a damaged archive.
        with (
            suppress(OSError, EOFError, LookupError, ValueError, RuntimeError, zipfile.BadZipFile),
            zipfile.ZipFile(path) as book,
        ):
            source, content = digests_in(stored := book.comment.decode("ascii"))
            if stored == recipe(job.profile, source, content):
                info = book.read(GALLERYINFO) if GALLERYINFO in book.namelist() else None
                return replace(job, recipe=stored, galleryinfo=info)
    return job
