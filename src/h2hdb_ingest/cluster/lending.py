"""Passing jobs by the cluster on their way to the book workers.

A job comes out with some or all of its pages encoded ahead. Its worker encodes whatever is
lacking, so a fault here costs only time.
"""

from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup, TaskStatus

from h2hdb_ingest.cbz.job import BookJob, BuiltBook
from h2hdb_ingest.cbz.pool import Outcome
from h2hdb_ingest.cbz.scouting import Wanted, pages_to_encode
from h2hdb_ingest.cbz.shares import ClusterUsage
from h2hdb_ingest.cluster.consignment import BATCH_BYTES, Consignment, batches, size_of
from h2hdb_ingest.cluster.helper import Helper
from h2hdb_ingest.cluster.link import ClusterError
from h2hdb_ingest.cluster.proof import make_proof
from h2hdb_ingest.cluster.roster import Roster
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import GalleryError, IngestError
from h2hdb_ingest.runtime.progress import BUSY_SECONDS, Progress
from h2hdb_ingest.runtime.tasks import Bell
from h2hdb_ingest.workers.pool import WorkerDiedError, WorkerPool
from h2hdb_ingest.workers.process import TaskError

# Batches in this process's memory at once. Only one of them may be a single large page.
_TRANSFERS = 4
# Books whose pages are back, and wait on the disk for a worker.
_MOST_WAITING = 8
# After so many, it is more likely a page that kills workers than chance.
_MOST_LOST_WORKERS = 2


async def _attempt[R](pool: WorkerPool, task: Callable[[BookJob], R], job: BookJob) -> R | None:
    with suppress(IngestError, OSError, TaskError, WorkerDiedError):
        return await pool.run(task, job)
    return None


class Lending:
    """An iterator of the jobs, as they become ready to be built."""

    def __init__(
        self, config: Config, jobs: AsyncIterator[BookJob], shares: ClusterUsage, progress: Progress
    ) -> None:
        self._config, self._jobs, self._shares, self._progress = config, jobs, shares, progress
        self._bell = Bell()
        self._roster = Roster(config.cluster, shares, self._bell)
        self._taking = anyio.Lock()
        self._untouched: deque[BookJob] = deque()
        self._has_more, self._has_begun = True, False
        self._away = 0
        self._ready: deque[BookJob] = deque()
        self._consignments: dict[Path, Consignment] = {}
        self._transfers, self._large_transfer = anyio.Semaphore(_TRANSFERS), anyio.Lock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._feed, tasks)
                tasks.start_soon(self._keep_telling)
                yield
                tasks.cancel_scope.cancel()
        finally:
            for consignment in self._consignments.values():
                consignment.discard()
        await self._tell()

    def __aiter__(self) -> Lending:
        return self

    async def __anext__(self) -> BookJob:
        def may_take() -> bool:
            is_wanted = self._config.cluster.encode_locally or not self._roster.ready
            return self._has_begun and self._has_more and is_wanted

        while True:
            await self._bell.until(
                lambda: self._ready or may_take() or not (self._has_more or self._away)
            )
            if self._ready:
                self._bell.ring()
                return self._ready.popleft()
            if not self._has_more:
                raise StopAsyncIteration
            if job := await self._take():
                return job

    def settle(self, outcomes: list[Outcome]) -> None:
        """These jobs are done with."""
        for job, book in outcomes:
            if consignment := self._consignments.pop(job.temporary, None):
                consignment.discard()
            if isinstance(book, BuiltBook):
                self._shares.workers.update(
                    elsewhere := consignment.encoded_by if consignment else Counter[str]()
                )
                self._shares.here += book.pages - elsewhere.total()

    async def _take(self) -> BookJob | None:
        async with self._taking:
            job = self._untouched.pop() if self._untouched else await anext(self._jobs, None)
        self._has_more &= job is not None
        self._bell.ring()
        return job

    async def _feed(self, tasks: TaskGroup) -> None:
        with WorkerPool(1) as scout:
            await self._find_workers(scout, tasks)
            while True:
                # The cluster gets the first job, which is the largest and often the only one.
                self._has_begun |= not self._roster.ready
                self._bell.ring()
                await self._bell.until(
                    lambda: self._roster.ready and len(self._ready) < _MOST_WAITING
                )
                self._away += 1
                if job := await self._take():
                    self._has_begun = True
                    self._bell.ring()
                    await tasks.start(
                        self._consign, job, await _attempt(scout, pages_to_encode, job) or []
                    )
                else:
                    self._away -= 1
                    self._bell.ring()
                    return

    async def _find_workers(self, scout: WorkerPool, tasks: TaskGroup) -> None:
        if first := await self._take():
            self._untouched.append(first)
            if proof := await _attempt(scout, make_proof, first):
                tasks.start_soon(self._roster.keep, proof)
                await self._roster.first_answer()
            else:
                self._roster.report("this machine cannot encode the sample pages")

    async def _consign(
        self, job: BookJob, pages: list[Wanted], task_status: TaskStatus[None]
    ) -> None:
        """It counts as started once its last batch has a worker."""
        consignment = self._consignments[job.temporary] = Consignment(job)
        async with anyio.create_task_group() as tasks:
            for batch in batches(pages):
                helper = await self._least_busy()
                if helper is None or len(consignment.lost_on) >= _MOST_LOST_WORKERS:
                    break
                helper.batches += 1
                tasks.start_soon(self._see_through, helper, consignment, batch)
            task_status.started()
        self._ready.append(consignment.job)
        self._away -= 1
        self._bell.ring()

    async def _least_busy(self) -> Helper | None:
        """Waits for one with room. None if the cluster has gone."""
        roster = self._roster
        await self._bell.until(lambda: not roster.ready or any(h.has_room for h in roster.ready))
        return min(roster.ready, key=lambda helper: helper.batches / helper.threads, default=None)

    async def _see_through(
        self, helper: Helper, consignment: Consignment, batch: list[Wanted]
    ) -> None:
        try:
            read, in_memory = (
                partial(consignment.read, batch),
                partial(self._transfer, size_of(batch)),
            )
            if helper.is_ready:
                async with helper.encode(read, self._config.profile, in_memory) as results:
                    await to_thread.run_sync(consignment.keep, batch, results, helper.name)
                self._progress.advance(0)
        except ClusterError as error:
            consignment.lost_on.add(helper.address)
            self._roster.set_aside(helper, error)
        except GalleryError, OSError:
            pass  # A changed source or a full disk, which the book's worker meets and reports.
        finally:
            helper.batches -= 1
            self._bell.ring()

    @asynccontextmanager
    async def _transfer(self, size: int) -> AsyncIterator[None]:
        async with self._large_transfer if size > BATCH_BYTES else nullcontext(), self._transfers:
            yield

    async def _keep_telling(self) -> None:
        while True:
            await anyio.sleep(BUSY_SECONDS)
            await self._tell()

    async def _tell(self) -> None:
        with suppress(OSError):  # The pass reports a full disk.
            await self._shares.keep(self._config)
