"""Advisory file locks. The kernel releases them when their process dies."""

import fcntl
import math
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio
from anyio import to_thread

from h2hdb_ingest.runtime.durable import make_folder
from h2hdb_ingest.runtime.ownership import open_owned


@contextmanager
def lock_file(path: Path) -> Iterator[int]:
    if path.is_dir():
        descriptor = os.open(path, os.O_RDONLY)
    else:
        descriptor = open_owned(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def lock_within(descriptor: int, seconds: float, *, shared: bool = False) -> bool:
    deadline = anyio.current_time() + seconds
    # Polled, because a blocking flock in a thread could not be cancelled.
    while not try_lock(descriptor, shared=shared):
        if anyio.current_time() >= deadline:
            return False
        await anyio.sleep(0.05)
    return True


@asynccontextmanager
async def flock(path: Path) -> AsyncIterator[None]:
    with lock_file(path) as descriptor:
        await lock_within(descriptor, math.inf)
        yield


@asynccontextmanager
async def lock_folder(folder: Path) -> AsyncIterator[None]:
    """Create and lock a folder. This guards a file that is replaced by renaming."""
    await to_thread.run_sync(make_folder, folder)
    async with flock(folder):
        yield


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    with lock_file(path) as descriptor:
        return not try_lock(descriptor)


class ProcessLock:
    """A shared lock on a path, which can be taken again if the file is replaced or mounted over."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stack = ExitStack()
        self._held: os.stat_result | None = None

    async def renew(self) -> bool:
        """Lock the file now at the path, and return True if it was not already held.

        Raise OSError if its folder is missing.
        """
        with suppress(FileNotFoundError):
            if self._held and os.path.samestat(self._held, await anyio.Path(self._path).stat()):
                return False
        self.close()
        descriptor = self._stack.enter_context(lock_file(self._path))
        await lock_within(descriptor, math.inf, shared=True)
        self._held = os.fstat(descriptor)
        return True

    def close(self) -> None:
        self._held = None
        self._stack.close()
