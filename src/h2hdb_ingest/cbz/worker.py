"""A worker process's entry points. Only workers pay for importing the imaging libraries."""

import io
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable

from h2hdb_ingest.cbz.job import BookJob, BuiltBook
from h2hdb_ingest.cbz.memory import keep_freed_memory
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.imaging import codecs
from h2hdb_ingest.model import Profile


def start_worker() -> None:
    # A terminal's Ctrl-C reaches the whole group, and the parent decides what becomes of us.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()
    # What matters in Pillow's warnings comes back as the book's own, with the page's name.
    warnings.filterwarnings("ignore", module="PIL")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy would start an idle thread for each core.


def run_errand[R](errand: Callable[[BookJob], R], job: BookJob, with_numpy: bool) -> R:
    codecs.usable = with_numpy
    try:
        return errand(job)
    except IngestError, OSError, MemoryError:
        raise
    except Exception as error:  # A bug, or a library that has changed: neither has a name.
        raise IngestError(
            f"Cannot build the book of {job.source.path}, through no fault of its own: {error!r}",
            "Reinstall this program with its imaging libraries. If that does not help, report it.",
        ) from error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def build(job: BookJob) -> BuiltBook:
    from h2hdb_ingest.cbz.book import build_book

    keep_freed_memory(job.budget.worker_share)
    return build_book(job)


def convert_sound_page(with_numpy: bool) -> None:
    """A worker that dies of this would die of any page."""
    from PIL import Image

    from h2hdb_ingest.imaging.pages import convert_page

    codecs.usable = with_numpy
    Image.new("RGB", (64, 64)).save(page := io.BytesIO(), "JPEG")
    convert_page(page.getvalue(), Profile(max_short_side=32))


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
