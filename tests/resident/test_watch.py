"""The watcher on its own, where the order of events can be fixed."""

import os
import time

import anyio
import pytest

from h2hdb_ingest.resident.watch import Watcher
from h2hdb_ingest.scan.walk import Tree
from support import let_files_age


@pytest.mark.slow
async def test_a_watch_that_fails_as_it_is_replaced_loses_no_change(library):
    library.add("Book [1]")
    let_files_age()
    async with anyio.create_task_group() as tasks:
        watcher = Watcher(Tree(library.downloads), 0, tasks)
        watcher.watch([], started_ns := time.time_ns())
        await anyio.sleep(3)  # Past the look that follows the start of a watch.
        (library.downloads / os.fsdecode(b"\x83A.txt")).touch()
        library.add("New [2]")
        watcher.watch(["Book [1]"], started_ns)
        with anyio.move_on_after(60):
            while "New [2]" not in watcher.changed:
                await anyio.sleep(0.05)
        tasks.cancel_scope.cancel()
    assert "New [2]" in watcher.changed
