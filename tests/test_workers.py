"""The worker pool: deaths, time limits, niceness and idle workers."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest

from h2hdb_ingest.workers.pool import WorkerDiedError, WorkerPool
from h2hdb_ingest.workers.process import TaskError

pytestmark = pytest.mark.usefixtures("spawned_workers")


async def wait_for_exit(pid):
    with anyio.fail_after(30):
        while await anyio.Path(f"/proc/{pid}").exists():
            await anyio.sleep(0.02)


async def test_a_death_fails_only_its_own_task(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    results = []

    async def read():
        results.append(await pool.run(Path.read_text, fifo))

    with WorkerPool(2) as pool:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read)
            with pytest.raises(WorkerDiedError, match="crashed"):
                await pool.run(os._exit, 1)
            await pool.run(Path.write_text, fifo, "alive")
    assert results == ["alive"]


async def test_a_task_is_killed_at_its_time_limit():
    with WorkerPool(1) as pool:
        pid = await pool.run(os.getpid)
        with pytest.raises(WorkerDiedError, match=r"more than 0\.1 s"):
            await pool.run(time.sleep, 999, time_limit=0.1)
        await wait_for_exit(pid)
        assert await pool.run(abs, -1) == 1


async def test_an_unexpected_error_is_named_and_keeps_the_worker():
    with WorkerPool(1, niceness=3) as pool:
        pid = await pool.run(os.getpid)
        with pytest.raises(TaskError, match="ValueError"):
            await pool.run(int, "x")
        assert await pool.run(os.getpid) == pid
        assert await pool.run(os.nice, 0) == min(os.nice(0) + 3, 19)


async def test_an_idle_worker_exits_but_a_busy_one_does_not():
    with WorkerPool(1, idle_seconds=0.1) as pool:
        pid = await pool.run(os.getpid)
        await pool.run(time.sleep, 0.3)
        await wait_for_exit(pid)


async def test_a_worker_that_died_while_idle_is_replaced():
    with WorkerPool(1) as pool:
        os.kill(pid := await pool.run(os.getpid), signal.SIGKILL)
        await wait_for_exit(pid)
        assert await pool.run(os.getpid) != pid


def test_a_books_worker_starts_without_the_libraries_of_the_main_process():
    code = "import sys, h2hdb_ingest.cbz.book, h2hdb_ingest.index.members; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pydantic", "h2hdb", "structlog", "aiosqlite"}.isdisjoint(imported)
