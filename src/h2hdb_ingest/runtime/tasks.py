"""Running blocking work in threads, and tasks in the background."""

import asyncio
import itertools
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager

import anyio
from anyio import to_thread

# A probe that hangs keeps its thread, so a process that probes for days needs a limit.
_MAX_STUCK_PROBES = 16
_probes: defaultdict[object, set[object]] = defaultdict(set)


async def in_daemon_thread[R](call: Callable[[], R]) -> R:
    """Run a call that may never return. It delays neither a cancellation nor the process's exit."""

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:  # It is raised again in the task that waits.
            future.set_exception(error)

    future: Future[R] = Future()
    future.set_running_or_notify_cancel()
    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def probe(target: object, call: Callable[[], object], seconds: float) -> None:
    """Run `call`. Raise TimeoutError if it takes too long, or if many on `target` are stuck."""

    def run() -> None:
        running.add(run)
        try:
            call()
        finally:
            running.remove(run)

    if len(running := _probes[target]) >= _MAX_STUCK_PROBES:
        raise TimeoutError
    with anyio.fail_after(seconds):
        await in_daemon_thread(run)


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


async def batches_from_thread[T](items: Iterator[T], size: int) -> AsyncIterator[list[T]]:
    """Drain a blocking iterator with one thread hop for each `size` items."""
    while batch := await to_thread.run_sync(lambda: list(itertools.islice(items, size))):
        yield batch


@asynccontextmanager
async def in_background(task: Callable[[], Coroutine[object, object, None]]) -> AsyncIterator[None]:
    """Run `task` for as long as the block does. If it fails, the block is cancelled."""
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(task)
        yield
        tasks.cancel_scope.cancel()
