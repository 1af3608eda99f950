"""One memory budget for all pages being decoded, across workers and threads.

Small pages share a quarter of the budget, and a larger page waits until it can run alone.
Reservations are file locks, so the kernel releases those of a worker that dies.
"""

import ctypes
import fcntl
import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from h2hdb_ingest.machine import usable_memory

# Each process's baseline, and the share of memory that we may take from the machine.
_MAIN_BYTES, _WORKER_BYTES, _USABLE_SHARE = 130 << 20, 70 << 20, 0.85
_MIN_BYTES = 64 << 20
_SHARED_PART = 0.25
# Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_KEPT_BYTES = 256 << 20


class TooLargeError(MemoryError):
    """A page exceeds a limit. The message follows the page's name in a warning."""


@dataclass(frozen=True, slots=True)
class PageBudget:
    locks: Path
    bytes: int
    workers: int

    @classmethod
    @contextmanager
    def open(cls, megabytes: int | None, workers: int) -> Iterator[PageBudget]:
        spare = usable_memory() * _USABLE_SHARE - _MAIN_BYTES - workers * _WORKER_BYTES
        size = megabytes * 10**6 if megabytes else max(_MIN_BYTES, int(spare))
        with tempfile.TemporaryDirectory(prefix="h2hdb-ingest-") as folder:
            yield cls(Path(folder), size, workers)

    @property
    def worker_share(self) -> int:
        """The bytes that each worker may use, or keep for its next page, without waiting."""
        return int(self.bytes * _SHARED_PART / self.workers)

    @property
    def largest_page(self) -> float:
        return self.bytes * (1 - _SHARED_PART)

    @contextmanager
    def reserve(self, threads: int = 1) -> Iterator[Callable[[int], None]]:
        """Yield `claim(n)`, which blocks until one page may use n bytes in total.

        It raises TooLargeError if that exceeds `largest_page`. The memory is released on exit.
        """
        held = fcntl.LOCK_UN

        def claim(needed: int) -> None:
            nonlocal held
            if needed > (most := self.largest_page):
                raise TooLargeError(
                    f"needs {needed / 1e6:,.0f} MB of memory, and may take {most / 1e6:,.0f}"
                )
            wanted = fcntl.LOCK_SH if needed <= self.worker_share / threads else fcntl.LOCK_EX
            if held not in (wanted, fcntl.LOCK_EX):
                fcntl.flock(memory, fcntl.LOCK_UN)
                # The queue lock keeps small pages from starving a large one.
                fcntl.flock(queue, fcntl.LOCK_EX)
                fcntl.flock(memory, wanted)
                held = wanted
                fcntl.flock(queue, fcntl.LOCK_UN)

        with _lock_file(self.locks, "queue") as queue, _lock_file(self.locks, "memory") as memory:
            try:
                yield claim
            finally:
                if held == fcntl.LOCK_EX:
                    _release_freed_memory()

    @contextmanager
    def reserve_preview(self) -> Iterator[Callable[[int], None]]:
        """Like `reserve`, but never refuse a page, since previews have their own pixel limit."""
        with self.reserve() as claim:
            yield lambda needed: claim(min(needed, int(self.largest_page)))


def _lock_file(folder: Path, name: str) -> io.FileIO:
    # Unbuffered, and without pathlib, since this runs for every page.
    return io.FileIO(f"{folder}/{name}", "a")


def keep_freed_memory(at_most: float) -> None:
    """Make malloc keep up to `at_most` freed bytes for reuse."""
    size = int(min(_KEPT_BYTES, at_most))
    # Otherwise each page's buffers come fresh from the kernel, which triples a resize's time.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in {_TRIM_THRESHOLD: size, _MMAP_MAX: 0, _ARENA_MAX: 1}.items():
            mallopt(option, value)


def _release_freed_memory() -> None:
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
