"""A worker process's entry points. Only workers pay for importing the imaging libraries."""

import ctypes
import multiprocessing
import os
import signal
import threading
import warnings

from h2hdb_ingest.cbz.job import BookJob, BuiltBook
from h2hdb_ingest.errors import IngestError

# glibc's M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX.
_MALLOC_OPTIONS = {-1: 256 << 20, -4: 0, -8: 1}


def start_worker() -> None:
    # A terminal's Ctrl-C reaches the whole group, and the parent decides what becomes of us.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()
    # What matters in Pillow's warnings comes back as the book's own, with the page's name.
    warnings.filterwarnings("ignore", module="PIL")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy would start an idle thread for each core.
    _keep_freed_memory()


def run_job(job: BookJob) -> BuiltBook:
    try:
        from h2hdb_ingest.cbz.book import build_book

        return build_book(job)
    except IngestError, OSError, MemoryError:
        raise
    except Exception as error:  # A bug, or a library that has changed: neither has a name.
        raise IngestError(
            f"Cannot build the book of {job.source.path}, through no fault of its own: {error!r}",
            "Reinstall this program with its imaging libraries. If that does not help, report it.",
        ) from error


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _keep_freed_memory() -> None:
    # Otherwise each page's buffers come fresh from the kernel, which triples a large resize.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in _MALLOC_OPTIONS.items():
            mallopt(option, value)
