"""Finding the pages of a book that have to be encoded, so that this can be done elsewhere."""

import itertools
import signal
from contextlib import closing, suppress
from typing import NamedTuple

from h2hdb_ingest.cbz.book import PAGE_CPU_SECONDS, kept_files
from h2hdb_ingest.cbz.job import BookJob
from h2hdb_ingest.cbz.reuse import earlier_pages
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.workers.memory import TooLargeError

# Both are held in the main process's memory. What is beyond them is left to the book's worker.
_MAX_PAGES, _MAX_BYTES = 10_000, 48 << 20


class Wanted(NamedTuple):
    """A file, and what it has to come back as."""

    file: SourceFile
    format: str
    size: tuple[int, int]
    warning: str | None


def pages_to_encode(job: BookJob) -> list[Wanted]:
    """It decides as `build_book` would, under this machine's limits, so the book is the same."""
    from h2hdb_ingest.imaging.pages import Encoding, plan_page  # Late, to spare the main process.

    wanted = {}
    with closing(job.source), earlier_pages(job) as earlier:
        for file in itertools.islice(kept_files(job, pages=True), _MAX_PAGES):
            if (size := file.signature.size) > _MAX_BYTES:
                continue
            signal.setitimer(signal.ITIMER_PROF, PAGE_CPU_SECONDS)
            with (
                suppress(TooLargeError),
                job.budget.reserve(1) as claim,
                job.source.open(file) as source,
            ):
                claim(2 * size)
                plan = plan_page(source.read(size), job.profile, earlier(file))
                if isinstance(plan, Encoding) and plan.memory <= job.budget.largest_page:
                    wanted[file.sha256] = Wanted(file, plan.format, plan.size, plan.warning)
    return list(wanted.values())
