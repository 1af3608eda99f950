"""Running blocking work in threads, and tasks in the background."""

import itertools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager

import anyio
from anyio import to_thread


async def map_in_threads[T, R](
    function: Callable[[T], R], items: Sequence[T], *, workers: int
) -> list[R]:
    """Apply `function` with at most `workers` calls in flight. Results keep the items' order."""
    results: dict[int, R] = {}
    waiting = enumerate(items)

    async def work() -> None:
        for position, item in waiting:
            results[position] = await to_thread.run_sync(function, item)

    async with anyio.create_task_group() as tasks:
        for _ in range(min(workers, len(items))):
            tasks.start_soon(work)
    return [results[position] for position in range(len(items))]


async def pages_from_thread[T](items: Iterator[T], size: int) -> AsyncIterator[list[T]]:
    """Drain a blocking iterator with one thread hop for each `size` items."""
    while page := await to_thread.run_sync(lambda: list(itertools.islice(items, size))):
        yield page


@asynccontextmanager
async def in_background(task: Callable[[], Coroutine[object, object, None]]) -> AsyncIterator[None]:
    """Run `task` for as long as the block does. If it fails, the block is cancelled."""
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(task)
        yield
        tasks.cancel_scope.cancel()
