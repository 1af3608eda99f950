"""Running book jobs on worker processes that live for one pass."""

import asyncio
import multiprocessing
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import suppress

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from h2hdb_ingest.cbz.job import BookJob, BuiltBook
from h2hdb_ingest.cbz.worker import run_job, start_worker
from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.runtime.progress import Progress

type Outcome = tuple[BookJob, BuiltBook | GalleryError]

# Small books finish faster than a commit, so those that are waiting share the next one.
_MAX_UNRECORDED = 64
_GATHER_SECONDS = 0.25
_GROWTH_CHECK_SECONDS = 30


def one_process() -> Executor:
    # One process each, because a death breaks a whole executor and must cost only one book.
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_worker)


async def build_books(
    jobs: AsyncIterator[BookJob],
    record: Callable[[list[Outcome]], Awaitable[None]],
    progress: Progress,
    *,
    workers: int,
    new_executor: Callable[[], Executor] = one_process,
) -> None:
    """Start the jobs in order, one for each worker, and `record` them as they finish.

    A fault that is not one gallery's is raised once the running books are recorded.
    """
    faults: list[Exception] = []
    taking = anyio.Lock()

    async def next_job() -> BookJob | None:
        async with taking:
            return None if faults else await anext(jobs, None)

    async def work(finished: MemoryObjectSendStream[Outcome]) -> None:
        with finished, _Worker(new_executor) as worker:
            while job := await next_job():
                try:
                    await finished.send((job, await worker.build(job, progress)))
                except Exception as fault:  # Whatever it is, it is raised below.
                    faults.append(fault)

    send, receive = anyio.create_memory_object_stream[Outcome](_MAX_UNRECORDED)
    async with anyio.create_task_group() as tasks:
        with send:
            for _ in range(workers):
                tasks.start_soon(work, send.clone())
        await _record_finished(receive, record)
    if faults:
        raise faults[0]


async def build_one(job: BookJob, progress: Progress) -> BuiltBook | GalleryError:
    with _Worker(one_process) as worker:
        return await worker.build(job, progress)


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


class _Worker:
    """One executor, started for its first job and again after a death."""

    def __init__(self, new_executor: Callable[[], Executor]) -> None:
        self._new_executor = new_executor
        self._executor: Executor | None = None

    def __enter__(self) -> _Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    async def build(self, job: BookJob, progress: Progress) -> BuiltBook | GalleryError:
        self._executor = self._executor or self._new_executor()
        try:
            return await _result(self._executor, job, progress)
        except GalleryError as problem:
            return problem
        except BrokenExecutor, MemoryError:
            self._discard(job)
            return GalleryError(
                "The worker died while building its book",
                "It is tried again on the next pass. If this recurs, look for a damaged or huge "
                "page, or lower paths.cbz_workers to save memory.",
                transient=True,
            )
        except BaseException:
            self._discard(job)
            raise

    def _discard(self, job: BookJob) -> None:
        self._stop()
        job.draft.unlink(missing_ok=True)

    def _stop(self) -> None:
        if isinstance(self._executor, ProcessPoolExecutor):
            self._executor.kill_workers()
        elif self._executor:
            self._executor.shutdown(wait=False, cancel_futures=True)
        self._executor = None


async def _result(executor: Executor, job: BookJob, progress: Progress) -> BuiltBook:
    future = asyncio.wrap_future(executor.submit(run_job, job))
    size = 0
    try:
        # A giant book can take hours; as long as its file grows, the work is advancing.
        while not (await asyncio.wait([future], timeout=_GROWTH_CHECK_SECONDS))[0]:
            with suppress(OSError):
                if size < (size := (await anyio.Path(job.draft).stat()).st_size):
                    progress.advance(0)
        return future.result()
    finally:
        future.cancel()
