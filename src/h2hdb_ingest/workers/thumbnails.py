"""Worker tasks that preview a source page. Each returns None if the page cannot be shown."""

from contextlib import closing, suppress
from pathlib import Path

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.policy.pages import MAX_PAGE_BYTES
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.workers.containers import unpack
from h2hdb_ingest.workers.memory import PageBudget


def thumbnail_of(gallery: Path, file: SourceFile, side: int, budget: PageBudget) -> bytes | None:
    from h2hdb_ingest.imaging.thumbnails import thumbnail  # Late, so that only workers import it.

    with closing(GalleryFiles(gallery)) as source, suppress(GalleryError):
        unpack(source, [file], budget)
        with budget.reserve_preview() as claim:
            return thumbnail(data, side, claim) if (data := _read(source, file)) else None
    return None


def dimensions_of(gallery: Path, file: SourceFile, budget: PageBudget) -> tuple[int, int] | None:
    from h2hdb_ingest.imaging.thumbnails import dimensions

    with closing(GalleryFiles(gallery)) as source, suppress(GalleryError):
        unpack(source, [file], budget)
        return dimensions(data) if (data := _read(source, file)) else None
    return None


def _read(source: GalleryFiles, file: SourceFile) -> bytes | None:
    """Return None for an empty or huge file. Raise GalleryError if it has gone or changed."""
    return source.read(file) if 0 < file.signature.size <= MAX_PAGE_BYTES else None
