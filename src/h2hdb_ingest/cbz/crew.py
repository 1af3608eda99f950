"""Worker processes for errands that only read books."""

import asyncio
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import anyio

from h2hdb_ingest.cbz.worker import start_worker
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.runtime.progress import Progress


@dataclass(frozen=True)
class Crew:
    _executor: ProcessPoolExecutor
    _progress: Progress

    @classmethod
    @contextmanager
    def hire(cls, workers: int, progress: Progress) -> Iterator[Crew]:
        executor = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_humbly)
        try:
            yield cls(executor, progress)
        finally:
            executor.kill_workers()

    async def map[R](
        self, errand: Callable[..., R], arguments: Sequence[tuple[Any, ...]]
    ) -> list[R]:
        results: dict[int, R] = {}

        async def run(position: int) -> None:
            try:
                future = self._executor.submit(errand, *arguments[position])
                results[position] = await asyncio.wrap_future(future)
            except BrokenExecutor as error:
                remedy = "Try again, perhaps with fewer paths.cbz_workers; what is done is kept."
                raise IngestError("A worker died while reading books", remedy) from error
            self._progress.advance()

        async with anyio.create_task_group() as tasks:
            for position in range(len(arguments)):
                tasks.start_soon(run, position)
        return [results[position] for position in range(len(arguments))]


def _start_humbly() -> None:
    start_worker()
    os.nice(10)  # A pass comes first.
