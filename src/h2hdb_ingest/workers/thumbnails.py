"""Worker tasks that preview a source page. Each returns None if the page cannot be shown."""

from contextlib import closing, suppress
from pathlib import Path

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import SourceFile
from h2hdb_ingest.policy.pages import MAX_PAGE_BYTES
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.workers.memory import PageBudget


def thumbnail_of(gallery: Path, file: SourceFile, side: int, budget: PageBudget) -> bytes | None:
    from h2hdb_ingest.imaging.thumbnails import thumbnail  # Late, so that only workers import it.

    with budget.reserve_preview() as claim:
        return (data := _read(gallery, file)) and thumbnail(data, side, claim)


def dimensions_of(gallery: Path, file: SourceFile) -> tuple[int, int] | None:
    from h2hdb_ingest.imaging.thumbnails import dimensions

    return dimensions(data) if (data := _read(gallery, file)) else None


def _read(gallery: Path, file: SourceFile) -> bytes | None:
    if 0 < file.signature.size <= MAX_PAGE_BYTES:
        # The file may have gone or changed since the last pass.
        with (
            suppress(GalleryError),
            closing(GalleryFiles(gallery)) as source,
            source.open(file) as page,
        ):
            return page.read()
    return None
