"""Looking after one worker: starting it, watching it work, and learning why it died."""

import asyncio
import multiprocessing
import platform
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import suppress

import anyio

from h2hdb_ingest.cbz.job import BookJob, BuiltBook
from h2hdb_ingest.cbz.worker import build, convert_sound_page, run_errand, start_worker
from h2hdb_ingest.errors import GalleryError, IngestError, NoRoomError
from h2hdb_ingest.runtime.durable import FULL_ERRORS
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress

_GROWTH_CHECK_SECONDS = 30
_CPU_REMEDY = "In a virtual machine, set the CPU type to host or x86-64-v2."


class Worker:
    """One process, started for its first job and again after a death.

    It has an executor to itself, because a death breaks a whole one and must cost only one book.
    """

    # What one worker learns about the CPU holds for as long as this process lives.
    _with_numpy = True

    def __init__(self) -> None:
        self._executor: ProcessPoolExecutor | None = None

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    async def build(self, job: BookJob, progress: Progress) -> BuiltBook | GalleryError:
        with_numpy = Worker._with_numpy
        try:
            return await self._result(job, with_numpy, progress)
        except GalleryError as problem:
            return problem
        except OSError as error:
            if error.errno not in FULL_ERRORS:
                raise
            return NoRoomError(job.temporary.parent)
        except BrokenExecutor, MemoryError:
            self._discard(job)
        except BaseException:
            self._discard(job)
            raise
        if not await self._survives_a_sound_page(with_numpy):
            await self._do_without_numpy()
            return await self.build(job, progress)
        return GalleryError(
            "The worker died while building its book",
            "It is tried again, less often each time, and when it changes. If this recurs, look "
            "for a damaged page, or lower paths.page_memory_mb.",
        )

    async def attempt[R](self, errand: Callable[[BookJob], R], job: BookJob) -> R | None:
        """None if it fails. Building the book will meet the same trouble, and account for it."""
        with_numpy = Worker._with_numpy
        try:
            return await asyncio.wrap_future(
                self._started().submit(run_errand, errand, job, with_numpy)
            )
        except IngestError, OSError:
            return None
        except BrokenExecutor, MemoryError:
            self._stop()
        if await self._survives_a_sound_page(with_numpy):
            return None
        await self._do_without_numpy()
        return await self.attempt(errand, job)

    async def _result(self, job: BookJob, with_numpy: bool, progress: Progress) -> BuiltBook:
        future = asyncio.wrap_future(self._started().submit(run_errand, build, job, with_numpy))
        size = 0
        try:
            # A giant book can take hours; as long as its file grows, the work is advancing.
            while not (await asyncio.wait([future], timeout=_GROWTH_CHECK_SECONDS))[0]:
                with suppress(OSError):
                    if size < (size := (await anyio.Path(job.temporary).stat()).st_size):
                        progress.advance(0)
            return future.result()
        finally:
            future.cancel()

    async def _survives_a_sound_page(self, with_numpy: bool) -> bool:
        try:
            await asyncio.wrap_future(self._started().submit(convert_sound_page, with_numpy))
        except BrokenExecutor:
            self._stop()
            return False
        except RuntimeError:  # How NumPy refuses a CPU, if it gets as far as asking.
            return False
        return True

    async def _do_without_numpy(self) -> None:
        if not await self._survives_a_sound_page(with_numpy=False):
            cause = f"The imaging libraries crash on any page, on this CPU ({platform.machine()})"
            raise IngestError(cause, f"{_CPU_REMEDY} Otherwise check its memory limit.")
        if Worker._with_numpy:
            Worker._with_numpy = False
            log.warning(
                "NumPy does not run on this CPU",
                effect="Pillow decodes the pages instead, more slowly",
                remedy=_CPU_REMEDY,
            )

    def _started(self) -> Executor:
        self._executor = self._executor or ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), start_worker
        )
        return self._executor

    def _discard(self, job: BookJob) -> None:
        self._stop()
        job.temporary.unlink(missing_ok=True)

    def _stop(self) -> None:
        if self._executor:
            self._executor.kill_workers()
        self._executor = None
