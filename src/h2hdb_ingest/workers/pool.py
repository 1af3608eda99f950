"""A supervised pool that runs functions in worker processes."""

import asyncio
import math
import multiprocessing
import platform
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from functools import partial

import anyio

from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.imaging.codecs import CPU_REMEDY
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.workers.process import initialize, run_task, self_test


class WorkerDiedError(Exception):
    """The task's worker crashed, ran out of memory, or was killed at the time limit."""


class WorkerPool:
    """Runs up to `size` tasks at once. Workers start on demand and exit with their parent.

    A task that decodes pages takes a `PageBudget` among its arguments.
    """

    # Shared by all pools, because it is a property of the CPU.
    _with_numpy = True

    def __init__(self, size: int, *, niceness: int = 0, idle_seconds: float | None = None) -> None:
        self._workers = [_Worker(niceness, idle_seconds) for _ in range(size)]
        self._free = self._workers.copy()
        self._slots = anyio.Semaphore(size)

    def __enter__(self) -> WorkerPool:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.kill()

    async def run[*A, R](
        self, function: Callable[[*A], R], *arguments: *A, time_limit: float = math.inf
    ) -> R:
        """Return `function(*arguments)`, computed in a worker. All of these must be picklable.

        IngestError and OSError pass through, and any other error becomes a TaskError. Cancelling
        the call kills its worker. If NumPy crashes on this CPU, the task runs again without it.
        """
        async with self._slots:
            worker = self._free.pop()  # The most recently used, so that the others can expire.
            try:
                with anyio.move_on_after(time_limit):
                    return await self._run_on(worker, partial(function, *arguments))
                raise WorkerDiedError(f"it took more than {time_limit:g} s")
            finally:
                self._free.append(worker)

    async def _run_on[R](self, worker: _Worker, task: Callable[[], R]) -> R:
        with_numpy = WorkerPool._with_numpy
        try:
            return await worker.call(partial(run_task, task, with_numpy))
        except WorkerDiedError:
            if await worker.passes_self_test(with_numpy):
                raise
        if not await worker.passes_self_test(with_numpy=False):
            cause = f"The imaging libraries crash on any page, on this CPU ({platform.machine()})"
            raise IngestError(cause, f"{CPU_REMEDY} Otherwise check its memory limit.")
        if WorkerPool._with_numpy:
            WorkerPool._with_numpy = False
            log.warning(
                "NumPy does not run on this CPU",
                effect="Pillow decodes the pages instead, more slowly",
                remedy=CPU_REMEDY,
            )
        return await self._run_on(worker, task)


class _Worker:
    """One process. It has its own executor, because a death fails all of an executor's tasks."""

    def __init__(self, niceness: int, idle_seconds: float | None) -> None:
        self._niceness, self._idle_seconds = niceness, idle_seconds
        self._executor: ProcessPoolExecutor | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def call[R](self, function: Callable[[], R]) -> R:
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            return await self._submit(function)
        except (BrokenExecutor, MemoryError) as error:
            self.kill()
            raise WorkerDiedError("it crashed or ran out of memory") from error
        except asyncio.CancelledError:
            self.kill()
            raise
        finally:
            if self._idle_seconds is not None:
                loop = asyncio.get_running_loop()
                self._idle_timer = loop.call_later(self._idle_seconds, self.kill)

    async def passes_self_test(self, with_numpy: bool) -> bool:
        # NumPy raises RuntimeError on an unsupported CPU, unless it crashes first.
        with suppress(WorkerDiedError, RuntimeError):
            await self.call(partial(self_test, with_numpy))
            return True
        return False

    def kill(self) -> None:
        if self._executor:
            self._executor.kill_workers()
        self._executor = None

    def _submit[R](self, function: Callable[[], R]) -> asyncio.Future[R]:
        if self._executor:
            with suppress(BrokenExecutor):  # It died while idle, which is not this task's fault.
                return asyncio.wrap_future(self._executor.submit(function))
        self._executor = ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), initialize, (self._niceness,)
        )
        return asyncio.wrap_future(self._executor.submit(function))
