"""One budget for the memory of all pages in flight, in every worker and thread.

Small pages share a quarter of it. A larger one waits until it is alone. The turns are file
locks, so a worker that dies gives its turn back.
"""

import ctypes
import fcntl
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from h2hdb_ingest.machine import usable_memory

# What the processes take before any page, and the share left to the kernel and its neighbours.
_MAIN_BYTES, _WORKER_BYTES, _USABLE_SHARE = 130 << 20, 70 << 20, 0.85
_LEAST_BYTES = 64 << 20
_SHARED_PART = 0.25
# The numbers of glibc's options.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_KEPT_BYTES = 256 << 20


class TooLargeError(Exception):
    """Its text ends a sentence about a page."""


@dataclass(frozen=True, slots=True)
class PageBudget:
    locks: Path
    bytes: int
    workers: int

    @classmethod
    @contextmanager
    def open(cls, megabytes: int | None, workers: int) -> Iterator[PageBudget]:
        spare = usable_memory() * _USABLE_SHARE - _MAIN_BYTES - workers * _WORKER_BYTES
        size = megabytes * 10**6 if megabytes else max(_LEAST_BYTES, int(spare))
        with tempfile.TemporaryDirectory(prefix="h2hdb-ingest-") as folder:
            yield cls(Path(folder), size, workers)

    @property
    def worker_share(self) -> int:
        """What each worker may use, or keep for its next page, without waiting."""
        return int(self.bytes * _SHARED_PART / self.workers)

    @property
    def largest_page(self) -> float:
        return self.bytes * (1 - _SHARED_PART)

    @contextmanager
    def turn(self, threads: int) -> Iterator[Callable[[int], None]]:
        """Gives a function that returns once the page may take so many bytes in all."""
        held = fcntl.LOCK_UN

        def claim(needed: int) -> None:
            nonlocal held
            if needed > (most := self.largest_page):
                raise TooLargeError(
                    f"needs {needed / 1e6:,.0f} MB of memory, and may take {most / 1e6:,.0f}"
                )
            wanted = fcntl.LOCK_SH if needed <= self.worker_share / threads else fcntl.LOCK_EX
            if held not in (wanted, fcntl.LOCK_EX):
                fcntl.flock(room, fcntl.LOCK_UN)
                # The door keeps newcomers from overtaking a page that waits to be alone.
                fcntl.flock(door, fcntl.LOCK_EX)
                fcntl.flock(room, held := wanted)
                fcntl.flock(door, fcntl.LOCK_UN)

        with ExitStack() as stack:
            door, room = (stack.enter_context(open(self.locks / n, "a")) for n in ("door", "room"))
            try:
                yield claim
            finally:
                if held == fcntl.LOCK_EX and (
                    trim := getattr(ctypes.CDLL(None), "malloc_trim", None)
                ):
                    trim(0)


def keep_freed_memory(at_most: float) -> None:
    size = int(min(_KEPT_BYTES, at_most))
    # Otherwise each page's buffers come fresh from the kernel, which triples a large resize.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in {_TRIM_THRESHOLD: size, _MMAP_MAX: 0, _ARENA_MAX: 1}.items():
            mallopt(option, value)
