"""One book's pages on their way to the cluster and back, into a file for its worker."""

import io
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from PIL import Image

from h2hdb_ingest.cbz.job import BookJob, EncodedAhead, Spooled
from h2hdb_ingest.cbz.scouting import Wanted
from h2hdb_ingest.cluster.helper import UnfitWorkerError
from h2hdb_ingest.imaging import jpeg
from h2hdb_ingest.runtime.durable import require_room, temporary_path
from h2hdb_ingest.sources.source import Source
from h2hdb_ingest.store.files import ARTIFACT_PREFIX

# Enough to make Dask's cost for each task small, and few enough to spread a book over workers.
BATCH_BYTES, _BATCH_PAGES = 6 << 20, 8


def batches(pages: Sequence[Wanted]) -> Iterator[list[Wanted]]:
    """A page beyond the limit travels alone."""
    batch: list[Wanted] = []
    for page in pages:
        if batch and (len(batch) == _BATCH_PAGES or size_of([*batch, page]) > BATCH_BYTES):
            yield batch
            batch = []
        batch.append(page)
    yield from filter(None, [batch])


def size_of(batch: Sequence[Wanted]) -> int:
    return sum(page.file.signature.size for page in batch)


class Consignment:
    def __init__(self, job: BookJob) -> None:
        self.encoded_by: Counter[str] = Counter()
        # The workers that failed while they had some of its pages.
        self.lost_on: set[str] = set()
        self._job = job
        self._ahead = EncodedAhead(temporary_path(job.temporary.parent, ARTIFACT_PREFIX), {})
        self._writing = threading.Lock()

    @property
    def job(self) -> BookJob:
        return replace(self._job, ahead=self._ahead)

    def read(self, batch: Sequence[Wanted]) -> list[bytes]:
        """Blocks."""
        pages = []
        with closing(Source(self._job.source.path)) as source:
            for page in batch:
                with source.open(page.file) as content:
                    pages.append(content.read(page.file.signature.size))
        return pages

    def keep(self, batch: Sequence[Wanted], results: Sequence[bytes | None], worker: str) -> None:
        """Blocks."""
        encoded = [(page, data) for page, data in zip(batch, results, strict=True) if data]
        if not all(_is_as_wanted(data, page) for page, data in encoded):
            raise UnfitWorkerError("a page came back cut short, or in another size or format")
        with (
            self._writing,
            open(self._ahead.path, "ab", opener=partial(os.open, mode=0o600)) as spool,
        ):
            for page, data in encoded:
                require_room(spool)
                place = Spooled(spool.tell(), len(data), page.warning)
                spool.write(data)
                spool.flush()
                self._ahead.pages[page.file.sha256] = place
                self.encoded_by[worker] += 1

    def discard(self) -> None:
        with suppress(OSError):  # What stays is litter, which a later pass removes.
            self._ahead.path.unlink()


def _is_as_wanted(data: bytes, page: Wanted) -> bool:
    # A page that is too vast for WebP's encoder becomes a JPEG.
    with (
        suppress(OSError, Image.DecompressionBombError),
        Image.open(io.BytesIO(data), formats=[page.format, "JPEG"]) as image,
    ):
        is_whole = image.format == "WEBP" or data.endswith(jpeg.END)  # Opening checks a WebP's end.
        return is_whole and sorted(image.size) == sorted(page.size)
    return False
