"""The worker's side of the pool. Every worker imports this module, so its imports are light."""

import io
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable

from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.imaging import codecs
from h2hdb_ingest.model import Profile


class TaskError(Exception):
    """A task raised an unexpected error. The message is that error's repr."""


def follow_parent() -> None:
    """Make this child process exit when its parent does."""
    # Ctrl-C reaches the whole process group, but only the parent should act on it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def initialize(niceness: int) -> None:
    follow_parent()
    # We report the warnings that matter ourselves, with the page's name.
    warnings.filterwarnings("ignore", module="PIL")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy would start an idle thread for each core.
    os.nice(niceness)


def run_task[R](task: Callable[[], R], with_numpy: bool) -> R:
    codecs.usable = with_numpy
    try:
        return task()
    except IngestError, OSError, MemoryError:
        raise
    except Exception as error:  # A bug or a changed library can raise anything.
        raise TaskError(repr(error)) from error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)  # A task's CPU limit must not hit the next task.


def self_test(with_numpy: bool) -> None:
    """Convert a valid page. A worker that dies here would die on any page."""
    from PIL import Image

    from h2hdb_ingest.imaging.pages import convert_page

    codecs.usable = with_numpy
    Image.new("RGB", (64, 64)).save(page := io.BytesIO(), "JPEG")
    convert_page(page.getvalue(), Profile(max_short_side=32))


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
