"""What runs on a Dask worker: bytes in and bytes out."""

import math
import os
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from distributed import get_worker

from h2hdb_ingest.model import Profile
from h2hdb_ingest.workers.memory import keep_freed_memory

# Dask pauses a worker at 80% of its memory limit.
_USABLE_SHARE = 0.6


class Parcel(NamedTuple):
    """What goes with some pages, whose bytes travel one after another in a single block."""

    sizes: Sequence[int]
    # Random, one for each page.
    tickets: Sequence[int]
    profile: Profile
    cpu_seconds: float


class Reply(NamedTuple):
    """With no `data`, the page is left to the ingest machine."""

    data: bytes | None
    # Of `data`, begun from its page's ticket, so that it also says which page this is.
    checksum: int = 0


class _NoRoomError(Exception):
    pass


def encode_pages(block: bytes, parcel: Parcel) -> list[Reply]:
    from h2hdb_ingest.imaging.pages import convert_page  # Late, to spare the main process.

    worker = get_worker()
    room = (worker.memory_manager.memory_limit or math.inf) * _USABLE_SHARE / worker.state.nthreads

    keep_freed_memory(room / 4)

    def claim(needed: int) -> None:
        if needed > room:
            raise _NoRoomError

    if len(block) != sum(parcel.sizes):
        raise ValueError("the pages did not arrive whole")
    replies, start = [], 0
    for size, ticket in zip(parcel.sizes, parcel.tickets, strict=True):
        source, start = bytes(memoryview(block)[start : start + size]), start + size
        try:
            with _cpu_limit(parcel.cpu_seconds):
                data = convert_page(source, parcel.profile, claim=claim).data
        except _NoRoomError, MemoryError:
            data = None
        replies.append(Reply(data, zlib.crc32(data or b"", ticket)))
    return replies


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """Ends the worker, which its nanny then replaces. A timer's signal would count all threads."""
    clock, done = time.pthread_getcpuclockid(threading.get_ident()), threading.Event()
    limit = time.clock_gettime(clock) + seconds

    def watch() -> None:
        while not done.wait(1):
            if time.clock_gettime(clock) > limit:
                os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
