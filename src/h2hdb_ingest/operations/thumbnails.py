"""Thumbnails of source pages, made in worker processes so that a bad page can do no harm."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from cachetools import LRUCache

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.workers.memory import PageBudget
from h2hdb_ingest.workers.pool import WorkerDiedError, WorkerPool
from h2hdb_ingest.workers.thumbnails import dimensions_of, thumbnail_of

_AT_ONCE = 2
_CACHED_BYTES, _CACHED_DIMENSIONS = 16 << 20, 4096
# This is ample for any page within the preview's pixel limit, even from a sleeping disk.
_TIMEOUT_SECONDS = 60
_IDLE_SECONDS = 300


class Original(NamedTuple):
    gallery: Path
    file: SourceFile


async def find_original(config: Config, index: Index, gid: int, sha256: str) -> Original | None:
    found = await index.pages.locate(gid, sha256)
    return found and Original(config.paths.download_path / found[0], found[1])


class Thumbnails:
    """Makes and caches the thumbnails and dimensions of pages. None means it cannot be shown."""

    def __init__(self, pool: WorkerPool, budget: PageBudget) -> None:
        self._pool, self._budget = pool, budget
        self._thumbnails = LRUCache[tuple[str, int], bytes](_CACHED_BYTES, len)
        self._dimensions = LRUCache[str, tuple[int, int]](_CACHED_DIMENSIONS)
        # A screen waits for its dimensions, so they do not queue behind thumbnails.
        self._drawing, self._measuring = anyio.CapacityLimiter(_AT_ONCE), anyio.CapacityLimiter(1)

    @classmethod
    @contextmanager
    def open(cls, config: Config) -> Iterator[Thumbnails]:
        with (
            PageBudget.open(config.paths.page_memory_mb, _AT_ONCE) as budget,
            WorkerPool(_AT_ONCE + 1, idle_seconds=_IDLE_SECONDS) as pool,
        ):
            yield cls(pool, budget)

    def cached(self, sha256: str, side: int) -> bytes | None:
        return self._thumbnails.get((sha256, side))

    async def thumbnail(self, page: Original, side: int) -> bytes | None:
        sha256 = page.file.sha256
        async with self._drawing:
            jpeg = self.cached(sha256, side)
            if jpeg := jpeg or await self._run(thumbnail_of, *page, side, self._budget):
                self._thumbnails[sha256, side] = jpeg
        return jpeg

    async def dimensions(self, page: Original) -> tuple[int, int] | None:
        if size := self._dimensions.get(page.file.sha256):
            return size
        async with self._measuring:
            if size := await self._run(dimensions_of, *page, self._budget):
                self._dimensions[page.file.sha256] = size
        return size

    async def _run[*A, R](self, task: Callable[[*A], R], *arguments: *A) -> R | None:
        with suppress(WorkerDiedError, IngestError):
            return await self._pool.run(task, *arguments, time_limit=_TIMEOUT_SECONDS)
        return None
