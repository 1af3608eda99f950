"""The functions that offloading runs in other processes: local workers and Dask workers.

Imaging libraries and Dask are imported late, so that each process loads only what it uses.
"""

import hashlib
import importlib.metadata
import importlib.resources
import io
import itertools
import math
import os
import random
import signal
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import h2hdb_ingest
from h2hdb_ingest.cbz.book import PAGE_CPU_SECONDS, BookJob, kept_files
from h2hdb_ingest.cbz.stored import earlier_pages
from h2hdb_ingest.model import Profile, SourceFile
from h2hdb_ingest.workers.memory import TooLargeError, keep_freed_memory

# These bound the main process's memory. Pages beyond them are encoded locally.
_MAX_PAGES, _MAX_PAGE_BYTES = 10_000, 48 << 20
_LIBRARIES = ("pillow", "pic-scale", "imagecodecs")
_PILLOW_LIBRARIES = ("libjpeg_turbo", "webp", "littlecms2", "avif")
# The size is odd so that the ends of rows take the slow path of any vector code.
_SAMPLE_SIZE, _SAMPLE_SIDE = (211, 307), 96
# Dask pauses a worker at 80% of its memory limit.
_USABLE_SHARE = 0.6


class PageToEncode(NamedTuple):
    """A source file, with the format and size that its encoded page must have."""

    file: SourceFile
    format: str
    size: tuple[int, int]
    warning: str | None


class Reference(NamedTuple):
    """This machine's library versions and encoded sample pages, which a Dask worker must match."""

    versions: dict[str, str | None]
    profile: Profile
    samples: list[bytes]
    encoded: list[bytes | None]


class Reply(NamedTuple):
    """One page from a Dask worker. If `data` is None, the page must be encoded locally."""

    data: bytes | None
    # The CRC of `data`, started from the page's random seed so that it also identifies the page.
    checksum: int


def pages_to_encode(job: BookJob) -> list[PageToEncode]:
    """List the pages that `build_book` would encode under this machine's limits."""
    from h2hdb_ingest.imaging.pages import Encoding, plan_page

    # The main process reads the pages that it sends, and must not unpack a container.
    if job.source.packed_members(file for file, _ in job.source.members):
        return []
    pages = {}
    with closing(job.source), earlier_pages(job.earlier, job.profile) as earlier:
        for file in itertools.islice(kept_files(job, pages=True), _MAX_PAGES):
            if (size := file.signature.size) > _MAX_PAGE_BYTES:
                continue
            signal.setitimer(signal.ITIMER_PROF, PAGE_CPU_SECONDS)
            with suppress(TooLargeError), job.budget.reserve() as claim:
                claim(2 * size)
                plan = plan_page(job.source.read(file), job.profile, earlier(file))
                if isinstance(plan, Encoding) and plan.memory <= job.budget.largest_page:
                    pages[file.sha256] = PageToEncode(file, plan.format, plan.size, plan.warning)
    return list(pages.values())


def make_reference(profile: Profile) -> Reference:
    """Encode sample pages, since equal versions may round differently on another kind of CPU."""
    from PIL import Image

    from h2hdb_ingest.imaging.pages import convert_page

    width, height = _SAMPLE_SIZE
    noise = Image.frombytes("RGBA", _SAMPLE_SIZE, random.Random(0).randbytes(4 * width * height))
    samples = []
    for mode, kind in (("RGB", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG"), ("RGB", "WEBP")):
        noise.convert(mode).save(sample := io.BytesIO(), kind)
        samples.append(sample.getvalue())
    profile = replace(profile, max_short_side=_SAMPLE_SIDE)
    return Reference(versions(), profile, samples, [convert_page(s, profile).data for s in samples])


def versions() -> dict[str, str | None]:
    """Return the version of everything that shapes a page's bytes."""
    from PIL import features

    # Commits between two releases share a version number, so the code is hashed too.
    imaging = importlib.resources.files("h2hdb_ingest.imaging").iterdir()
    code = sorted(file.read_bytes() for file in imaging if file.name.endswith(".py"))
    return {
        "h2hdb-ingest": h2hdb_ingest.__version__,
        **{name: importlib.metadata.version(name) for name in _LIBRARIES},
        **{f"Pillow's {name}": features.version(name) for name in _PILLOW_LIBRARIES},
        "imaging code": hashlib.sha256(b"".join(code)).hexdigest()[:12],
    }


def encode_pages(
    block: bytes, sizes: list[int], seeds: list[int], profile: Profile, cpu_seconds: float
) -> list[Reply]:
    """Encode the source pages that are concatenated in `block`. This runs on a Dask worker."""
    from distributed import get_worker

    from h2hdb_ingest.imaging.pages import convert_page

    worker = get_worker()
    room = (worker.memory_manager.memory_limit or math.inf) * _USABLE_SHARE / worker.state.nthreads
    keep_freed_memory(room / 4)

    def claim(needed: int) -> None:
        if needed > room:
            raise MemoryError

    if len(block) != sum(sizes):
        raise ValueError("the pages did not arrive whole")
    replies, start = [], 0
    for size, seed in zip(sizes, seeds, strict=True):
        source, start = bytes(memoryview(block)[start : start + size]), start + size
        try:
            with _cpu_limit(cpu_seconds):
                data = convert_page(source, profile, claim=claim).data
        except MemoryError:
            data = None
        replies.append(Reply(data, zlib.crc32(data or b"", seed)))
    return replies


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """Exit the Dask worker if this thread uses too much CPU time. Its nanny restarts it."""
    # A timer signal would count the time of all threads.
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
