"""Pictures of source pages, made anew in worker processes, where a bad page can do no harm."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio import to_process
from cachetools import LRUCache

from h2hdb_ingest.cbz.glimpses import dimensions_of, thumbnail_of
from h2hdb_ingest.config import Config
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.model import SourceFile

_AT_ONCE = 2
_KEPT_BYTES, _KEPT_DIMENSIONS = 16 << 20, 4096
# Far more than a page within the preview's pixel limit takes, even from a disk that was asleep.
_PATIENCE_SECONDS = 60


class Original(NamedTuple):
    gallery: Path
    file: SourceFile


async def find_original(config: Config, index: Index, gid: int, sha256: str) -> Original | None:
    found = await index.pages.locate(gid, sha256)
    return found and Original(config.paths.download_path / found[0], found[1])


class Pictures:
    def __init__(self) -> None:
        self._thumbnails = LRUCache[tuple[str, int], bytes](_KEPT_BYTES, len)
        self._dimensions = LRUCache[str, tuple[int, int]](_KEPT_DIMENSIONS)
        # A screen waits for its dimensions, so they do not queue behind thumbnails.
        self._drawing, self._measuring = anyio.CapacityLimiter(_AT_ONCE), anyio.CapacityLimiter(1)

    def kept(self, sha256: str, side: int) -> bytes | None:
        return self._thumbnails.get((sha256, side))

    async def thumbnail(self, page: Original, side: int) -> bytes | None:
        sha256 = page.file.sha256
        async with self._drawing:
            if jpeg := self.kept(sha256, side) or await _in_worker(thumbnail_of, *page, side):
                self._thumbnails[sha256, side] = jpeg
        return jpeg

    async def dimensions(self, page: Original) -> tuple[int, int] | None:
        if size := self._dimensions.get(page.file.sha256):
            return size
        async with self._measuring:
            if size := await _in_worker(dimensions_of, *page):
                self._dimensions[page.file.sha256] = size
        return size


async def _in_worker[R](errand: Callable[..., R], *arguments: object) -> R | None:
    with anyio.move_on_after(_PATIENCE_SECONDS), suppress(anyio.BrokenWorkerProcess, MemoryError):
        return await to_process.run_sync(errand, *arguments, cancellable=True)
    return None
