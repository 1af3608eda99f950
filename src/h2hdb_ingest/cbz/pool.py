"""Running book jobs on worker processes that live for one pass."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from h2hdb_ingest.cbz.job import BookJob, BuiltBook
from h2hdb_ingest.cbz.supervision import Worker
from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.runtime.progress import Progress

type Outcome = tuple[BookJob, BuiltBook | GalleryError]

# Small books finish faster than a commit, so those that are waiting share the next one.
_MAX_UNRECORDED = 64
_GATHER_SECONDS = 0.25


async def build_books(
    jobs: AsyncIterator[BookJob],
    record: Callable[[list[Outcome]], Awaitable[None]],
    progress: Progress,
    *,
    workers: int,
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
        with finished, Worker() as worker:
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
    with Worker() as worker:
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
