"""Running book jobs on the worker pool, and recording the results in batches."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from h2hdb_ingest.cbz.book import BookJob, BuiltBook, build_book
from h2hdb_ingest.errors import GalleryError, IngestError, NoSpaceError
from h2hdb_ingest.runtime.durable import FULL_ERRORS
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.workers.pool import WorkerDiedError, WorkerPool
from h2hdb_ingest.workers.process import TaskError

type Outcome = tuple[BookJob, BuiltBook | GalleryError]

# Small books finish faster than a commit, so one commit records several.
_MAX_UNRECORDED = 64
_GATHER_SECONDS = 0.25
_GROWTH_CHECK_SECONDS = 30


async def build_books(
    jobs: AsyncIterator[BookJob],
    record: Callable[[list[Outcome]], Awaitable[None]],
    progress: Progress,
    *,
    workers: int,
) -> None:
    """Start the jobs in order, one for each worker, and `record` them as they finish.

    Any error but a GalleryError is raised, after the running books have been recorded.
    """
    errors: list[Exception] = []
    jobs_lock = anyio.Lock()

    async def next_job() -> BookJob | None:
        async with jobs_lock:
            return None if errors else await anext(jobs, None)

    async def work(finished: MemoryObjectSendStream[Outcome]) -> None:
        with finished:
            while job := await next_job():
                try:
                    await finished.send((job, await _build(pool, job, progress)))
                except Exception as error:  # It is raised below.
                    errors.append(error)

    send, receive = anyio.create_memory_object_stream[Outcome](_MAX_UNRECORDED)
    with WorkerPool(workers) as pool:
        async with anyio.create_task_group() as tasks:
            with send:
                for _ in range(workers):
                    tasks.start_soon(work, send.clone())
            await _record_finished(receive, record)
    if errors:
        raise errors[0]


async def build_one(job: BookJob, progress: Progress) -> BuiltBook | GalleryError:
    with WorkerPool(1) as pool:
        return await _build(pool, job, progress)


async def _build(pool: WorkerPool, job: BookJob, progress: Progress) -> BuiltBook | GalleryError:
    watcher, book = asyncio.create_task(_report_growth(job, progress)), None
    try:
        return (book := await pool.run(build_book, job))
    except GalleryError as problem:
        return problem
    except OSError as error:
        if error.errno not in FULL_ERRORS:
            raise
        return NoSpaceError(job.temporary.parent)
    except WorkerDiedError:
        return GalleryError(
            "The worker died while building its book",
            "It is tried again, less often each time, and when it changes. If this recurs, look "
            "for a damaged page, or lower paths.page_memory_mb.",
        )
    except TaskError as error:
        raise IngestError(
            f"Cannot build the book of {job.source.path}, through no fault of its own: {error}",
            "Reinstall this program with its imaging libraries. If that does not help, report it.",
        ) from error
    finally:
        watcher.cancel()
        if book is None:
            with suppress(OSError):  # A later pass removes stale temporary files.
                job.temporary.unlink()


async def _report_growth(job: BookJob, progress: Progress) -> None:
    """Report progress while the book's file grows, since a giant book can take hours."""
    size = 0
    while True:
        await anyio.sleep(_GROWTH_CHECK_SECONDS)
        with suppress(OSError):
            earlier_size, size = size, (await anyio.Path(job.temporary).stat()).st_size
            if size > earlier_size:
                progress.advance(0)


async def _record_finished(
    finished: MemoryObjectReceiveStream[Outcome], record: Callable[[list[Outcome]], Awaitable[None]]
) -> None:
    async def flush() -> None:
        with suppress(anyio.WouldBlock, anyio.EndOfStream):
            while True:
                batch.append(finished.receive_nowait())
        if batch:
            await record(batch)
            batch.clear()

    batch: list[Outcome] = []
    with finished:
        try:
            async for outcome in finished:
                batch.append(outcome)
                with anyio.move_on_after(_GATHER_SECONDS), suppress(anyio.EndOfStream):
                    while len(batch) < _MAX_UNRECORDED:
                        batch.append(await finished.receive())
                await flush()
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(4, shield=True):  # A stop keeps the books that are done.
                await flush()
            raise
