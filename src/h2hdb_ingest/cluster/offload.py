"""Sending books' pages to the cluster before a local worker builds each book.

The local worker encodes whatever did not come back, so a failure here costs only time.
"""

import asyncio
import io
import threading
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup, TaskStatus
from PIL import Image

from h2hdb_ingest.cbz.book import BookJob, BuiltBook, ClusterPages, SpooledPage
from h2hdb_ingest.cbz.pool import Outcome, build_books
from h2hdb_ingest.cluster.client import Batch, ClusterClient, RejectedWorkerError
from h2hdb_ingest.cluster.tasks import PageToEncode, make_reference, pages_to_encode
from h2hdb_ingest.cluster.usage import ClusterUsage
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.imaging.formats import JPEG_END
from h2hdb_ingest.runtime.durable import require_free_space, temporary_path
from h2hdb_ingest.runtime.ownership import open_owned
from h2hdb_ingest.runtime.progress import BUSY_SECONDS, Progress
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.store.files import ARTIFACT_PREFIX
from h2hdb_ingest.workers.pool import WorkerDiedError, WorkerPool
from h2hdb_ingest.workers.process import TaskError

# A batch is large enough to hide Dask's overhead, and small enough to spread a book over workers.
_BATCH_BYTES, _BATCH_PAGES = 6 << 20, 8
# The most books whose encoded pages wait on disk for a local worker.
_MAX_READY = 8
# A book that this many workers failed on probably has a page that kills them.
_MAX_FAILED_WORKERS = 2
# How long local workers wait at the start, so that the cluster can take the largest book.
_STARTUP_SECONDS = 15


class Offloader:
    """Shares one stream of jobs between the cluster and the local workers."""

    def __init__(
        self, config: Config, usage: ClusterUsage, jobs: AsyncIterator[BookJob], progress: Progress
    ) -> None:
        self._config, self._usage, self._jobs, self._progress = config, usage, jobs, progress
        self._changed = asyncio.Event()
        self._client = ClusterClient(config.cluster, usage, self._changed)
        self._jobs_lock = anyio.Lock()
        self._has_more_jobs = True
        self._on_cluster = 0
        self._ready: deque[BookJob] = deque()
        # The key is the job's temporary file.
        self._spools: dict[Path, _Spool] = {}

    async def build_books(
        self, record: Callable[[list[Outcome]], Awaitable[None]], workers: int
    ) -> None:
        async def record_and_count(outcomes: list[Outcome]) -> None:
            await record(outcomes)
            for job, book in outcomes:
                if spool := self._spools.pop(job.temporary, None):
                    spool.delete()
                if isinstance(book, BuiltBook):
                    remote = spool.encoded_by if spool else Counter[str]()
                    self._usage.workers.update(remote)
                    self._usage.here += book.record.page_count - remote.total()

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._save_usage_periodically)
                await tasks.start(self._feed_cluster, tasks)
                jobs = self._jobs_to_build()
                await build_books(jobs, record_and_count, self._progress, workers=workers)
                tasks.cancel_scope.cancel()
        finally:
            for spool in self._spools.values():
                spool.delete()
        await self._save_usage()

    async def _jobs_to_build(self) -> AsyncIterator[BookJob]:
        """Yield the jobs that are back from the cluster, and new ones if local encoding is on."""
        while self._has_more_jobs or self._on_cluster or self._ready:
            encodes_locally = self._config.cluster.encode_locally or not self._client.usable
            if self._ready:
                self._changed.set()
                yield self._ready.popleft()
            elif not (self._has_more_jobs and encodes_locally):
                await self._wait_for_change()
            elif job := await self._next_job():
                yield job

    async def _feed_cluster(self, tasks: TaskGroup, task_status: TaskStatus[None]) -> None:
        # A local worker lists the pages, so that the main process opens no source as an image.
        with WorkerPool(1) as pool:
            await self._connect(pool, tasks)
            # Nothing is awaited before the first job is taken, so the cluster gets the largest.
            task_status.started()
            while self._has_more_jobs:
                if not self._client.usable or len(self._ready) >= _MAX_READY:
                    await self._wait_for_change()
                elif job := await self._next_job():
                    self._on_cluster += 1
                    pages = await _try_to_run(pool, partial(pages_to_encode, job))
                    await tasks.start(self._offload, job, pages or [])

    async def _connect(self, pool: WorkerPool, tasks: TaskGroup) -> None:
        """Start the client, and wait briefly to learn whether any worker is usable."""
        if reference := await _try_to_run(pool, partial(make_reference, self._config.profile)):
            tasks.start_soon(self._client.run, reference)
            with anyio.move_on_after(_STARTUP_SECONDS):
                while not self._client.has_reported:
                    await self._wait_for_change()
            if not self._client.has_reported:
                self._client.report("its workers do not answer")
        else:
            self._client.report("this machine cannot encode the sample pages")

    async def _offload(
        self, job: BookJob, pages: list[PageToEncode], task_status: TaskStatus[None]
    ) -> None:
        """Encode one book's pages. The next book starts once every batch has a worker."""
        spool = self._spools[job.temporary] = _Spool(job)
        failed_on: set[str] = set()
        batches = []
        for group in _split(pages):
            if len(failed_on) >= _MAX_FAILED_WORKERS:
                break
            read, save = partial(spool.read_sources, group), partial(spool.append, group)
            batches.append(Batch(job.profile, read, save, _size(group) > _BATCH_BYTES, failed_on))
            await self._client.submit(batches[-1])
            self._progress.advance(0)
        task_status.started()
        for batch in batches:
            await batch.done.wait()
            self._progress.advance(0)
        self._ready.append(replace(job, from_cluster=spool.contents))
        self._on_cluster -= 1
        self._changed.set()

    async def _next_job(self) -> BookJob | None:
        async with self._jobs_lock:
            job = await anext(self._jobs, None)
        if job is None:
            self._has_more_jobs = False
            self._changed.set()
        return job

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _save_usage_periodically(self) -> None:
        while True:
            await anyio.sleep(BUSY_SECONDS)
            await self._save_usage()

    async def _save_usage(self) -> None:
        with suppress(OSError):  # The pass reports a full disk.
            await self._usage.save(self._config)


class _Spool:
    """A temporary file that collects one book's encoded pages for its local worker."""

    def __init__(self, job: BookJob) -> None:
        self.contents = ClusterPages(temporary_path(job.temporary.parent, ARTIFACT_PREFIX), {})
        self.encoded_by: Counter[str] = Counter()
        self._gallery = job.source.path
        self._lock = threading.Lock()

    def read_sources(self, pages: Sequence[PageToEncode]) -> list[bytes]:
        with closing(GalleryFiles(self._gallery)) as source:
            return [source.read(page.file) for page in pages]

    def append(self, pages: list[PageToEncode], results: list[bytes | None], worker: str) -> None:
        encoded = [(page, data) for page, data in zip(pages, results, strict=True) if data]
        if not all(_is_valid(data, page) for page, data in encoded):
            raise RejectedWorkerError("a page came back cut short, or in another size or format")
        with self._lock, open(self.contents.path, "ab", opener=open_owned) as file:
            for page, data in encoded:
                require_free_space(file)
                place = SpooledPage(file.tell(), len(data), page.warning)
                file.write(data)
                file.flush()
                self.contents.pages[page.file.sha256] = place
                self.encoded_by[worker] += 1

    def delete(self) -> None:
        with suppress(OSError):  # A later pass removes stale temporary files.
            self.contents.path.unlink()


async def _try_to_run[R](pool: WorkerPool, task: Callable[[], R]) -> R | None:
    """Return None if the task fails. Building the book meets the same failure and reports it."""
    with suppress(IngestError, OSError, TaskError, WorkerDiedError):
        return await pool.run(task)
    return None


def _split(pages: list[PageToEncode]) -> Iterator[list[PageToEncode]]:
    """Split pages into batches. A page above the size limit gets a batch of its own."""
    group: list[PageToEncode] = []
    for page in pages:
        if group and (len(group) == _BATCH_PAGES or _size([*group, page]) > _BATCH_BYTES):
            yield group
            group = []
        group.append(page)
    if group:
        yield group


def _size(pages: list[PageToEncode]) -> int:
    return sum(page.file.signature.size for page in pages)


def _is_valid(data: bytes, page: PageToEncode) -> bool:
    # A page that is too large for the WebP encoder becomes a JPEG.
    with (
        suppress(OSError, Image.DecompressionBombError),
        Image.open(io.BytesIO(data), formats=[page.format, "JPEG"]) as image,
    ):
        is_whole = image.format == "WEBP" or data.endswith(JPEG_END)  # Opening checks a WebP's end.
        return is_whole and sorted(image.size) == sorted(page.size)
    return False
